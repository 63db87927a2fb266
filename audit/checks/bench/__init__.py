"""Speed. For `audit bench` start at `measuring`, and for `audit plan` at `plan_summary`.

`saved` keeps a measurement, from which `estimate` works out a run's time.
"""
