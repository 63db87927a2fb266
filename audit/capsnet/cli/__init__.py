"""A module for each verb that needs a capsule network's weights, or its port.

`campaign`, `crosscheck` and `run` are this paper's part of the harness's verbs of those names.
"""
