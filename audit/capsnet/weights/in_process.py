"""A stored trial's model as a framework's own module, in the caller's process."""

import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from audit.analysis.named_trials import require_same_data
from audit.capsnet.weights.by_name import ArmQuery, find_weights
from audit.errors import InputError, unknown_name
from audit.runner.workers.process import checked_backend
from implementations.registry import BUILT_IN, is_installed
from implementations.user_code import UserCodeError


def load_model(query: ArmQuery, framework: str | None) -> tuple[Any, Sequence[str]]:
    """With notes on what was chosen. By default in the framework that trained it, if that can."""
    if framework is not None and (framework := framework.lower()) not in BUILT_IN:
        raise InputError(f"framework: {unknown_name('framework', framework, BUILT_IN)}")
    arm = find_weights(query)
    if query.data_dir:
        require_same_data(arm.stored.study.data, query.data_dir)
    weights, trained_on = arm.load(min(arm.seeds)), arm.stored.arm.trial.backend
    if trained_on not in BUILT_IN and framework is None:
        raise InputError(
            f"it was trained on the plug-in {trained_on}; "
            f"give framework= as {' or '.join(BUILT_IN)}"
        )
    needed = weights.backend()
    if needed in BUILT_IN and framework not in (None, needed):
        raise InputError(f"framework: its network has code that is written for {needed}")
    name = checked_backend(
        framework or needed or (trained_on if is_installed(trained_on) else None)
    )
    loaded = [other for other in BUILT_IN if other in sys.modules]
    if loaded and name not in loaded:
        remedy = "" if needed else f"give framework={loaded[0]!r}, or "
        raise InputError(
            f"this process has imported {loaded[0]}, and {name} can crash beside it; "
            f"{remedy}load the model in a new process or kernel"
        )
    model_of = resolve_name(f"{BUILT_IN[name].partition(':')[0]}:model_of")
    try:
        # Any code that the weights still hold has been allowed.
        return model_of(weights.as_model_file(), run_code=True), arm.notes
    except UserCodeError as error:
        raise InputError(str(error)) from error
