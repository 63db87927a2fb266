"""Trained weights. Start at `reading.load_weights`, which opens a file of any of the `formats`.

`by_name` finds the file that a protocol and an arm stand for, among the `stored_arms`.
"""
