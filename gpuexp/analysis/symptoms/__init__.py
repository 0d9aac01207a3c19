"""What there is to explain in a run, with its size, before anything is said of why."""
