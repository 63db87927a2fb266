"""Backends against each other, and against numbers recorded from the authors' code."""
