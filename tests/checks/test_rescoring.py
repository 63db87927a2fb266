"""`audit verify` holds each record to the weights that it keeps."""

import json

import numpy as np
import pytest

from audit.checks.verify.rescoring import Scored, disagreement
from audit.runner.trial.scoring import outcome_of
from audit.store.archives import pack, unpack
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from audit.store.side_files import SCORES, WEIGHTS, pack_scores, read_scores
from tests.checks.test_verify import fewer_errors
from tests.runner.harness import FULL_LENGTH

pytestmark = pytest.mark.slow


def test_every_model_is_scored_and_each_kind_of_forgery_is_named(work):
    work.protocol(FULL_LENGTH)
    work.run("--trials", 3)
    evidence = Evidence([work.folder / "runs"])
    store, found = evidence.stores[0], list(evidence.all(RECORD))
    files = [
        {n: store.attachment_path(RECORD, f.key, n).read_bytes() for n in f.document.attachments}
        for f in found
    ]
    models = [next(name for name in own if name.startswith("model")) for own in files]
    steps = [int(name.removeprefix("model-")) for name in models]

    def rewrite(index, side_files=(), **changes):
        record = found[index].value.model_copy(update=changes)
        store.write(RECORD, found[index].key, record, files[index] | dict(side_files))

    def one_error_fewer(evaluation):
        alone = found[0].value.model_copy(update={"evaluations": (evaluation,)})
        views = evaluation.views | fewer_errors(alone, -1)["evaluations"][0].views
        return evaluation.model_copy(update={"views": views})

    rewrite(0, evaluations=tuple(map(one_error_fewer, found[0].value.evaluations)))
    rewrite(1, {models[1]: files[2][models[2]]})
    scores, labels = read_scores(evidence.attachment(found[2], SCORES), "test", steps[2])
    rewrite(2, {SCORES: pack_scores({("test", steps[2]): scores * 0.9}, {"test": labels})})
    saved, arrays = unpack(WEIGHTS, files[3][models[3]], "")
    rewrite(3, {models[3]: pack(WEIGHTS, saved, {"kernel": arrays["kernel"][:5]})})

    verdict = json.loads(work.audit("verify", "--sample", 0, "--json", expect=1).stdout)
    assert verdict["problems"] == []
    problems = [each["problem"] for each in verdict["rescores"]]
    expected = ("differ on 1 example", "another trial's", "other class scores", "do not fit")
    assert all(words in problem for words, problem in zip(expected, problems, strict=False))
    assert problems[0].endswith(" 1 example")
    assert problems[4:] == [None, None]
    work.audit("verify", "--sample", 0, "--no-rescore")


@pytest.mark.parametrize("detailed", [True, False])
@pytest.mark.parametrize(
    ("changed", "tied", "passes"), [(0, 0, True), (2, 2, True), (2, 1, False), (3, 100, False)]
)
def test_only_a_few_tied_predictions_may_differ(changed, tied, passes, detailed):
    labels, positions = np.zeros((100, 1), int), np.arange(100)
    recorded, again = (
        outcome_of(np.eye(2)[(positions < count).astype(int)], labels, detailed=detailed)
        for count in (0, changed)
    )
    assert (disagreement(recorded, Scored(again, positions < tied, True)) is None) == passes


@pytest.mark.parametrize("kernels", ["stock", "auto"])
def test_a_users_code_is_scored_on_the_kernels_that_its_record_names(work, kernels):
    """This squash turns the least difference in rounding into other scores."""
    (work.folder / "idea.py").write_text(
        "def squash(s): return s / (1 + s.norm(dim=-1, keepdim=True))"
        " * (1e6 * s).sin().detach().abs()"
    )
    (work.folder / "idea.toml").write_text(
        'dataset = "mnist"\n'
        '[arms.code]\nmodel.squash = "idea.py:squash"\nkeep = ["scores", "weights"]\n'
        "[budgets.quick]\ntrials = 1\nsteps = 2\ndata.test_examples = 100\n"
    )
    work.audit("run", "--protocol", "idea.toml", "--backend", "torch", "--kernels", kernels)
    assert "0 differing" in work.audit("verify", "--run-code", "--sample", 0).stdout
