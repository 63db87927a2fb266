"""The findings on logs as one page with its tables and figures, and as JSON."""

import math
import os
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import ClassVar

import numpy as np
from markupsafe import Markup

from audit.logs.findings import LogFindings
from audit.report.curves import Curve
from audit.report.export import results_json
from audit.report.figures import plots
from audit.report.figures.gallery import Gallery
from audit.report.figures.plots import LabelledCurve
from audit.report.folder import MARKDOWN, PAGE, RESULTS, SIGNATURE, write_folder
from audit.report.inventory import without_paths
from audit.report.rendering import render_pages
from audit.schema import content_hash
from audit.version import __version__

_MOST_POINTS = 1_000


class LogGallery(Gallery):
    def curves(self, found: LogFindings) -> Markup:
        """The mean is of the runs that have a checkpoint there."""
        table, pictures = found.curves(), []
        for role, column in (("test", found.test), ("validation", found.validation)):
            if column:
                mean = table.groupby("position")[role].mean()
                runs = found.read[: self.FAINT_SEEDS] if found.runs > 1 else ()
                faint = [_curve(run.positions, getattr(run, role)) for run in runs]
                label = f"mean of {found.runs:,} runs" if faint else "the run"
                trace = LabelledCurve(label, _curve(mean.index.to_numpy(), mean.to_numpy()), faint)
                title = f"The {role} metric at each checkpoint"
                labels = title, found.read[0].unit.capitalize(), column
                pictures.append(
                    self._add(f"logs-{role}", title, plots.lines, labels, [trace], logarithmic=True)
                )
        return Markup().join(pictures)

    def best_of(self, found: LogFindings) -> Markup:
        counts = sorted({each.seeds for each in found.best_of})
        traces = [
            LabelledCurve(
                f"the best of {seeds:,} runs" if seeds > 1 else "one run",
                {each.checkpoints: each.mean for each in found.best_of if each.seeds == seeds},
            )
            for seeds in dict.fromkeys([counts[0], counts[len(counts) // 2], counts[-1]])
        ]
        title = "The best test score, by how much is looked at"
        labels = title, "Last checkpoints looked at", found.test
        return self._add("logs-best-of", title, plots.lines, labels, traces)


def _curve(positions: np.ndarray, values: np.ndarray) -> Curve:
    kept = np.flatnonzero(np.isfinite(values))
    kept = kept[:: math.ceil(len(kept) / _MOST_POINTS) or 1]
    return dict(zip(positions[kept].tolist(), values[kept].tolist(), strict=True))


@dataclass(frozen=True)
class LogReport:
    found: LogFindings
    draw: LogGallery = field(default_factory=LogGallery)

    signature: ClassVar = SIGNATURE
    version: ClassVar = __version__


def write_page(found: LogFindings, out: Path) -> Path:
    """It leaves out the folder that all the logs are in, which says where the user keeps them."""
    folders = zip(*(Path(run.name).parent.parts for run in found.by_run), strict=False)
    common = [own[0] for own in takewhile(lambda own: len(set(own)) == 1, folders)]
    shared = f"{Path(*common)}{os.sep}" if common else ""
    found = replace(
        found,
        by_run=[replace(run, name=run.name.removeprefix(shared)) for run in found.by_run],
        notes=[without_paths(note.replace(shared, "")) for note in found.notes],
    )
    report = LogReport(found)
    files = render_pages(report, ("audit.logs", "audit.report"), {"logs.html": (PAGE, MARKDOWN)})
    identifier = content_hash([run.values for run in found.by_run])[:16]
    about = {"identifier": identifier, "provenance": {"release": __version__}}
    files[RESULTS] = results_json(about | found.fields(), sorted([*files, RESULTS]))
    write_folder(out, files)
    return out / PAGE
