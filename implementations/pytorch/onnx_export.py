"""A model's class scores as an ONNX graph."""

from contextlib import suppress
from typing import Any

import torch
from onnxscript import opset18
from torch import Tensor, nn

from implementations.interface import ONNX_OPSET
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.capsules import lengths


class Scorer(nn.Module):
    def __init__(self, model: CapsuleModel, pixel_scale: int) -> None:
        super().__init__()
        self.model, self.pixel_scale = model, pixel_scale

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(images / self.pixel_scale)
        if self.model.description.returns_logits:
            # A probability is scored as a capsule of one dimension.
            output = output.softmax(dim=1)[..., None]
        return lengths(output)


def _squeeze(x: Any) -> Any:
    """A bare `squeeze()` must spare the batch's axis when there is one image."""
    axes = [axis for axis, size in enumerate(x.shape) if size == 1]
    return opset18.Squeeze(x, axes) if axes else opset18.Identity(x)


def _traced(scorer: Scorer) -> torch.export.ExportedProgram:
    """Not left to `torch.onnx`, which settles for a fixed batch size."""
    side, channels = scorer.model.description.image_side, scorer.model.description.image_channels
    # The tracer would take a batch of one for a constant.
    example, sizes = (torch.zeros(3, channels, side, side),), ({0: torch.export.Dim("batch")},)
    try:
        return torch.export.export(scorer, example, dynamic_shapes=sizes)
    except Exception:
        # Only the strict tracer follows `len(x)`, but its errors do not lead to the user's line.
        with suppress(Exception):
            return torch.export.export(scorer, example, dynamic_shapes=sizes, strict=True)
        raise


def to_onnx(model: CapsuleModel, pixel_scale: int) -> bytes:
    try:
        exported = torch.onnx.export(
            _traced(Scorer(model, pixel_scale).eval()),
            input_names=["images"],
            output_names=["scores"],
            opset_version=ONNX_OPSET,
            custom_translation_table={torch.ops.aten.squeeze.default: _squeeze},
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        # It begins with advice on reporting a bug. Its cause names the operation.
        raise error.__cause__ or error from None
    assert exported is not None
    content: bytes = exported.model_proto.SerializeToString()
    return content
