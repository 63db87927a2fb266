"""Worker processes: each holds one framework, and answers one request at a time."""
