"""One trial: train, score, checkpoint. It runs inside a worker and writes no store.

Start at `loop`. `advancer` gives it a network and data, and runs it for one `task`.
"""
