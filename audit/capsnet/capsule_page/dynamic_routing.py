"""What the stored arrays tell of why a class wins under dynamic routing."""

from dataclasses import dataclass

from audit.capsnet.stored import CapsuleViews


@dataclass(frozen=True)
class Contender:
    label: int
    sums: list[float]
    """At each iteration: its predictions, weighted by their couplings, along its final capsule."""
    lengths: list[float]


@dataclass(frozen=True)
class Contest:
    winner: Contender
    runner_up: Contender
    first_leader: int
    """The longest capsule after the first iteration, whose couplings are all equal."""

    @property
    def won_by_predictions(self) -> bool:
        """Otherwise the bias, which is not stored, made the difference."""
        return self.winner.sums[-1] > self.runner_up.sums[-1]


def contest_in(views: CapsuleViews) -> Contest | None:
    """None for a network without dynamic routing."""
    classes, lengths = views.routed_classes, views.routed_lengths
    couplings, predictions = views.routed_couplings, views.routed_predictions
    if classes is None or lengths is None or couplings is None or predictions is None:
        return None
    sums = (couplings * predictions[..., 0]).sum(axis=-1)
    winner, runner_up = (
        Contender(int(label), sums[:, n].tolist(), lengths[:, label].tolist())
        for n, label in enumerate(classes)
    )
    return Contest(winner, runner_up, int(lengths[0].argmax()))
