"""Measure and reduce demographic bias in face recognition."""
