"""Questions put to trained weights: `evaluation`, `equivariance` and `inspection`, one a verb.

Start at `probe.probe_each`, which runs one of them on each file. Their results are the records in
`audit.capsnet.stored`.
"""
