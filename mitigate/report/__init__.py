"""Figures, pages and tables. Draws results and computes none."""
