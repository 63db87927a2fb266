from implementations.registry import open_backend

# One thread, as in a worker, also for the tests that use the models alone.
open_backend("torch", "cpu", 1)
