"""In the worker: what gets timed. An op takes a Context and returns the callable to time."""
