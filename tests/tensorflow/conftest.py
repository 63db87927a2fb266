# One framework to a process: `test_tensorflow.py` gives these a pytest of their own.
collect_ignore = ["own_process"]
