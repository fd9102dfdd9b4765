"""Hydra's config files, installed as `mitigate.conf`."""
