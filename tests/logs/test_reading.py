"""The same runs give the same figures however they were logged or saved, or a named refusal."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from audit.logs import files
from tests.logs.written import BOTH, HEADING, answer, as_csv, figures, refusal, rows, write

RUNS = [rows(seed) for seed in range(3)]
TEST = BOTH[:2]


@pytest.fixture
def clean():
    return figures(
        answer(*(write(f"clean/{n}.csv", as_csv(own)) for n, own in enumerate(RUNS)), *BOTH)
    )


def european(text):
    return text.replace(",", ";").replace(".", ",")


def json_lines(own):
    return "".join(json.dumps(dict(zip(HEADING, row, strict=True))) + "\n" for row in own)


def lightning(own):
    """Each metric in a row of its own, between rows of the training loss."""
    lines = [
        line
        for epoch, validation, test in own
        for line in (
            ("", 50 * epoch + 9, 0.1, "", ""),
            (epoch, 50 * epoch + 49, "", validation, ""),
            (epoch, 50 * epoch + 49, "", "", test),
        )
    ]
    return as_csv(lines, ("epoch", "step", "lr", "val_acc", "test_acc"))


def write_events(name, own, tags=HEADING[1:]):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for step, *values in own:
            logged = [
                Summary.Value(tag=t, simple_value=v) for t, v in zip(tags, values, strict=False)
            ]
            RecordWriter(file).write(
                Event(step=step, summary=Summary(value=logged)).SerializeToString()
            )
    return name


SAVED = {
    "semicolons and decimal commas": lambda own: european(as_csv(own)),
    "a title and empty rows": lambda own: (
        "Run 3, of 2026\n\n" + as_csv(own).replace("\n", "\n,,\n\n")
    ),
    "all of those": lambda own: (
        "sep=;\nTitle, 2;;\n" + european(as_csv(own)).replace("\n", "\n;;\n")
    ),
    "quoted commas": lambda own: re.sub(r"0\.(\d+)", r'"0,\1"', as_csv(own)),
    "tabs in UTF-16": lambda own: as_csv(own).replace(",", "\t").encode("utf-16"),
    "a mark and CRLF": lambda own: "\ufeff" + as_csv(own).replace("\n", "\r\n").rstrip(),
    "a title in Latin-1, and CR": lambda own: f"Année\n{as_csv(own)}".replace("\n", "\r").encode(
        "latin-1"
    ),
    "spaces and capitals": lambda own: as_csv(own).replace(",", " , ").upper(),
    "empty columns at the end": lambda own: as_csv(own).replace("\n", ",,\n"),
    "sorted by score": lambda own: as_csv(sorted(own, key=lambda row: row[2])),
    "joined": lambda own: as_csv(own[:5]) + as_csv(own[5:]),
    "a row twice": lambda own: as_csv([own[0], *own]),
    "Lightning": lightning,
    "several scores an epoch": lambda own: as_csv(
        [(e // 4, e, *v) for e, *v in own], ("epoch", "step", *HEADING[1:])
    ),
    "two scores in some epochs": lambda own: as_csv(
        [(e * 7 // 10, 700 * e, *v) for e, *v in own], ("epoch", "step", *HEADING[1:])
    ),
    "steps counted anew in each epoch": lambda own: as_csv(
        [(e // 2, e % 2 * 50, *v) for e, *v in own], ("epoch", "step", *HEADING[1:])
    ),
    "steps sorted as text": lambda own: as_csv(
        sorted((str(100 * e + 100), *v) for e, *v in own), ("step", *HEADING[1:])
    ),
    "a metric for each epoch": lambda own: as_csv(
        [(e, 30 + e * 5 % 12, *v) for e, *v in own], ("_step", "time/epoch", *HEADING[1:])
    ),
    "Hugging Face's state": lambda own: json.dumps(
        {"log_history": [*map(json.loads, json_lines(own).splitlines()), {"epoch": 11}]}, indent=2
    ),
    "JSON lines": json_lines,
    "nested JSON": lambda own: "\n\n".join(
        json.dumps({"_step": e, "eval": {"val_acc": v, "test_acc": t}, "note": None})
        for e, v, t in own
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_log_as_people_save_it(clean, way):
    for n, own in enumerate(RUNS):
        write(f"saved/run {n}/metrics.csv", SAVED[way](own))
    write("saved/.ipynb_checkpoints/metrics.csv", as_csv(RUNS[0]))
    found = answer("saved", "saved/run 1/metrics.csv", *BOTH)
    assert (figures(found), found["notes"]) == (clean, [])


@pytest.mark.parametrize("column", ["seed", "Run_ID", "attempt"])
def test_one_table_with_a_column_for_the_seed(clean, column):
    lines = sorted(((*row, n) for n, own in enumerate(RUNS) for row in own), key=lambda r: r[0])
    write("all.csv", as_csv(lines, (*HEADING, column)).replace("\n", "\n,,,\n", 3))
    if column == "attempt":
        assert "epochs starts 3 times" in refusal("all.csv", *BOTH)
    assert figures(answer("all.csv", *BOTH, *["--seed", column] * (column == "attempt"))) == clean


def test_a_chart_from_weights_and_biases(clean):
    bounds = ("", "__MIN", "__MAX")
    heading = [f'"warm - run-{n} - {m}{b}"' for n in range(3) for m in HEADING[1:] for b in bounds]
    lines = [[e, *(own[e][m] for own in RUNS for m in (1, 2) for _ in bounds)] for e in range(12)]
    write("chart.csv", as_csv(lines, ['"Step"', *heading]))
    assert refusal("chart.csv").endswith("Found: 'Step', 'val_acc', 'test_acc'\n")
    assert figures(answer("chart.csv", *BOTH)) == clean
    lines[3][5] -= 0.01
    assert "without grouping" in refusal(
        write("means.csv", as_csv(lines, ["Step", *heading])), *BOTH
    )


def test_event_files_with_a_resumed_run_and_no_framework(clean):
    for n, own in enumerate(RUNS):
        write_events(f"tb/{n}/events.out.tfevents.1.a", [*own[:6], (6, 1, 1)])
        write_events(f"tb/{n}/events.out.tfevents.2.a", own[6:])
    found = answer("tb", *BOTH)
    assert (figures(found), "resumed" in found["notes"][0]) == (clean, True)
    script = (
        "import sys; from audit import api; api.read_logs('tb', 'test_acc'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tensorboard" in loaded
    assert not {"torch", "tensorflow", "keras"} & set(loaded)


def test_several_runs_in_one_tensorboard_folder_are_named():
    for name, epochs in (("1.a", 3), ("2.b", 12)):
        for split in ("train", "validation"):
            write_events(f"tb/{split}/events.out.tfevents.{name}", rows(0, epochs), ["acc"])
    assert "could be 'train/acc', 'validation/acc'" in refusal("tb", "--test", "acc")
    said = refusal("tb", "--test", "validation/acc").splitlines()
    assert said[1] == "  12 checkpoints: tb/validation/events.out.tfevents.2.b"
    found = answer(said[1].split()[-1], "--test", "validation/acc")
    assert found["rules"]["last"]["mean"] == rows(0)[-1][1]


def test_an_event_file_that_is_cut_short_or_damaged():
    content = Path(write_events("events.out.tfevents.1", RUNS[0])).read_bytes()
    found = answer(write("events.out.tfevents.1", content[:-9]), *TEST)
    assert (found["by_run"][0]["checkpoints"], "cut short" in found["notes"][0]) == (11, True)
    assert "damaged" in refusal(write("events.out.tfevents.1", content[:99] + content[100:]), *TEST)


def test_a_resumed_run_keeps_its_later_epochs(clean):
    abandoned = [(epoch, 0.99, 0.99) for epoch in (5, 6, 7)]
    for n, own in enumerate(RUNS):
        write(f"{n}.csv", as_csv([*own[:5], *abandoned, *own[5:]]))
    found = answer("0.csv", "1.csv", "2.csv", *BOTH)
    assert figures(found) == clean
    [note] = found["notes"]
    assert note.startswith("0.csv; 1.csv; 2.csv: it was resumed, and 3 checkpoints")


@pytest.mark.parametrize(
    "whole",
    [
        *(as_csv(RUNS[0]) + end for end in ("12,0.9", "12,0.9,0.", "12,0.9,0")),
        json_lines(RUNS[0]) + '{"epo',
    ],
)
def test_a_last_line_that_is_still_being_written(whole):
    found = answer(write("log.txt", whole), *BOTH)
    assert (found["by_run"][0]["checkpoints"], "cut short" in found["notes"][0]) == (12, True)


def scaled(own, by):
    return [(epoch, validation * by, round(test * by, 6)) for epoch, validation, test in own]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (as_csv(RUNS[0] + RUNS[1]), "bad.csv: the count of epochs starts 2 times"),
        (as_csv(scaled(RUNS[0], 100)), "percent beside fractions"),
        (as_csv(RUNS[0][:6] + scaled(RUNS[0][6:], 100)), "bad.csv: it jumps from"),
        (as_csv([(0, 0.5, "50%"), (1, 0.6, 0.6)]), "percentages beside plain numbers"),
        (as_csv([(0, 0.5, "tensor(0.5)")]), "holds 'tensor(0.5)', which is not a number"),
        (as_csv([(0, 0.5, '"0,5"'), (1, 0.5, 0.6)]), "decimals or thousands"),
        (as_csv([*RUNS[0], (12, "0,5", "0,5")]), "more values than the 3 columns"),
        (as_csv(RUNS[0], ("epoch", "test_acc", "test_acc")), "2 columns called 'test_acc'"),
        (as_csv(RUNS[0], ("epoch", "val_acc", "test_accu")), "no column 'test_acc'. It has"),
        (as_csv([(0, 1, 1, 7), (1, 1, 1, "")], (*HEADING, "seed")), "'seed' is empty in some rows"),
        (as_csv([]), "no line of column names with numbers under it"),
        (as_csv((s, 1, 1) for s in (100, 200, 300, 50, 150, 250)), "starts 2 times"),
        (as_csv(RUNS[0], ("epoch", "val_acc", "train/test_acc")), "the column's whole name"),
        ('{"test_acc": [0.5, 0.6]}\n', "holds lists"),
        ('{"test_acc": 0.5}\nepoch 2\n', "line 2 is not a JSON object"),
        ("", "it is empty"),
        ("<!doctype html><p>Sign in", "it is a web page"),
    ],
    ids=lambda value: value[-25:],
)
def test_what_cannot_be_read_is_refused_by_name(content, cause):
    assert cause in refusal(write("good.csv", as_csv(RUNS[1])), write("bad.csv", content), *TEST)


@pytest.mark.parametrize(
    ("other", "refused"),
    [
        ([0.9, 0.5, 0.3], True),
        ([0.9, 0.9, 0.9], False),
        ([0.02, 0.01, 0.008], False),
        ([0.02, 0.9, 0.7], False),
    ],
    ids=["percent", "never learnt", "worse", "diverged"],
)
def test_errors_under_one_percent_are_told_from_fractions(other, refused):
    for name, errors in (("a.csv", [0.009, 0.005, 0.003]), ("b.csv", other)):
        write(name, as_csv(enumerate(errors), ("epoch", "error")))
    arguments = ("a.csv", "b.csv", "--test", "error")
    assert "percent" in refusal(*arguments) if refused else answer(*arguments)["runs"] == 2


def test_the_test_column_is_never_guessed():
    said = refusal(write("log.csv", as_csv(RUNS[0])))
    assert "--test" in said
    assert said.endswith("'epoch', 'val_acc', 'test_acc'\n")


def test_too_much_is_refused_before_anything_is_read(monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 100)
    assert "limit" in refusal(write("unreadable.csv", "?" * 60), write("b.csv", "?" * 60), *TEST)


@pytest.mark.parametrize(
    ("scores", "best", "last", "note"),
    [
        (
            {100: 0.5, 200: 0.6, 300: 0.99, 400: 0.7, 250: 0.62, 350: 0.65}.items(),
            0.65,
            0.65,
            "resumed",
        ),
        ([(100, 0.5), (200, 0.9), (300, 0.82), (300, 0.9)], 0.9, 0.82, "an earlier checkpoint"),
    ],
)
def test_steps_that_go_back(scores, best, last, note):
    found = answer(write("log.csv", as_csv(scores, ("step", "test_acc"))), *TEST)
    assert [own["mean"] for own in found["rules"].values()] == [best, last]
    assert note in found["notes"][0]


@pytest.mark.parametrize("lost", [lambda own: as_csv(own).replace("None", ""), json_lines])
def test_a_nan_that_was_written_as_nothing_gets_no_verdict(lost):
    for n, own in enumerate(RUNS):
        write(f"logs/{n}.csv", lost([*own[:-1], (11, None, None) if n == 0 else own[-1]]))
    found = answer("logs", *BOTH, "--claim", 0.88, "--margin", 0.1)
    assert (found["rules"]["last"]["n"], found["claim"]["verdicts"]["last"]) == (2, "not tested")


def test_two_loggers_of_one_run_count_once_and_other_files_are_passed_over(clean):
    for n, own in enumerate(RUNS):
        write(f"logs/csv/version_{n}/metrics.csv", as_csv(own))
        write_events(f"logs/tb/version_{n}/events.out.tfevents.1", own)
    write("logs/classes.csv", "name\nant\nbee\n"), write("logs/empty.csv", "")
    found = answer("logs", *BOTH)
    assert (figures(found), len(found["notes"])) == (clean, 2)


def test_two_units_are_refused_in_any_rate_and_noted_in_any_metric():
    for name, by in (("a.csv", 1), ("b.csv", 100)):
        write(name, as_csv([(0, *[0.76 * by] * 3)], ("epoch", "dice", "top1", "score")))
    asked = ("a.csv", "b.csv", "--better", "higher", "--test")
    assert all("percent beside" in refusal(*asked, name) for name in ("dice", "top1"))
    assert "one unit" in " ".join(answer(*asked, "score")["notes"])
