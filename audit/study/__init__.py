"""Protocols and axes, and their expansion into trials."""
