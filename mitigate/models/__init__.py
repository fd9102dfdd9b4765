"""Encoders and margin heads."""
