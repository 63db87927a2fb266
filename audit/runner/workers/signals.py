"""The signals on which drivers and workers alike save their work and end."""

import signal


def ending_signals() -> list[signal.Signals]:
    """A hang-up is one, unless `nohup` has asked for it to be ignored."""
    hang_up = getattr(signal, "SIGHUP", None)
    heeded = [hang_up] if hang_up and signal.getsignal(hang_up) != signal.SIG_IGN else []
    return [signal.SIGTERM, *heeded]
