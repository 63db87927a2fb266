"""Every fast path of the PyTorch backend. The model files define what each must compute.

`choice` puts a model on one of two sets of kernels:

stock      PyTorch's own operations, with `onednn` for dense layers and `folding` for inference
compiled   the C in `c/`, which `library` builds, `trial_load` tries and `compiled_network` drives

On a GPU, `graphed_network` records a step of the stock operations, and replays it.

docs/performance.md gives their speed, and `audit crosscheck` their accuracy.
"""
