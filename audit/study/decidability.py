"""Settles which budget and arms decide a protocol's claims, or refuses them before any training."""

from collections.abc import Mapping

from audit.errors import unknown_name
from audit.study.arms import expand_arms
from audit.study.loading import ProtocolFile
from audit.study.protocol import ClaimDefinition
from audit.study.study import Study


def settled_claims(file: ProtocolFile, budgets: Mapping[str, Study]) -> dict[str, ClaimDefinition]:
    """Each with its budget, and its second arm if it has one."""
    return {name: _settled(file, name, budgets) for name in file.protocol.claims}


def _settled(file: ProtocolFile, name: str, budgets: Mapping[str, Study]) -> ClaimDefinition:
    claim, keys = file.protocol.claims[name], ("claims", name)
    if claim.arm not in (defined := expand_arms(file)):
        raise file.error((*keys, "arm"), unknown_name("arm", claim.arm, defined))
    if file.protocol.design and claim.arm != (reference := file.protocol.reference):
        raise file.error((*keys, "arm"), f"in a design, only the reference {reference} has claims")
    if claim.budget not in (None, *budgets):
        raise file.error((*keys, "budget"), unknown_name("budget", str(claim.budget), budgets))
    offered = [study for key, study in budgets.items() if claim.budget in (None, key)]
    able = [study for study in offered if not _obstacle(study, claim.arm)]
    if not able:
        each = "; ".join(f"{s.budget_name} {_obstacle(s, claim.arm)}" for s in offered)
        raise file.error(keys, f"no budget can decide it: {each}")
    # One alone decides, as each further one would be a look that the levels do not allow for.
    study = max(able, key=lambda study: study.budget.trials)

    if claim.value >= 100 * (1 - 1 / study.arms[claim.arm].settings.model.classes):
        remedy = f"for an accuracy, write {100 - claim.value:g}"
        problem = f"an error of {claim.value:g} % is no better than chance; {remedy}"
        raise file.error((*keys, "value"), problem)
    twins = _with_holdout(study, claim.arm)
    if claim.second_arm not in (None, *twins):
        problem = (
            f"in {study.budget_name}, it must be {claim.arm} with a holdout and no other change"
        )
        raise file.error((*keys, "second_arm"), problem)
    second = claim.second_arm or next(iter(twins), None)
    return claim.model_copy(update={"budget": study.budget_name, "second_arm": second})


def _with_holdout(study: Study, name: str) -> list[str]:
    """None if it has one itself, or is a row of a design."""
    own = study.arms[name]
    wanted = own.settings.model, own.settings.training, own.settings.data | {"holdout": True}
    return [
        other
        for other, arm in study.arms.items()
        if (arm.settings.model, arm.settings.training, arm.settings.data) == wanted
        if arm.trial.backend == own.trial.backend and arm.trial != own.trial
        if not (_obstacle(study, other) or study.factors)
    ]


def _obstacle(study: Study, name: str) -> str | None:
    if (arm := study.arms.get(name)) is None:
        return f"has no arm {name}"
    if arm.stopped_early:
        return f"stops after {study.budget.length}, before the schedule ends"
    if arm.trial.data_settings.train_examples:
        return "trains on part of the data (train_examples)"
    if not arm.whole_schedule:
        return 'has no checkpoints to choose among (evaluate = "end")'
    if not arm.whole_test:
        return "scores part of the test set (test_examples)"
    return "has one trial, and an interval needs two" if study.budget.trials < 2 else None
