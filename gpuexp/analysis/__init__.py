"""Statistics, findings and comparisons: pure functions of stored rows."""
