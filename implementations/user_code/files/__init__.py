"""Every file that a user's code reads is in the trial's identity, or the read is refused.

Planning runs none of the code. `calls` knows which functions take a path, `named` works out from
the text which paths they are given, and `kept` copies or hashes those files.

While the code runs, `access` swaps each such path for that of the copy, and refuses any other. It
learns of a read from the user's own call, or from `hooks` if a library makes it.
"""
