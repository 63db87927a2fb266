"""What selection was worth in runs made anywhere: from their logs to findings, and a page.

`files` finds the logs, `tables` and `events` read them, `runs` makes runs of what was read, and
`findings` applies the audit's own estimators.
"""
