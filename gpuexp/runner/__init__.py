"""In the parent: worker processes, their order, timeouts, resuming and shards. Never touches CUDA."""
