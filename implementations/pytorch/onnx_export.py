"""A model's class scores as an ONNX graph."""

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


def to_onnx(model: CapsuleModel, pixel_scale: int) -> bytes:
    side, channels = model.description.image_side, model.description.image_channels
    # The tracer would take a batch of one for a constant.
    example = (torch.zeros(3, channels, side, side),)
    scorer, sizes = Scorer(model, pixel_scale).eval(), ({0: torch.export.Dim("batch")},)
    # Not left to `torch.onnx`, which settles for a fixed batch size.
    try:
        program = torch.export.export(scorer, example, dynamic_shapes=sizes)
    except Exception:
        # Only the strict tracer follows `len(x)`, but it knows less of Python.
        program = torch.export.export(scorer, example, dynamic_shapes=sizes, strict=True)
    exported = torch.onnx.export(
        program,
        input_names=["images"],
        output_names=["scores"],
        opset_version=ONNX_OPSET,
        custom_translation_table={torch.ops.aten.squeeze.default: _squeeze},
        verbose=False,
    )
    assert exported is not None
    content: bytes = exported.model_proto.SerializeToString()
    return content
