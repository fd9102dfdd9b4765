"""The LightningModule, its callbacks and the run folder."""
