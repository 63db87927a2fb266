"""Narrow versions of the shipped networks, which have every stage and cost little."""

from dataclasses import replace

from audit.checks.crosscheck.cases import select_cases


def narrowed(description):
    if description.kind == "capsnet":
        return replace(description, stem_maps=4, primary_types=2, decoder_widths=(24,))
    maps = {"conv1": 4, "conv2": 6, "conv3": 8, "conv4": 32}
    stem = {name: replace(getattr(description, name), maps=n) for name, n in maps.items()}
    return replace(description, **stem, decoder_widths=(24,))


def small_case(name):
    (case,) = select_cases(names=[name])
    return replace(case, variant="small", description=narrowed(case.description))
