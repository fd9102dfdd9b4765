"""Finished runs to a comparison of their methods. Imports no torch."""
