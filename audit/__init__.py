"""A reproducibility audit of Efficient-CapsNet."""
