"""Logs for tests, and the command's answer on them."""

import json
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from audit.cli import main

HEADING = ("epoch", "val_acc", "test_acc")
BOTH = ("--test", "test_acc", "--validation", "val_acc")


def rows(seed, epochs=12):
    noise = np.random.default_rng(seed).normal(0, 0.01, (epochs, 2))
    values = (0.9 - 0.2 / np.arange(1, epochs + 1)[:, None] + noise).round(4)
    return [(epoch, *pair) for epoch, pair in enumerate(values.tolist())]


def as_csv(lines, heading=HEADING):
    return "".join(",".join(map(str, line)) + "\n" for line in (heading, *lines))


def write(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def command(*arguments):
    return CliRunner().invoke(main, ["logs", *map(str, arguments)], catch_exceptions=False)


def answer(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(*arguments):
    result = command(*arguments)
    assert result.exit_code == 2, result.output
    return result.stderr


def figures(found):
    return {key: found[key] for key in ("runs", "rules", "gaps", "best_of")}
