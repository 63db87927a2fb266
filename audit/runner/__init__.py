"""Training. Start at `scheduling.run`, the driver.

It gives each trial to a process in `workers`, where `trial` trains it, and stores what comes back.
"""
