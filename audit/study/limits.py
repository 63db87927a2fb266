"""Limits on input, far above real use, past which it is refused at once."""

PROTOCOL_BYTES = 1_000_000
EXTENDED_FILES = 20
ARMS = 500
LEVELS = 2_000
DEPTH = 12
"""Of tables and lists inside each other."""
LIST_ITEMS = 2_000
NAME_LENGTH = 200
TRIALS = 10_000
"""For each arm."""
PLANNED_TRIALS = 100_000
"""Arms times trials, in one run."""
CLAIMS = 100
LOOKS = 3
SEED = 2**32 - 1
STEPS = 10**9
EPOCHS = 10_000
BATCH_SIZE = 4_096
EVALUATION_POINTS = 1_000
JOBS = 4_096
THREADS = 256
