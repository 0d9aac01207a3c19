"""From Hydra configs and overrides to a checked list of points. Never imports torch."""
