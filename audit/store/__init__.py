"""Versioned, checksummed files: manifests, records and checkpoints.

Start at `record`. `documents` seals a value, `store` is one folder of them, and `evidence` reads
several folders as one. `publishing` copies what `admission` allows into the published store.
"""
