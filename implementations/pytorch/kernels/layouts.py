"""A model as the C kernels see it: structures of pointers, field for field as `c/` has them."""

from collections.abc import Callable
from ctypes import POINTER, Structure, c_float, c_int, c_size_t, c_void_p
from typing import Self

import torch
from torch import Tensor

from implementations.pytorch.efficient_capsnet import LEAKY_SLOPE, EfficientCapsNet
from implementations.pytorch.optimiser import KerasAdam

GradientOf = Callable[[Tensor], Tensor]

_DECODER_MASKS = ("true", "predicted", "none")


def address(tensor: Tensor) -> int:
    assert tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)
    assert (tensor.device.type, tensor.dtype) == ("cpu", torch.float32)
    return tensor.data_ptr()


def pointer(tensor: Tensor) -> c_void_p:
    """For an argument, which C reads in the order of the tensor's axes."""
    assert tensor.is_cpu
    assert tensor.is_contiguous()
    return c_void_p(tensor.data_ptr())


def _gradient(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class AdamStep(Structure):
    _fields_ = _fields(c_float, "rate first_share second_share epsilon")


class Parameter(Structure):
    _fields_ = _fields(c_void_p, "values gradient")

    @classmethod
    def of(cls, parameter: Tensor | None, gradient: GradientOf = _gradient) -> Self:
        return cls() if parameter is None else cls(address(parameter), address(gradient(parameter)))


class Block(Structure):
    _fields_ = (
        *_fields(c_int, "inputs maps kernel stride side norm_first"),
        *_fields(c_float, "slope epsilon momentum"),
        *_fields(Parameter, "weights bias gamma beta"),
        *_fields(c_void_p, "moving_mean moving_variance mean inverse_deviation kept"),
    )

    @classmethod
    def of(cls, model: EfficientCapsNet, n: int, gradient: GradientOf) -> Self:
        conv, norm = getattr(model.stem, f"conv{n}"), getattr(model.stem, f"norm{n}")
        return cls(
            *(conv.in_channels, conv.out_channels, conv.kernel_size[0], conv.stride[0]),
            *(model.description.map_sides[n - 1], model.stem.norm_first),
            LEAKY_SLOPE if model.description.activation == "leaky-relu" else 0,
            *(norm.eps, norm.momentum),
            *(Parameter.of(p, gradient) for p in (conv.weight, conv.bias, norm.weight, norm.bias)),
            *map(address, (norm.running_mean, norm.running_var)),
        )


class Stem(Structure):
    _fields_ = (
        *_fields(c_int, "image_side primary_side"),
        ("blocks", Block * 4),
        *_fields(Parameter, "primary_kernel primary_bias"),
    )

    @classmethod
    def of(cls, model: EfficientCapsNet, gradient: GradientOf = _gradient) -> Self:
        return cls(
            *(model.description.image_side, model.description.primary_side),
            tuple(Block.of(model, n, gradient) for n in (1, 2, 3, 4)),
            *(Parameter.of(p, gradient) for p in (model.primary.kernel, model.primary.bias)),
        )


class Routing(Structure):
    _fields_ = (
        *_fields(c_int, "classes lower lower_dimension dimension"),
        *_fields(c_int, "attention stop_gradient sabour_squash"),
        ("agreement_divisor", c_float),
        *_fields(Parameter, "weights log_priors"),
    )

    @classmethod
    def of(cls, model: EfficientCapsNet) -> Self:
        description = model.description
        return cls(
            *model.routing.weights.shape,
            description.coupling == "attention",
            description.stop_gradient,
            description.squash == "sabour",
            description.agreement_divisor,
            *map(Parameter.of, (model.routing.weights, model.routing.log_priors)),
        )


class Trained(Structure):
    _fields_ = _fields(c_void_p, "values first second")


class Update(Structure):
    _fields_ = (("tensor", Trained), ("gradient", c_void_p), ("size", c_size_t))


class Dense(Structure):
    _fields_ = (*_fields(c_int, "inputs outputs"), *_fields(Trained, "weights bias"))


class Upsampling(Structure):
    _fields_ = (*_fields(c_int, "side inputs maps"), ("slope", c_float))


class Network(Structure):
    _fields_ = (
        ("stem", Stem),
        ("routing", Routing),
        *_fields(c_int, "objects decoder_mask decoder_depth update_count"),
        ("reconstruction_weight", c_float),
        ("decoder", POINTER(Dense)),
        ("updates", POINTER(Update)),
    )

    @classmethod
    def of(cls, model: EfficientCapsNet, optimiser: KerasAdam) -> Self:
        """Valid while both live, and their tensors and gradients are changed only in place."""

        def trained(name: str) -> Trained:
            return Trained(*map(address, optimiser.tensors(name)))

        description = model.description
        decoder = [
            Dense(*layer.parameters[0].shape, *(trained(p.name) for p in layer.parameters))
            for layer in description.decoder_layers()
        ]
        updates = [
            Update(trained(p.name), address(_gradient(optimiser.tensors(p.name)[0])), p.size)
            for layer in description.classifier_layers()
            for p in layer.parameters
            if p.trainable
        ]
        return cls(
            *(Stem.of(model), Routing.of(model), description.objects),
            *(_DECODER_MASKS.index(description.decoder_mask), len(decoder), len(updates)),
            description.reconstruction_weight,
            *((Dense * len(decoder))(*decoder), (Update * len(updates))(*updates)),
        )
