"""Efficient-CapsNet and CapsNet, written twice. Importing this package loads no framework."""
