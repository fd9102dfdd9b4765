"""One thin module per verb. The only package that knows Hydra."""
