"""`audit verify`, in the order of its checks.

`integrity` reads every file, `contribution` looks at what a clone adds, `rescoring` scores the
stored weights again, and `replay` trains a sample again for `comparison` to judge.
"""
