"""Trained weights: finding them, reading their formats, and packaging them."""
