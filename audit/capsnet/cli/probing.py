"""What `evaluate`, `equivariance` and `inspect` share: options, progress and printing."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from audit.capsnet.cli.weights_options import ChosenWeights, choose_weights
from audit.capsnet.probes.probe import Prober, Progress, Setup, probe_each
from audit.capsnet.stored import PRIORS_MISFIT, Subject
from audit.capsnet.weights.reading import Weights
from audit.capsnet.weights.switches import parse_switches
from audit.cli import options
from audit.cli.progress import shown_progress
from audit.data.files import naming_lines
from audit.data.registry import DATASETS
from audit.errors import InputError
from audit.stats.estimators import estimate
from audit.store.locations import DEFAULT_STORE
from audit.store.store import Store
from implementations.interface import Device

T = TypeVar("T")

probe_options = options.together(
    click.option(
        "--set",
        "switches",
        metavar="AXIS=LEVEL",
        multiple=True,
        help="Switch an axis on the trained weights, as in log_priors=off. Can be repeated.",
    ),
    click.option(
        "--examples",
        metavar="N",
        type=click.IntRange(min=1),
        help="Use a fixed random sample of the test set. [default: all of it]",
    ),
    click.option("--note", default="", help="Words about the weights, to be shown in the report."),
    options.backend,
    options.device,
    click.option(
        "--store",
        type=options.FOLDER,
        help="Where results are kept, and an arm is looked for. "
        "[default: runs; an arm also in reports/evidence]",
    ),
    options.as_json,
)


@dataclass(frozen=True)
class ProbeRequest:
    chosen: ChosenWeights
    note: str
    setup: Setup
    store: Store
    as_json: bool

    def measured(self, measure: Callable[[Weights, Prober, Progress], T]) -> Iterator[T]:
        """Each file's result, as it comes."""
        files = self.chosen.files
        weights = (self.chosen.load(path, self.note) for path in files)
        with shown_progress() as progress:
            yield from probe_each(weights, len(files), self.setup, measure, progress)

    def print_result(self, subject: Subject, text: str, values: Mapping[str, Any]) -> None:
        text = f"{subject.weights.name}: {subject.weights.origin}\n{text}"
        self._print(subject, text, {**values, **self._about(subject)})

    def print_seeds(
        self, seeds: Sequence[tuple[Subject, Mapping[str, Any]]], text: str, **means: Any
    ) -> None:
        """Several seeds of an arm. In JSON each is as `print_result` gives it, with its `seed`."""
        found = self.chosen.arm
        assert found is not None
        stored = found.stored
        values = {
            "protocol": stored.study.protocol,
            "arm": stored.name,
            "budget": stored.study.budget_name,
            "steps": stored.arm.trial.steps,
            "selection": stored.rule,
            **means,
            "left_out": [{"seed": seed, "reason": why} for seed, why in found.left_out.items()],
            "seeds": [
                {"seed": seed, **own, **self._about(subject)}
                for seed, (subject, own) in zip(found.seeds, seeds, strict=True)
            ],
        }
        self._print(seeds[0][0], text, values)

    def _print(self, subject: Subject, text: str, values: Mapping[str, Any]) -> None:
        if subject.trained_on_other_data:
            click.echo("warning: these weights were trained on other data than this", err=True)
        if subject.priors_misfit:
            click.echo(f"note: {PRIORS_MISFIT}", err=True)
        if self.as_json:
            click.echo(json.dumps(values, indent=2))
            return
        click.echo(f"{subject.title}, on {subject.backend}")
        for line in (*naming_lines(self._data_files(subject)), text):
            click.echo(line)

    def _data_files(self, subject: Subject) -> tuple[Path, ...]:
        return DATASETS[subject.data.name].files(self.setup.data_dir)

    def _about(self, subject: Subject) -> dict[str, Any]:
        of_the_file = {"name", "sha256", "format", "released", "step"}
        return {
            "examples": subject.examples,
            "whole_test": subject.whole_test,
            "dataset": subject.data.name,
            "canonical_data": subject.data.canonical,
            "data_files": list(map(str, self._data_files(subject))),
            "view": subject.view,
            "network": subject.model.kind,
            "switched": subject.switched,
            "backend": subject.backend,
            "weights": subject.weights.model_dump(include=of_the_file),
        }


def read_request(
    *,
    store: Path | None,
    as_json: bool,
    note: str,
    switches: tuple[str, ...],
    backend: str | None,
    device: Device,
    examples: int | None,
    partners: int | None = None,
    **weights: Any,
) -> ProbeRequest:
    switched = parse_switches(switches)
    chosen = choose_weights(**weights, stores=[store] if store else [])
    if not chosen.files:
        raise InputError("give --weights, or else --protocol and --arm")
    setup = Setup(backend, device, chosen.data_dir, switched, examples, partners)
    return ProbeRequest(chosen, note, setup, Store(store or DEFAULT_STORE), as_json)


def over_seeds(values: Iterable[float], most: float) -> dict[str, Any]:
    """The mean of two or more, with its 95 % interval cut to what a value can be."""
    found = estimate(values)
    interval = found.interval() if found else None
    assert found is not None
    assert interval is not None
    ends = {"low": max(interval.low, 0), "high": min(interval.high, most)}
    return {"mean": found.mean, "interval": ends, "deviation": found.deviation}


def seed_label(subject: Subject) -> str:
    weights = subject.weights
    assert weights.trial is not None
    return f"seed {weights.trial.seed}, step {weights.step:,}"
