"""Data sets: readers, training batches and the views that are scored.

Start at `interface`; `registry` lists the data sets. `mnist` and `images` read files, and both
train through `single_images`.
"""
