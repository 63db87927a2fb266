"""Versioned, checksummed files: manifests, records and checkpoints."""
