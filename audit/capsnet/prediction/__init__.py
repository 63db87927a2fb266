"""`audit predict`: from a user's pictures to labels, or to the reason why one has none.

Start at `predict.predict`. `handwriting` makes a picture like MNIST's, and `guard` may refuse it.
"""
