"""Whether a paper's protocol was committed before its first trial."""

import subprocess

import pytest

from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.store.evidence import Evidence
from audit.store.manifest import MANIFEST
from audit.store.record import RECORD
from audit.store.store import Store
from tests.report.made_up import record
from tests.study.papers import MODEL, write_paper


def commit(folder, *names):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
    for arguments in (("init",), ("add", *names), (*identity, "commit", "-m", "State it")):
        subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True)
    return subprocess.check_output(["git", "-C", folder, "rev-parse", "HEAD"], text=True).strip()


def begin(protocol, **options):
    """Leaves what a run would after its first trial, and returns what a report would read."""
    store = Store(protocol.parent / "runs")
    plan = make_plan(RunOptions(protocol, store=store.root, **options))
    store.write(MANIFEST, plan.manifest.key, plan.manifest)
    store.write(RECORD, plan.jobs[0].id, record(plan.jobs[0].trial, [], "diverged"))
    return next(
        m for m in Evidence([store.root]).manifests() if m.study.id == plan.manifest.study.id
    )


def test_a_committed_protocol_names_its_commit_through_later_runs(tmp_path):
    protocol = write_paper(tmp_path)
    first = commit(tmp_path, "linear.toml", "model.py")
    (tmp_path / "notes.txt").write_text("")
    commit(tmp_path, "notes.txt")
    assert begin(protocol, trials=2).registration.commit == first
    write_paper(tmp_path, ("batches of fifty", "batches of 50"))
    later = begin(protocol)
    assert (later.registration.commit, later.registration.before_first_trial) == (first, True)
    assert later.study.axes["batch"].paper_says == "batches of 50"


@pytest.mark.parametrize("committed", [(), ("linear.toml",), ("model.py",)])
def test_committing_afterwards_does_not_help(tmp_path, committed):
    protocol = write_paper(tmp_path)
    if committed:
        commit(tmp_path, *committed)
    begin(protocol, trials=2)
    commit(tmp_path, "linear.toml", "model.py")
    assert not begin(protocol).registration.before_first_trial


def test_a_margin_that_changes_after_a_trial_is_late(tmp_path):
    protocol = write_paper(tmp_path)
    commit(tmp_path, "linear.toml", "model.py")
    begin(protocol)
    write_paper(tmp_path, ("margin = 0.5", "margin = 2"))
    commit(tmp_path, "linear.toml")
    registration = begin(protocol).registration
    assert (registration.earlier_trials, registration.before_first_trial) == (1, False)


def test_an_uncommitted_edit_of_the_extended_file_counts(tmp_path):
    write_paper(tmp_path)
    (child := tmp_path / "child.toml").write_text('extends = "linear.toml"')
    commit(tmp_path, "linear.toml", "model.py", "child.toml")
    write_paper(tmp_path, ("margin = 0.5", "margin = 2"))
    assert begin(child).registration.commit is None


QUICK = ("[budgets.paper]", "[budgets.quick]\ntrials = 2\nepochs = 2\n[budgets.paper]")


@pytest.mark.parametrize("edited", [None, "linear.toml", "model.py"])
def test_a_pilot_counts_against_any_version_but_its_own(tmp_path, edited):
    protocol = write_paper(tmp_path, QUICK)
    commit(tmp_path, "linear.toml", "model.py")
    begin(protocol, budget="quick")
    if edited:
        text = (tmp_path / edited).read_text().replace("margin = 0.5", "margin = 2")
        (tmp_path / edited).write_text(text + "# A comment.\n")
        commit(tmp_path, edited)
    assert begin(protocol, budget="paper").registration.before_first_trial == (edited is None)


def test_a_module_that_the_code_imports_must_be_committed_too(tmp_path):
    protocol = write_paper(tmp_path)
    (tmp_path / "helper.py").write_text(MODEL)
    (tmp_path / "model.py").write_text("from helper import linear\n")
    commit(tmp_path, "linear.toml", "model.py")
    assert begin(protocol).registration.commit is None
