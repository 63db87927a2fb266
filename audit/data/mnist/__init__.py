"""MNIST, and other digits in its formats."""
