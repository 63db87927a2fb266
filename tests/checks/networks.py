"""Narrow versions of the shipped networks, which have every stage and cost little."""

from dataclasses import replace

from audit.checks.crosscheck.cases import select_cases


def narrowed(description, maps=(4, 6, 8, 32), width=24):
    if description.kind == "capsnet":
        return replace(description, stem_maps=4, primary_types=2, decoder_widths=(width,))
    stem = {f"conv{n + 1}": replace(conv, maps=maps[n]) for n, conv in enumerate(description.stem)}
    return replace(description, **stem, decoder_widths=(width,))


def small_case(name):
    (case,) = select_cases(names=[name])
    return replace(case, variant="small", description=narrowed(case.description))
