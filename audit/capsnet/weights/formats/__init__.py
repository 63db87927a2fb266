"""The frameworks' own weights files, read without a framework and without running their code.

`keras_file` and `torch_file` give each tensor our name for it; `named_tensors` finds their network.
"""
