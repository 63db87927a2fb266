"""Checks of stored results: that they are whole, and that training again gives them."""
