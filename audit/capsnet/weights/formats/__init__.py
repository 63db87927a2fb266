"""The frameworks' own weights files, read without a framework and without running their code."""
