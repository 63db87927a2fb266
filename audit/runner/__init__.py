"""Training: the loop, the worker processes that run it, and the driver that feeds them."""
