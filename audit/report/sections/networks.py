"""The code's networks and the text's, layer by layer."""

from audit.analysis.findings import Findings
from audit.analysis.networks import LayerFacts, arm_network
from audit.report.document import Block, Code, Fold, Heading, Number, Row, Strong, Table, Text
from audit.study.claims import CountClaim

_COLUMNS = (
    "Layer",
    *(
        f"{who}: {what}"
        for who in ("Code", "Text")
        for what in ("output", "parameters", "operations")
    ),
)


def layer_tables(findings: Findings) -> list[Block]:
    claims = (result.claim for result in findings.claims.values())
    folds = [
        Fold(f"{claim.title}, layer by layer", [_table(claim, claim.text_arm)])
        for claim in claims
        if isinstance(claim, CountClaim)
        if claim.headline and claim.kind == "parameters" and claim.text_arm
    ]
    return [Heading("The code's networks and the text's"), *folds]


def _table(claim: CountClaim, text_arm: str) -> Table:
    code, text = (arm_network(claim.protocol, arm) for arm in (claim.arm, text_arm))
    rows = [
        Row([Code(own.name), *_cells(own), *_cells(other)])
        for own, other in zip(code.layers, text.layers, strict=True)
    ]
    totals = [cell for n in (code, text) for cell in ("", f"{n.parameters:,}", f"{n.operations:,}")]
    rows.append(Row([Strong("Total"), *totals], ours=True))
    return Table(_COLUMNS, rows, "From the model descriptions, for one image, without the decoder.")


def _cells(layer: LayerFacts) -> list[Text]:
    shape = Number("×".join(map(str, layer.output_shape)))
    return [shape, f"{layer.parameters:,}", f"{layer.operations:,}"]
