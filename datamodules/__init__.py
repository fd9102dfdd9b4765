"""Files to tables of faces, pair lists and batches. Imports nothing from `mitigate`."""
