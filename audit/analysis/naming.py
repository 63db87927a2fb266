"""Names for studies that a reader can type: they go into file names and LaTeX labels."""

import re
from collections import Counter
from collections.abc import Iterable

from audit.study.study import Study

_LONGEST_PART = 40


def study_names(studies: Iterable[Study]) -> dict[str, str]:
    """By identity. Where several would share a name, the later ones are numbered."""
    names: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for study in studies:
        seen[name := _name(study)] += 1
        # No name has an underscore of its own, so a numbered one cannot be another's.
        names[study.id] = name if seen[name] == 1 else f"{name}_{seen[name]}"
    return names


def _name(study: Study) -> str:
    budget = study.budget
    stop = f"{budget.steps} steps" if budget.steps else f"{budget.epochs} epochs"
    parts = (
        "" if study.shipped else "study",
        study.protocol,
        study.budget_name,
        stop if study.stop_overridden else "",
        "" if study.backend == "torch" else study.backend,
        "" if study.data.canonical else "other data",
    )
    return "-".join(re.findall("[a-z0-9]+", " ".join(p[:_LONGEST_PART] for p in parts).lower()))
