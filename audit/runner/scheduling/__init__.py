"""Which trials a run needs, where each runs, and storing what comes back. Start at `run`.

`planning` lists the jobs, and `dispatcher` deals them to the slots of an executor, local or on a
`cluster`. `job_runner` takes one job to its record, a checkpoint at a time.
"""
