"""The release number, and the version of the arithmetic."""

__version__ = "0.1.0"

# Part of every trial's identity. Raise it by hand when a change alters what a seed computes
# beyond rounding: initial values, batches, layers, the loss or the update.
NUMERICS_VERSION = 1
