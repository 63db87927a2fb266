"""Scheduling: which trials a run needs, where each runs, and storing what comes back."""
