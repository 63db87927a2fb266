"""`crosscheck --module`: what somebody's port does, stage by stage, beside the authors' code."""
