"""Faces to embeddings to comparisons, in blocks, on any device."""
