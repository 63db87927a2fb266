"""One trial's loop: train, score, checkpoint. It runs inside a worker and writes no store."""
