"""Data sets: readers, augmentation, batch streams and the views that are scored."""
