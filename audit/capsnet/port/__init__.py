"""`crosscheck --module`: what somebody's port does, stage by stage, beside the authors' code.

Start at `examination.check`. `prepared` calls the port, `flow` reads the trace of a call, and
`roles` tells which tensor is which. Each check then tries the `formulas` on the port's own input to
a stage, the authors' first, and tells `findings` of the first that gives the port's output.
"""
