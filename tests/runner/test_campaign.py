import json
import signal

import pytest

from audit.store.record import RECORD
from audit.store.store import Store
from tests.runner.harness import FULL_LENGTH, SLOWLY, finish, wait_until

pytestmark = pytest.mark.slow

CAMPAIGN = ("campaign", "--order", "order.toml", "--jobs", 1)
# The arm `twin` trains as `code` does, so its effect is 0 and the first look decides it.
PROTOCOL = FULL_LENGTH.replace("trials = 2", "trials = 4\nlooks = [2, 4]\nmargin = 0.01").replace(
    "[arms.code]",
    "[arms.code]\n[arms.twin]\nmodel.reconstruction_weight = 0.5\n"
    "[arms.close]\ntraining.learning_rate = 5.5e-4",
)


def order(work, *steps):
    tables = (f'[[steps]]\nprotocol = "tiny.toml"\narm = "{arm}"\n{stop}\n' for arm, stop in steps)
    (work.folder / "order.toml").write_text('backend = "fake"\n' + "".join(tables))


def campaign(work, *arguments, expect=0):
    return work.audit(*CAMPAIGN, *arguments, expect=expect)


def trained(result):
    lines = (line for line in result.stderr.splitlines() if "% test error" in line)
    return [line.split("] ")[1].split(":")[0] for line in lines]


@pytest.fixture
def work(work):
    work.protocol(PROTOCOL)
    (work.folder / "reports" / "evidence").mkdir(parents=True)
    order(work, ("holdout", "seeds = 2"), ("code", "seeds = 2"))
    return work


def test_it_skips_the_published_finishes_the_started_and_keeps_the_order(work):
    work.run("--arm", "holdout", "--trials", 1, "--store", "reports/evidence")
    last = ("--arm", "code", "--first-seed", 1, "--trials", 1, "--checkpoint-every", "0.1s")
    process = work.start_run(*last, "--store", "campaign", slow=True)
    work.wait_for_checkpoint("campaign")
    process.kill()
    finish(process, -signal.SIGKILL)
    assert "holdout: seeds 1\n" in campaign(work, "--dry-run").stdout
    result = campaign(work)
    assert trained(result) == ["code seed 1", "holdout seed 1", "code seed 0"]
    assert "code seed 1: resuming" in result.stderr
    assert "The rules ask for nothing more" in result.stdout
    assert not trained(campaign(work))


def test_it_stops_at_a_look_that_decides_and_goes_on_past_one_that_does_not(work):
    order(work, ("twin", "until_effect = true"), ("close", "until_effect = true"))
    arms = [label.split()[0] for label in trained(campaign(work, "--jobs", 2))]
    assert {arm: arms.count(arm) for arm in arms} == {"code": 4, "twin": 2, "close": 4}


def test_a_failing_trial_is_tried_once_and_the_others_go_on(work):
    work.protocol(PROTOCOL.replace("reconstruction_weight = 0.5", "reconstruction_weight = 2"))
    order(work, ("twin", "seeds = 1"), ("code", "seeds = 1"))
    assert campaign(work, expect=1).stdout.startswith("1 finished, 1 failed (")


def test_publishing_while_it_runs_gives_sound_evidence_and_the_files_to_commit(work):
    process = work.start(*CAMPAIGN, "--checkpoint-every", "0.1s", environment=SLOWLY)
    try:
        wait_until(lambda: work.files("records/*.json", "campaign"))
        work.wait_for_checkpoint("campaign")
        process.send_signal(signal.SIGSTOP)
        printed = campaign(work, "--publish").stdout.split()
    finally:
        process.send_signal(signal.SIGCONT)
    files = {str(path.relative_to(work.folder)) for path in work.files("*/*", "reports/evidence")}
    assert set(printed) == files | {"reports/published"}
    assert {path.split("/")[2] for path in files} == {"manifests", "records"}
    assert len(work.results("reports/evidence")) < 4
    work.audit("verify", "--store", "reports/evidence", "--sample", 0)

    finish(process)
    campaign(work, "--publish")
    assert work.results("reports/evidence") == work.results("campaign")
    results = json.loads((work.folder / "reports/published/results.json").read_text())
    assert results["provenance"]["trials"] == 4
    assert not trained(campaign(work, "--store", "another"))


def test_publishing_overwrites_no_record_and_takes_none_without_its_files(work):
    order(work, ("code", "seeds = 2"))
    campaign(work)
    first, second = work.records("campaign")
    published = first.model_copy(update={"mean_train_loss": 0.5})
    Store(work.folder / "reports/evidence").write(RECORD, first.trial.id, published)
    (model,) = work.files(f"records/{second.trial.id}.model-*", "campaign")
    model.unlink()
    log = campaign(work, "--publish", expect=1).stderr
    assert f"{first.trial.id}.json, which stands" in log
    assert f"{model.name}: missing" in log
    assert work.records("reports/evidence") == [published]


def test_a_mistyped_evidence_folder_is_refused_and_not_trained_again(work):
    assert "does not exist" in campaign(work, "--evidence", "evidnce", expect=2).stderr
    assert not (work.folder / "campaign").exists()
