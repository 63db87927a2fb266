"""What `--publish` takes into the evidence, in what form, and what it says to commit."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from audit.capsnet.stored import EQUIVARIANCE
from audit.checks.verify.integrity import check_integrity
from audit.cli import main
from audit.data.images import UserImages
from audit.store.archives import pack, unpack
from audit.store.evidence import Evidence
from audit.store.manifest import MANIFEST
from audit.store.publishing import publish
from audit.store.record import RECORD
from audit.store.side_files import WEIGHTS, SavedWeights, model_name, weights_name
from audit.store.store import Store
from audit.study.loading import load_protocol
from audit.study.order import load_order
from audit.study.resolution import resolve_study
from tests.data.synthetic import write_idx, write_pictures
from tests.report import made_up
from tests.runner.harness import REPOSITORY, git

STORE, EVIDENCE, REPORT = Path("campaign"), Path("reports/evidence"), Path("reports/published")
OURS = "mnist-ablations"
MINE = f'extends = "{OURS}"\ntitle = "secret"\nvary = []\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    EVIDENCE.mkdir(parents=True)
    Path("secret.py").write_text("def squash(s):\n    return s  # secret\n")


def train(study, seed=0, arms=("code",), store=STORE):
    made_up.fill(store, study, [seed], arms)
    return {study.arms[arm].trial.with_seed(seed).id for arm in arms}


def ours():
    return made_up.study(OURS, "quick")


def mine(text="", backend="torch"):
    Path("secret.toml").write_text(MINE + text)
    return resolve_study(load_protocol("secret.toml"), "quick", None, backend)


def order(protocol="secret.toml", backend="torch"):
    step = f'[[steps]]\nprotocol = "{protocol}"\narm = "code"\nseeds = 1'
    Path("order.toml").write_text(f'budget = "quick"\nbackend = "{backend}"\n{step}')
    return load_order(Path("order.toml"))


def files(root=EVIDENCE):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def published():
    assert not [path for path, content in files().items() if b"secret" in content]
    assert not Evidence([EVIDENCE]).unlisted()
    return set(Store(EVIDENCE).keys(RECORD))


def named(publication):
    return {Path(problem.partition(": ")[0]).stem for problem in publication.problems}


def with_code():
    return mine('[arms.idea]\nmodel.squash = "secret.py:squash"')


def with_code_in_an_unused_level(key="model.squash"):
    levels = f'a = {{}}\nb.model.squash = "sabour"\nc.{key} = "secret.py:squash"'
    return mine(f'[axes.own]\ncode = "a"\n[axes.own.levels]\n{levels}\n[arms.b]\nlevels.own = "b"')


def with_a_loss_in_an_unused_level():
    return with_code_in_an_unused_level("training.loss")


def on_own_images():
    write_pictures(Path("secret"), ("secret-a", "secret-b"))
    return resolve_study(load_protocol(OURS, UserImages.name), data_dir=Path("secret"))


def on_own_digits():
    Path("secret").mkdir()
    write_idx(Path("secret"))
    return resolve_study(load_protocol(OURS), data_dir=Path("secret"))


def on_a_plug_in():
    return made_up.study(OURS, "quick", "secret")


@pytest.mark.parametrize(
    ("private", "cause"),
    [
        (with_code, "code"),
        (on_own_images, "official data"),
        (on_own_digits, "official data"),
        (on_a_plug_in, "plug-in"),
        (mine, "this release ships"),
    ],
)
def test_a_private_study_is_named_and_left_out_and_the_others_are_published(private, cause):
    study, sound = private(), train(ours())
    refused = train(study, 1, [arm for arm in ("code", "idea") if arm in study.arms])
    publication = publish(STORE, EVIDENCE)
    assert (published(), named(publication)) == (sound, refused)
    assert all(cause in problem for problem in publication.problems)


def test_a_shared_baseline_is_published_without_the_other_study_s_manifest():
    shared, study = train(ours()), with_code()
    idea = train(study, arms=("code", "idea")) - shared
    (manifest,) = (key for key in Store(STORE).keys(MANIFEST) if key.startswith(study.id))
    for _ in range(2):
        assert (named(publish(STORE, EVIDENCE)), published()) == (idea | {manifest}, shared)


def test_a_reworded_copy_of_a_shipped_protocol_is_published_in_our_words():
    Path("secret.toml").write_text(f'extends = "{OURS}"\nname = "{OURS}"\ntitle = "secret"')
    study = resolve_study(load_protocol("secret.toml"), "quick")
    assert (study.shipped, study.title) == (True, "secret")
    trials = train(study)
    assert (publish(STORE, EVIDENCE).problems, published()) == ([], trials)
    assert Evidence([EVIDENCE]).manifests()[0].study == ours()


def test_a_shipped_protocol_is_published_at_another_stop_and_on_either_backend():
    trials = train(made_up.study(OURS, "quick", "tensorflow", steps=20))
    assert (publish(STORE, EVIDENCE).problems, published()) == ([], trials)


def test_a_study_of_an_earlier_release_gains_seeds_only_if_the_evidence_has_it():
    earlier = ours().model_copy(update={"budget": ours().budget.model_copy(update={"trials": 9})})
    new = train(earlier.model_copy(update={"title": "secret"}), 1)
    assert named(publish(STORE, EVIDENCE)) == new
    old = train(earlier, store=EVIDENCE)
    assert (publish(STORE, EVIDENCE).problems, published()) == ([], old | new)


def test_what_is_published_on_other_data_stays_and_gains_no_seeds():
    study = made_up.on_other_data(ours())
    train(study)
    shutil.copytree(STORE, EVIDENCE, dirs_exist_ok=True)
    before, new = files(), train(study, 1)
    assert (named(publish(STORE, EVIDENCE)), files()) == (new, before)


def test_an_order_admits_its_own_studies_and_no_others():
    dropped = train(mine("[arms.dropped]\ntraining.batch_size = 8", "plug"), 1)
    asked = train(mine(backend="plug"))
    assert named(publish(STORE, EVIDENCE, order(backend="plug"))) == dropped
    assert set(Store(EVIDENCE).keys(RECORD)) == asked


@pytest.mark.parametrize(
    "private",
    [with_code, with_code_in_an_unused_level, with_a_loss_in_an_unused_level, on_own_digits],
)
def test_no_order_admits_code_or_data(private):
    study = private()
    refused = train(study)
    work = order(OURS if study.shipped else "secret.toml")
    assert (named(publish(STORE, EVIDENCE, work)), files()) == (refused, {})


def test_a_model_is_published_without_its_decoder_and_the_stores_still_agree():
    (key,) = train(ours())
    source, target = Store(STORE), Store(EVIDENCE)
    record = source.read(RECORD, key).value
    saved, name = SavedWeights(trial=record.trial, step=300), model_name(300)
    weights = record.trial.model.initial_weights(0)
    whole = pack(WEIGHTS, saved, weights)
    source.write(RECORD, key, record, {name: whole, weights_name(300): whole})
    trained = files(STORE)

    assert publish(STORE, EVIDENCE).problems == []
    path = target.attachment_path(RECORD, key, name)
    about, kept = unpack(WEIGHTS, path, path)
    assert set(kept) == {tensor for tensor in weights if not tensor.startswith("decoder.")}
    assert all((kept[tensor] == weights[tensor]).all() for tensor in kept)
    assert path.stat().st_size < 700_000 < 5_000_000 < len(whole)
    assert (about, target.read(RECORD, key).value, files(STORE)) == (saved, record, trained)
    assert len(files()) == 3
    assert check_integrity([target, source]).problems == []
    assert Evidence([EVIDENCE, STORE]).conflicts() == []
    again = publish(STORE, EVIDENCE)
    assert (again.files, again.conflicts, again.problems) == ([], [], [])

    # As the seeds 0 that were published with theirs.
    shutil.copytree(STORE, EVIDENCE, dirs_exist_ok=True)
    assert (publish(STORE, EVIDENCE).files, path.read_bytes()) == ([], whole)


def to_commit(expect=0):
    result = CliRunner().invoke(main, ["campaign", "--publish"])
    assert result.exit_code == expect, result.output
    return set(map(Path, result.stdout.splitlines()))


@pytest.mark.slow
def test_to_commit_is_what_git_lacks_whoever_wrote_it():
    shutil.copy(REPOSITORY / ".gitignore", ".")
    train(ours(), store=EVIDENCE)
    git("init")
    git("add", "reports")
    git("commit", "-m", "Begin")
    committed = set(files())
    train(ours(), 1)
    # A publish that was interrupted before it listed anything.
    publish(STORE, EVIDENCE)
    git("add", "reports/evidence/manifests")
    Store(EVIDENCE).write(EQUIVARIANCE, "a", made_up.equivariance(ours(), "code", 0.8))
    expected = set(files()) - committed
    local = ("checkpoints/a.npz", "damaged/a.json", "records/a.weights-1.npz")
    for name in (*local, "records/.a.json.1.partial", "records/ignored.txt"):
        (EVIDENCE / name).parent.mkdir(exist_ok=True)
        (EVIDENCE / name).touch()
    Path(".gitignore").write_text("ignored.txt")
    assert {path.parent.name for path in expected} == {"records", "manifests", "equivariances"}
    assert to_commit() == expected | {REPORT}
    git("add", *expected, REPORT)
    git("commit", "-m", "Add a seed")
    assert to_commit() == set()


@pytest.mark.slow
@pytest.mark.parametrize("lacking", ["repository", "program"])
def test_without_git_the_new_files_are_listed_and_a_refusal_exits_with_1(lacking, monkeypatch):
    if lacking == "program":
        git("init")
        monkeypatch.setenv("PATH", "")
    sound = train(ours())
    train(with_code(), arms=["idea"])
    assert to_commit(expect=1) == {*files(), REPORT}
    assert published() == sound
    assert not [path for path, content in files(REPORT).items() if b"secret" in content]
