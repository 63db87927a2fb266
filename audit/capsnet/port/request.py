"""What to check. All but `network` and `roles` are `FILE.py:NAME`."""

from audit.schema import Frozen


class Request(Frozen):
    module: str
    network: str | None = None
    loss: str | None = None
    optimiser: str | None = None
    roles: tuple[tuple[str, str], ...] = ()
