"""Figures, from plain numbers to SVG, PDF and PNG. Only this package imports Matplotlib."""
