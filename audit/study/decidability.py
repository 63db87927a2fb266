"""Refuses a protocol's claim that no run could decide, before anything is trained."""

from collections.abc import Iterator, Sequence

from audit.errors import unknown_name
from audit.study.arms import expand_arms
from audit.study.loading import ProtocolFile
from audit.study.protocol import ClaimDefinition
from audit.study.study import Study


def decidable_claims(file: ProtocolFile, budgets: Sequence[Study]) -> dict[str, ClaimDefinition]:
    """Each with its second arm, if it has one. `budgets` holds the study of each budget."""
    return {name: _checked(file, name, budgets) for name in file.protocol.claims}


def _checked(file: ProtocolFile, name: str, budgets: Sequence[Study]) -> ClaimDefinition:
    claim, defined = file.protocol.claims[name], expand_arms(file)
    for key, arm in (("arm", claim.arm), ("second_arm", claim.second_arm)):
        if arm is None:
            continue
        if arm not in defined:
            raise file.error(("claims", name, key), unknown_name("arm", arm, defined))
        causes = {study.budget_name: next(_obstacles(study, arm), None) for study in budgets}
        if all(causes.values()):
            each = "; ".join(f"{budget} {cause}" for budget, cause in causes.items())
            raise file.error(("claims", name), f"no budget can decide it for {arm}: {each}")
    arms = {name: arm for study in budgets for name, arm in study.arms.items()}
    own = arms[claim.arm].settings
    if claim.value >= 100 * (1 - 1 / own.model.classes):
        raise file.error(
            ("claims", name, "value"),
            f"an error of {claim.value:g} % is no better than chance; "
            f"for an accuracy, write {100 - claim.value:g}",
        )
    if claim.second_arm is None:
        twin = own.model, own.training, own.data | {"holdout": True}
        backend = arms[claim.arm].trial.backend
        twins = (
            other
            for other, arm in arms.items()
            if other != claim.arm and arm.trial.backend == backend
            if (arm.settings.model, arm.settings.training, arm.settings.data) == twin
        )
        return claim.model_copy(update={"second_arm": next(twins, None)})
    if not arms[claim.second_arm].settings.data["holdout"]:
        problem = f'{claim.second_arm} needs validation data; add levels.holdout = "on"'
        raise file.error(("claims", name, "second_arm"), problem)
    return claim


def _obstacles(study: Study, name: str) -> Iterator[str]:
    if (arm := study.arms.get(name)) is None:
        yield "leaves that arm out"
        return
    if arm.trial.steps < arm.settings.training.epochs * arm.trial.steps_per_epoch:
        yield f"stops after {study.budget.length}, before the schedule ends"
    if arm.trial.data_settings.train_examples:
        yield "trains on part of the data (train_examples)"
    if not arm.whole_schedule:
        yield 'does not score every epoch (evaluate = "end")'
    if not arm.whole_test:
        yield "scores part of the test set (test_examples)"
    if study.budget.trials < 2:
        yield "has one trial, and an interval needs two"
