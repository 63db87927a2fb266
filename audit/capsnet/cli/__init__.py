"""The verbs and options that need a capsule network's weights, or its port."""
