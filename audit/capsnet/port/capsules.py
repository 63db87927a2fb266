"""From the stem's last maps to the class scores, and the gradients back through them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from audit.capsnet.port import formulas
from audit.capsnet.port.findings import PortFindings, Setting, number
from audit.capsnet.port.flow import as_capsules
from audit.capsnet.port.formulas import EXPONENTIAL, LENGTHS, SCORES, directions, same_scores
from audit.capsnet.port.prepared import Call
from audit.capsnet.port.primary import PrimaryForm, PrimaryStage, name_squash
from audit.capsnet.port.routing import (
    AFTER,
    AGREEMENT,
    CONSTANT,
    COUPLING,
    SOFTMAXES,
    Layout,
    RoutingForm,
    layouts,
    predict,
    routings,
    with_fitted_divisor,
)
from audit.capsnet.port.search import affordable, among, by_departures, close, same_numbers
from implementations.interface import Array
from implementations.models import EfficientCapsNetDescription
from implementations.port import TracedStep

Squash = tuple[str, str]

_SQUASHES = by_departures(formulas.SQUASHES, formulas.SQUASH_AXES)


@dataclass(frozen=True)
class Head:
    """Everything after the primary convolution, as the port has it."""

    primary: PrimaryForm
    layout: Layout
    routing: RoutingForm
    squash: Squash
    weights: Array
    priors: Array


class CapsuleCheck:
    """Names what differs, and leaves `v`, the class capsules, and `head` if all is explained."""

    def __init__(
        self, call: Call, authors: EfficientCapsNetDescription, findings: PortFindings
    ) -> None:
        self.v: Array | None = None
        self.head: Head | None = None
        self.scoring: str | None = LENGTHS
        self._call, self._authors, self._findings = call, authors, findings
        self._classes = call.outputs.classes
        stage = PrimaryStage(call, authors)
        sums = stage.check_convolution(findings)
        if not call.has("routing.weights"):
            text = "no weights turn the primary capsules into predictions; the code has them"
            findings.differs("routing.predictions", text, "predictions")
            findings.gave_up("the squashes and the routing; name its weights with --role")
            return
        flow, first, last = call.flow, call.entry("routing.weights"), call.classifier_end
        self._steps, self._data = flow.steps[first:last], flow.data(first, last)
        shaped = (as_capsules(value, self._classes) for value in self._data)
        self._shaped = [value.astype(float) for value in shaped if value is not None]
        self._weights = call.tensor("routing.weights")
        has_priors = call.has("routing.log_priors")
        self._priors = call.tensor("routing.log_priors") if has_priors else np.zeros(0)
        self._find_capsules()
        primary, u, found = self._find_predictions(stage, sums)
        stage.name_departures(primary, findings)
        if self._classes != authors.classes:
            text = f"there are {self._classes} classes; the code has {authors.classes}"
            findings.differs("capsules", text, "capsules")
        if u is None:
            self._no_predictions()
        else:
            self._check_routing(primary, u, found)
        self._check_scores()

    def _find_capsules(self) -> None:
        outputs, values = self._call.outputs, self._call.flow.outputs
        self._scores = None if outputs.scores is None else values[outputs.scores].array.squeeze()
        if outputs.capsules is not None:
            self.v = as_capsules(values[outputs.capsules].array, self._classes)
        if self._scores is None:
            return
        candidates = self._shaped[::-1] if self.v is None else [self.v]
        for scoring, v in itertools.product(SCORES, candidates):
            # The absolute values on the way to a norm have the same lengths.
            if same_scores(SCORES[scoring](v), self._scores) and v.min() < 0:
                self.v, self.scoring = v, scoring
                return
        # Capsules that are made one at a time may never lie in one tensor.
        self.scoring = None if self.v is not None else LENGTHS

    def _find_predictions(
        self, stage: PrimaryStage, sums: list[Array]
    ) -> tuple[PrimaryForm | None, Array | None, list[Layout]]:
        names = self._call.roles.tensors["routing.weights"]
        pieces = [step.results[0].array for step, _ in self._call.flow.meetings(names)]
        first = None
        explained = ((primary, primary.capsules()) for primary in stage.explanations(sums))
        for primary, u in itertools.chain(explained, ((None, u) for u in stage.seen_capsules())):
            first = first or primary
            e, remainder = divmod(self._weights.size, self._classes * u[0].size)
            found = [
                layout
                for layout in ([] if remainder else layouts(self._classes, *u.shape[1:], e))
                if among(u_hat := predict(u, layout.read(self._weights)), self._data)
                or (len(pieces) > 1 and same_numbers(u_hat, pieces))
            ]
            if found:
                return primary or first, u, found
        return first, None, []

    def _no_predictions(self) -> None:
        expected = "a matrix for each pair of a lower capsule and a class"
        self._findings.unexplained("routing.predictions", expected, "predictions", self._steps[:2])
        self._findings.gave_up("the agreement, coupling and log priors: no predictions were found")
        self._check_squash_alone()

    def _check_routing(self, primary: PrimaryForm | None, u: Array, found: list[Layout]) -> None:
        findings, e = self._findings, found[0].sizes[3]
        if e != (wanted := self._authors.class_dimension):
            text = f"class capsules have {e} dimensions; the code's have {wanted}"
            findings.differs("capsules", text, "capsules", setting=("model.class_dimension", e))
        if not self._priors.size:
            text = "there are no log priors; the code adds learned ones to the coupling"
            findings.differs("routing.sum", text, "priors", setting=("model.log_priors", False))
        predictions = [(layout, predict(u, layout.read(self._weights))) for layout in found]
        for layout, u_hat, routing in self._candidates(predictions, u.shape[2]):
            s = routing.sums(u_hat, self._priors)
            squash = self._squash_of(s)
            if squash or self._is_before_the_squash(s):
                self._name_departures(routing, u_hat, u.shape[2])
                if squash:
                    name_squash("capsules", *squash, self._steps_after(s), findings)
                    if primary:
                        tensors = self._weights, self._priors
                        self.head = Head(primary, layout, routing, squash, *tensors)
                else:
                    expected = f"the squash to length {EXPONENTIAL}"
                    findings.unexplained("capsules", expected, "squash", self._steps_after(s))
                return
        self._name_first_stage(predictions[0][1], u.shape[2])
        self._check_squash_alone()

    def _candidates(
        self, predictions: list[tuple[Layout, Array]], d: int
    ) -> Iterator[tuple[Layout, Array, RoutingForm]]:
        shape = predictions[0][1].shape
        known = affordable(routings(shape, d, self._priors.size), predictions[0][1].size)
        for routing, (layout, u_hat) in itertools.product(known, predictions):
            yield layout, u_hat, routing
        for routing, (layout, u_hat) in itertools.product(known, predictions):
            plain = (routing.divisor, routing.agreement) == (known[0].divisor, AGREEMENT)
            usual = routing.coupling in SOFTMAXES and routing.priors == AFTER
            fits = self.v is not None and self.v.shape == u_hat[:, :, 0].shape
            if plain and usual and fits and not routing.averaged:
                v = np.asarray(self.v)
                yield layout, u_hat, with_fitted_divisor(routing, u_hat, self._priors, v)

    def _squash_of(self, s: Array) -> Squash | None:
        # No squash changes a sign, which rules out most candidates at once.
        if self.v is not None and (s.shape != self.v.shape or np.mean(s * self.v < 0) > 0.01):
            return None
        for squash in _SQUASHES:
            v = formulas.squash(s, *squash)
            if self.v is not None:
                if close(v, self.v):
                    return squash
            elif self._scores is not None and same_scores(formulas.lengths(v), self._scores):
                return squash
        return None

    def _is_before_the_squash(self, s: Array) -> bool:
        """For a squash that is none of ours: `s` points along the capsules, or the port has it."""
        along = self.v is not None and close(directions(s), directions(self.v))
        return not self._seen_squash and (along or any(close(s, seen) for seen in self._shaped))

    @cached_property
    def _seen_squash(self) -> tuple[Array, Squash] | None:
        """A known squash between one of the port's own tensors and its capsules."""
        found = ((s, self._squash_of(s)) for s in self._shaped)
        trivial = (formulas.UNSQUASHED, "1")
        return next(((s, q) for s, q in found if q and q[0] not in trivial), None)

    def _check_squash_alone(self) -> None:
        if seen := self._seen_squash:
            name_squash("capsules", *seen[1], self._steps_after(seen[0]), self._findings)
        else:
            self._findings.not_checked.append("the class capsules' squash: its input was not found")

    def _step_making(self, value: Array) -> int:
        steps = enumerate(self._steps)
        made = (n for n, step in steps if among(value, (v.array for v in step.results)))
        return next(made, len(self._steps))

    def _steps_after(self, s: Array) -> list[TracedStep]:
        return list(self._steps[self._step_making(s) + 1 :])

    def _name_first_stage(self, u_hat: Array, d: int) -> None:
        """No form gives the port's sum, so see how far one of them goes."""
        known = affordable([r for r in routings(u_hat.shape, d, 0) if not r.averaged], u_hat.size)
        softmaxes = [step for step in self._steps if "softmax" in step.operation.lower()]
        if len(softmaxes) > 1:
            text = (
                f"it takes {len(softmaxes)} softmaxes, as iterated routing does; the code takes one"
            )
            self._findings.differs("routing", text, "coupling", softmaxes)
        stage, topic = "routing.agreement", "agreement"
        expected = (
            f"the sum of a prediction's products with all for its class, over √{u_hat.shape[3]}"
        )
        scaled = None
        for routing in known:
            scores = routing.scores(u_hat)
            if routing.coupling not in CONSTANT and among(scores, self._data):
                coupled = routing.coupling in SOFTMAXES
                if coupled and among(routing.couple(scores, self._priors), self._data):
                    self._name_departures(routing, u_hat, d)
                    stage, topic = "routing.sum", "sum"
                    expected = "the sum of the predictions, weighted by coupling plus log prior"
                    break
                stage, expected, topic = "routing.coupling", COUPLING, "coupling"
                # Unscaled scores are on the way to scaled ones, so they prove nothing.
                if routing.divisor != 1 and routing.coupling == COUPLING:
                    scaled = scaled or routing
        else:
            if scaled:
                self._name_departures(scaled, u_hat, d)
        seen = self._seen_squash
        steps = self._steps[1 : len(self._steps) - (len(self._steps_after(seen[0])) if seen else 0)]
        self._findings.unexplained(stage, expected, topic, steps)
        if stage != "routing.sum":
            self._findings.not_checked.append(f"the routing between {stage} and the squash")

    def _name_departures(self, routing: RoutingForm, u_hat: Array, d: int) -> None:
        e, scores = u_hat.shape[3], routing.scores(u_hat)
        made = {
            "agreement": scores,
            "coupling": routing.couple(scores, self._priors),
            "sum": routing.sums(u_hat, self._priors),
        }

        def differs(stage: str, text: str, topic: str, setting: Setting | None = None) -> None:
            steps = self._steps[self._step_making(made[stage]) :][:1]
            self._findings.differs(f"routing.{stage}", text, topic, steps, setting=setting)

        if routing.agreement != AGREEMENT:
            text = f"a prediction's agreement is {routing.agreement}; the code sums {AGREEMENT}"
            differs("agreement", text, "agreement")
        if routing.divisor != math.sqrt(e):
            by_input = routing.divisor == math.sqrt(d)
            done = f"divided by {f'√{d}' if by_input else number(routing.divisor)}"
            text = f"the agreement is {'not scaled' if routing.divisor == 1 else done}"
            setting = ("model.routing_scale", "input") if by_input else None
            paper = ", as in the paper" if by_input else ""
            differs("agreement", f"{text}{paper}; the code divides by √{e}", "scale", setting)
        if routing.coupling != COUPLING:
            uniform = ("model.coupling", "uniform") if routing.coupling == CONSTANT[0] else None
            text = f"the coupling is {routing.coupling}; the code has {COUPLING}"
            differs("coupling", text, "coupling", uniform)
        if routing.coupling in CONSTANT:
            self._findings.not_checked.append("the agreement and its scale, which have no effect")
        if routing.priors != AFTER:
            text = f"the log priors are added {routing.priors}; the code adds them {AFTER}"
            differs("sum", text, "priors")
        if routing.prior_layout and 1 in routing.prior_layout.sizes:
            text = "a class has one log prior; the code has one for each lower capsule too"
            differs("sum", text, "routing.log_priors")
        if routing.averaged:
            differs("sum", "the weighted predictions are averaged; the code sums them", "sum")

    def _check_scores(self) -> None:
        if self._scores is None:
            self._findings.not_checked.append("the class scores: the model returns only capsules")
        elif self.scoring is None:
            flow, outputs = self._call.flow, self._call.outputs
            last = flow.made_at(flow.outputs[outputs.scores or 0]) + 1
            steps = flow.steps[self._call.entry("routing.weights") + len(self._steps) : last]
            self._findings.unexplained("lengths", LENGTHS, "lengths", steps)
        elif self.scoring != LENGTHS:
            text = f"the class scores are {self.scoring}; the code's are {LENGTHS}"
            self._findings.differs("lengths", text, "lengths", self._steps[-1:])
