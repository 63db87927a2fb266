"""Checks of the harness itself: its backends, its stored results and its speed."""
