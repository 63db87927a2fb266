"""Whether a model is near enough to Efficient-CapsNet for its tensors' roles to mean anything."""

import math
import shlex

from audit.capsnet.port.citations import topic_of
from audit.capsnet.port.findings import PortFindings
from audit.capsnet.port.flow import as_capsules
from audit.capsnet.port.prepared import PreparedPort
from audit.capsnet.port.stem import check_stem

_STAGES = "each stage of the network, its gradients and its initial values"


def check_architecture(subject: PreparedPort, findings: PortFindings) -> bool:
    """Whether it can be compared stage by stage. If not, says only what the trace shows."""
    outline = Outline(subject)
    unmatched = outline.split or not outline.levels
    if unmatched and outline.has_capsules and outline.has_our_kernels:
        # It may be the authors' arithmetic, written in another way.
        why = (
            f"{len(outline.split)} convolutions of one shape lie side by side, as "
            f"{outline.split[0]} does; write them as one"
            if outline.split
            else "the stem does not use the framework's convolution"
        )
        if outline.has_plain_stem():
            check_stem(subject, findings)
            findings.gave_up(f"all that follows the stem, the gradients and initial values: {why}")
        else:
            findings.gave_up(f"{_STAGES}: {why}")
        return False
    if outline.has_capsules and not unmatched and outline.likenesses() >= 2:
        return True
    text = (
        f"it is another architecture, not Efficient-CapsNet: it has {outline}; the code has "
        f"{len(subject.authors.stem) + 1} convolutions in a row, the last depthwise, and routes "
        "its capsules in one pass"
    )
    findings.differs("network", text, "capsules")
    findings.gave_up(_STAGES)
    return False


def check_roles(subject: PreparedPort, findings: PortFindings) -> None:
    roles = subject.roles
    for role, names in roles.ambiguous.items():
        text = (
            f"which of {', '.join(names)} is {role}: the first was assumed; add --role {role}=NAME"
        )
        if topic_of(role) == "decoder":
            findings.not_checked.append(text)
        else:
            findings.gave_up(text)
    for name in roles.extra:
        call = subject.training if name in subject.training.flow.entries else subject.inference
        entered = call.flow.entries[name]
        before = [role for role in roles.tensors if call.has(role) and call.entry(role) <= entered]
        topic = topic_of(max(before, key=call.entry, default="stem"))
        text = "the code has no such trainable tensor"
        for role in (role for role, names in roles.ambiguous.items() if name in names):
            text += f"; if this one is {role}, add `--role {shlex.quote(f'{role}={name}')}`"
        shape = subject.held[name].initial.shape
        findings.differs(f"{name} {shape}", text, topic, [call.flow.entry(name)])
    if subject.unused:
        findings.not_checked.append(
            f"tensors that the model did not use: {', '.join(subject.unused)}"
        )


class Outline:
    """Of the classifier, without any decoder."""

    def __init__(self, subject: PreparedPort) -> None:
        self._subject, call = subject, subject.inference
        output, last = call.flow.outputs[call.outputs.main], call.classifier_end
        self.levels, self.split = call.roles.convolutions, call.roles.split
        self._convolutions = sum(step.kind == "convolution" for step in call.flow.steps[:last])
        self._softmaxes = sum("softmax" in s.operation.lower() for s in call.flow.steps[:last])
        self._held = [held for name, held in subject.held.items() if name in output.sources]
        sizes = {held.initial.size for held in self._held}
        kernels = (
            p for p in subject.authors.parameters() if p.name.startswith("stem") and p.shape[1:]
        )
        self.has_our_kernels = sum(math.prod(p.shape) in sizes for p in kernels) >= 3
        first = call.entry("primary.kernel") if call.has("primary.kernel") else 0
        shaped = (as_capsules(value, subject.classes) for value in call.flow.data(first, last))
        # Capsules that are made one at a time may never lie in one tensor.
        weights = [subject.held[n].initial for n in call.roles.tensors.get("routing.weights", ())]
        self.has_capsules = (
            any(value is not None for value in shaped)
            or len(weights) >= subject.classes
            or any(matrices.squeeze().ndim > 2 for matrices in weights)
        )

    def has_plain_stem(self) -> bool:
        """Whether only the primary convolution is split, and each piece takes the stem's maps."""
        call = self._subject.inference
        if not (call.roles.blocks and call.roles.name("primary.kernel") in self.split):
            return False
        last = call.convolved(f"stem.conv{call.roles.blocks}.kernel")
        piece = call.convolved("primary.kernel")
        return bool(last and piece and last.result.shape == piece.maps.shape)

    def likenesses(self) -> int:
        """How many of the four marks of the authors' network it has."""
        call = self._subject.inference
        primary = call.convolved("primary.kernel")
        _, maps = next(call.flow.meetings(call.roles.tensors["primary.kernel"]))
        depthwise = (
            primary.kernel.shape[2] == 1 < primary.maps.shape[3]
            if primary
            else call.tensor("primary.kernel").size <= maps[0].size
        )
        return sum(
            (
                self.has_our_kernels,
                call.roles.blocks == len(self._subject.authors.stem),
                depthwise,
                call.has("routing.weights") and self._softmaxes <= 1,
            )
        )

    def __str__(self) -> str:
        count, abreast = self._convolutions, max(map(len, self.levels), default=0)
        facts = [f"{count or 'no'} convolution{'s' * (count != 1)}"]
        if abreast > 1:
            facts[0] += f", of which {abreast} lie side by side"
        if not self.has_capsules:
            facts.append("no class capsules")
        if self._softmaxes > 1:
            facts.append(f"{self._softmaxes} softmaxes")
        trained = sum(held.initial.size for held in self._held if held.trainable)
        return f"{', '.join(facts)} and {trained:,} trainable values"
