"""CONTRIBUTING.md's way from a clone to a pull request, and what the check refuses."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from audit.checks.verify.contribution import check_contribution
from audit.cli import main
from audit.store.archives import pack
from audit.store.evidence import Evidence
from audit.store.manifest import MANIFEST, Manifest
from audit.store.publishing import publish
from audit.store.record import RECORD
from audit.store.side_files import WEIGHTS, SavedWeights, model_name
from audit.store.store import Store
from audit.study.loading import load_protocol
from audit.study.resolution import Stop, resolve_study
from tests.report.made_up import World, fill, on_other_data, study
from tests.runner.harness import REPOSITORY, git
from tests.words import says

pytestmark = pytest.mark.slow

EVIDENCE = Path("reports/evidence")


def rewrite(store, found, keep=lambda name: True, **changes):
    names = filter(keep, found.document.attachments)
    files = {
        name: found.store.attachment_path(RECORD, found.key, name).read_bytes() for name in names
    }
    record = found.value.model_copy(update=changes)
    store.write(RECORD, record.trial.id, record, files)


def on_commit(found, commit):
    provenance = found.value.provenance
    environments = tuple(each | {"commit": commit} for each in provenance.environments)
    return {"provenance": provenance.model_copy(update={"environments": environments})}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """One task of the example's array, on the shortest budget that is shipped."""
    folder = tmp_path_factory.mktemp("task")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    task = {"SLURM_ARRAY_TASK_ID": "1", "ARM": "code", "PATH": path, "PYTHONPATH": str(REPOSITORY)}
    script = ["bash", REPOSITORY / "examples/your_seeds.sbatch", "--budget", "quick"]
    subprocess.run(script, cwd=folder, env=os.environ | task, check=True, timeout=600)
    (found,) = Evidence([folder / "campaign"]).all(RECORD)
    # The tests also run in a tree with changes.
    rewrite(found.store, found, **on_commit(found, "abc123"))
    return folder / "campaign"


@pytest.fixture
def sent(trained, tmp_path, monkeypatch):
    """The record, published in a clone whose evidence had one other file."""
    monkeypatch.chdir(tmp_path)
    EVIDENCE.mkdir(parents=True)
    shutil.copy(REPOSITORY / ".gitignore", ".")
    (EVIDENCE / "earlier").write_text("1")
    git("init")
    git("add", ".")
    git("commit", "-m", "Begin")
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    publish(trained, EVIDENCE)
    (found,) = Evidence([EVIDENCE]).all(RECORD)
    return found


def problems():
    return "\n".join(check_contribution(EVIDENCE, "origin/main").problems)


def test_a_task_s_seed_passes_before_and_after_it_is_committed(sent):
    assert (sent.value.trial.seed, problems()) == (1, "")
    git("add", "reports")
    git("commit", "-m", "Add a seed")
    result = CliRunner().invoke(main, ["verify", "--contribution", "--max-steps", "20"])
    assert result.exit_code == 0, result.output
    assert "new: mnist-discrepancies, quick, torch, code: seeds 1\n" in result.stdout
    assert "earlier seeds 0\n" in result.stdout
    assert "identical\n" in result.stdout
    assert result.stdout.endswith("The contribution passes.\n")
    assert "not checked" not in result.stdout
    result = CliRunner().invoke(main, ["verify", "--contribution", "HEAD"])
    assert (result.exit_code, "no new record since HEAD" in result.stdout) == (1, True)
    assert CliRunner().invoke(main, ["verify", "--contribution", "nowhere"]).exit_code == 2


@pytest.mark.parametrize(
    ("flags", "skipped"),
    [
        ("--no-rescore --sample 0", ["--no-rescore", "--sample 0"]),
        ("--no-rescore", ["--no-rescore"]),
        ("--sample 0", ["--sample 0"]),
        ("--trial ID", ["--trial"]),
    ],
)
def test_a_contribution_does_not_pass_on_fewer_checks(sent, flags, skipped):
    command = f"verify --contribution --max-steps 10 {flags.replace('ID', sent.key)}"
    result = CliRunner().invoke(main, f"{command} --json")
    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["passed"]) == (1, False)
    assert all(flag in line for flag, line in zip(skipped, verdict["not_checked"], strict=True))
    assert [replay["problem"] for replay in verdict["replays"]] == [None] * ("0" not in flags)
    if not verdict["replays"]:
        result = CliRunner().invoke(main, command)
        assert (result.exit_code, result.stdout.count("not checked: ")) == (1, len(skipped))
        assert result.stdout.endswith("The contribution is not fully checked.\n")


