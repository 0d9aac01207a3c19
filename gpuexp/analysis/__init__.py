"""Draws conclusions from stored rows, as typed values. It makes no sentences."""
