"""Which studies may be published. A manifest holds its whole study, so none is taken in part."""

from collections.abc import Iterable

from audit.data.registry import OFFICIAL
from audit.errors import InputError
from audit.study.loading import load_protocol, shipped_protocols
from audit.study.order import Order
from audit.study.references import is_reference
from audit.study.resolution import Stop, resolve_study
from audit.study.study import Study
from implementations.registry import BUILT_IN


class Admission:
    """A study passes only as a copy of one that is known to be public, or that an order names."""

    def __init__(self, published: Iterable[Study], order: Order | None = None) -> None:
        # An earlier release may have shipped a study that this one does not.
        self._known = {s.id: s for s in published if s.shipped and s.backend in BUILT_IN}
        self._known |= {study.id: study for study in _ordered(order)} if order else {}

    def admit(self, study: Study) -> Study | str:
        """The study to publish in its place, or why there is none. The two can differ in wording,
        since a user's copy of a protocol keeps its identity under another title."""
        if problem := _users_code(study) or other_data(study):
            return problem
        if public := as_shipped(study) or self._known.get(study.id):
            return public
        return f"{plug_in(study) or not_shipped(study)}; it takes an --order that names it"


def other_data(study: Study) -> str | None:
    if study.data.canonical:
        return None
    return f"it is on {study.data.label}, and the evidence takes only the official data"


def plug_in(study: Study) -> str | None:
    return None if study.backend in BUILT_IN else f"it is on the plug-in {study.backend}"


def not_shipped(study: Study) -> str:
    return f"its {study.protocol} ({study.budget_name}) is not a study that this release ships"


def as_shipped(study: Study) -> Study | None:
    """This release's study of the same identity, if it has one."""
    if plug_in(study) or study.protocol not in shipped_protocols():
        return None
    stop = Stop(study.budget.steps, study.budget.epochs) if study.stop_overridden else None
    try:
        ours = resolve_study(load_protocol(study.protocol), study.budget_name, stop, study.backend)
    except InputError:
        return None
    return ours if ours.id == study.id else None


def _users_code(study: Study) -> str | None:
    for name, arm in study.arms.items():
        for code in arm.trial.user_code.values():
            return f"its study holds a user's code, {code}, in the arm {name}"
    # An axis is stored with the levels that no arm sets too, and they name their files by path.
    for name, axis in study.axes.items():
        for level in axis.levels.values():
            for path in filter(is_reference, (level.network, *level.values().values())):
                return f"its study names a user's code, {path}, on the axis {name}"
    return None


def _ordered(order: Order) -> list[Study]:
    files = map(load_protocol, dict.fromkeys(step.protocol for step in order.steps))
    return [
        resolve_study(file, order.budget, None, order.backend)
        for file in files
        if file.protocol.dataset in OFFICIAL
    ]
