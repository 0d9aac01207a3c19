"""Readings of the host and the driver that need no torch. What cannot be read is None."""
