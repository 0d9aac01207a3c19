"""A run's folder: its schemas, its writer and its reader."""
