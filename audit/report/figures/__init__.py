"""Figures, from plain numbers to SVG. Only this package imports Matplotlib."""
