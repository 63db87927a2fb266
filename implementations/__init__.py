"""Efficient-CapsNet and CapsNet, written twice. Importing this package loads no framework.

Start at `interface`, which `pytorch` and `tensorflow` each provide for the descriptions in
`models`. `user_code` runs a user's `FILE.py:NAME` on either.
"""
