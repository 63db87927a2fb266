"""Speed: measuring it on this machine, and estimating a run from the measurement."""
