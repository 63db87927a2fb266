"""Worker processes: each holds one framework, and answers one request at a time.

Start at `process`, the driver's end; `child` and `server` are the other. Trials reach a worker
through a `slot` (on Dask, by way of `node`), and single calls through `remote_backend`.
"""
