"""Comparisons to rates, metrics and intervals. Imports no torch."""
