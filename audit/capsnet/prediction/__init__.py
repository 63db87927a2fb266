"""`audit predict`: from a user's pictures to labels, or to the reason why one has none."""
