"""In the worker: the sampler, its clocks, the evidence and the devices."""