def test_a_sample_that_cannot_be_run_is_not_counted_as_checked(sent, monkeypatch):
    monkeypatch.setattr("audit.checks.verify.prerequisites.is_installed", lambda name: False)
    result = CliRunner().invoke(main, "verify --contribution --json")
    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["passed"], verdict["replays"]) == (1, False, [])
    assert (len(verdict["checked"]), len(verdict["not_checked"])) == (1, 1)


def test_a_new_model_may_not_keep_its_decoder(sent, trained):
    store, trial = Store(shutil.copytree(trained, Path("campaign"))), sent.value.trial
    model = pack(WEIGHTS, SavedWeights(trial=trial, step=300), trial.model.initial_weights(1))
    scores = store.attachment_path(RECORD, sent.key, "scores").read_bytes()
    store.write(RECORD, sent.key, sent.value, {"scores": scores, model_name(300): model})
    shutil.copytree(store.root, EVIDENCE, dirs_exist_ok=True)
    assert "model-300 keeps its decoder" in problems()
    shutil.rmtree(EVIDENCE / "records")
    publish(store.root, EVIDENCE)
    assert problems() == ""


def test_nothing_but_records_may_change(sent):
    (EVIDENCE / "earlier").write_text("2")
    (EVIDENCE / "records/slurm.out").touch()
    Path(".gitignore").write_text("")
    assert says(problems(), "earlier: … may not be changed")
    assert "slurm.out: not a sound new record" in problems()
    assert ".gitignore: changed" in problems()


def test_the_readme_s_figures_may_come_with_the_records(sent):
    Path("README.md").write_text("Our 30 seeds")
    git("add", "README.md", "reports")
    git("commit", "-m", "Add a seed")
    assert problems() == ""
    Path("docs").mkdir()
    Path("docs/README.md").touch()
    git("add", "docs")
    assert problems().startswith("docs/README.md: changed")


def test_a_record_needs_committed_code_and_its_side_files(sent):
    rewrite(sent.store, sent, lambda name: False, **on_commit(sent, "abc123+changes"))
    assert "trained on uncommitted code" in problems()
    assert "stored without scores" in problems()


def list_in(study, seed=1, arm="code"):
    manifest = Manifest(study=study, trials={arm: study.arms[arm].trial.ids([seed])})
    Store(EVIDENCE).write(MANIFEST, manifest.key, manifest)
    return study.arms[arm].trial.with_seed(seed)


def test_one_run_cannot_pass_for_two_seeds(sent):
    rewrite(sent.store, sent, trial=list_in(Evidence([EVIDENCE]).manifests()[0].study, 0))
    assert problems().endswith("the same losses")


def test_a_full_length_record_needs_its_model(sent):
    trial = list_in(resolve_study(load_protocol("mnist-discrepancies"), "paper"), arm="reported")
    last = sent.value.evaluations[-1]
    evaluations = tuple(last.model_copy(update={"step": step}) for step in trial.evaluation_steps)
    rewrite(sent.store, sent, trial=trial, evaluations=evaluations)
    assert problems().endswith("stored without model-3750")


def test_only_shipped_studies_on_the_official_data_are_taken(sent):
    shutil.rmtree(EVIDENCE / "manifests")
    file = load_protocol("mnist-discrepancies")
    study = resolve_study(file)
    list_in(on_other_data(study))
    list_in(resolve_study(file, stop=Stop(steps=5)))
    list_in(study.model_copy(update={"budget": study.budget.model_copy(update={"margin": 9.0})}))
    for words in ("only the official data", "exploratory", "not a study that", "no manifest of"):
        assert words in problems()


@pytest.mark.parametrize(("repeat", "refused"), [(0, False), (1, True)])
def test_a_design_takes_only_its_planned_trials(sent, repeat, refused):
    made = study("mnist-factorial", "quick")
    fill(EVIDENCE, made, [repeat], world=World(absent=[("row-03", 102)]))
    found = check_contribution(EVIDENCE, "origin/main")
    assert any("only its own seeds" in problem for problem in found.problems) == refused
    assert any(note.endswith("also need seed 102") for note in found.notes) != refused
