"""MNIST, and other digits in its formats.

Start at `source.load_digits`: `folders` finds the files, and `formats` and `tables` parse them.
"""
