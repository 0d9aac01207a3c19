"""Turns the events of a profiler into spans, and spans into an account of where the time went. It needs no torch."""
