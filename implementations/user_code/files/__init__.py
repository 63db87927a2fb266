"""The files that a user's code reads."""
