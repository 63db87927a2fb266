"""All that is particular to Efficient-CapsNet's audit. Only `audit.registry` imports it."""
