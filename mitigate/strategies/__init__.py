"""Training-time methods: the interface in `base`, then one file per method."""
