"""A model as the C kernels see it: structures of pointers, field for field as `c/` has them."""

from collections.abc import Callable, Sequence
from ctypes import POINTER, Structure, c_float, c_int, c_size_t, c_void_p
from typing import Self

import torch
from torch import Tensor

from implementations.models.base import CapsuleNetwork
from implementations.pytorch.efficient_capsnet import LEAKY_SLOPE, EfficientCapsNet
from implementations.pytorch.optimiser import BETA1, BETA2, EPSILON, KerasAdam, corrected_rate

Placing = Callable[[Tensor], "Parameter"]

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


def _gradient(parameter: Tensor) -> int:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return address(parameter.grad)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class AdamStep(Structure):
    _fields_ = _fields(c_float, "rate first_share second_share epsilon")

    @classmethod
    def of(cls, learning_rate: float, step: int) -> Self:
        return cls(corrected_rate(learning_rate, step), 1 - BETA1, 1 - BETA2, EPSILON)


class Parameter(Structure):
    _fields_ = _fields(c_void_p, "values gradient")

    @classmethod
    def of(cls, parameter: Tensor) -> Self:
        return cls(address(parameter), _gradient(parameter))


class Block(Structure):
    _fields_ = (
        *_fields(c_int, "inputs maps kernel stride side norm_first"),
        *_fields(c_float, "slope epsilon momentum"),
        *_fields(Parameter, "weights bias gamma beta"),
        *_fields(c_void_p, "moving_mean moving_variance mean inverse_deviation kept"),
    )

    @classmethod
    def of(cls, model: EfficientCapsNet, n: int, place: Placing) -> Self:
        conv, norm = getattr(model.stem, f"conv{n}"), getattr(model.stem, f"norm{n}")
        return cls(
            *(conv.in_channels, conv.out_channels, conv.kernel_size[0], conv.stride[0]),
            *(model.description.map_sides[n - 1], model.stem.norm_first),
            LEAKY_SLOPE if model.description.activation == "leaky-relu" else 0,
            *(norm.eps, norm.momentum),
            *map(place, (conv.weight, conv.bias, norm.weight, norm.bias)),
            *map(address, (norm.running_mean, norm.running_var)),
        )


class Stem(Structure):
    _fields_ = (
        *_fields(c_int, "image_side primary_side"),
        ("blocks", Block * 4),
        *_fields(Parameter, "primary_kernel primary_bias"),
    )

    @classmethod
    def of(cls, model: EfficientCapsNet, place: Placing = Parameter.of) -> Self:
        return cls(
            *(model.description.image_side, model.description.primary_side),
            tuple(Block.of(model, n, place) for n in (1, 2, 3, 4)),
            *map(place, (model.primary.kernel, model.primary.bias)),
        )


class Routing(Structure):
    _fields_ = (
        *_fields(c_int, "classes lower lower_dimension dimension"),
        *_fields(c_int, "attention stop_gradient sabour_squash"),
        ("agreement_divisor", c_float),
        *_fields(Parameter, "weights log_priors"),
    )

    @classmethod
    def of(cls, model: EfficientCapsNet, place: Placing = Parameter.of) -> Self:
        description = model.description
        given = (model.routing.weights, model.routing.log_priors)
        return cls(
            *model.routing.weights.shape,
            description.coupling == "attention",
            description.stop_gradient,
            description.squash == "sabour",
            description.agreement_divisor,
            *(place(parameter) for parameter in given if parameter is not None),
        )


class Trained(Structure):
    _fields_ = _fields(c_void_p, "values first second")

    @classmethod
    def of(cls, optimiser: KerasAdam, name: str) -> Self:
        return cls(*map(address, optimiser.tensors(name)))


class Update(Structure):
    _fields_ = (("tensor", Trained), ("gradient", c_void_p), ("size", c_size_t))


class Dense(Structure):
    _fields_ = (
        *_fields(c_int, "inputs outputs"),
        *_fields(Trained, "weights bias"),
        *_fields(c_void_p, "d_weights d_bias"),
    )

    @classmethod
    def under_adam(cls, description: CapsuleNetwork, optimiser: KerasAdam) -> list[Self]:
        """Valid while the optimiser lives, and its tensors are changed only in place."""
        return [
            cls(
                *each.parameters[0].shape, *(Trained.of(optimiser, p.name) for p in each.parameters)
            )
            for each in description.decoder_layers()
        ]

    @classmethod
    def for_gradients(cls, values: Sequence[Tensor], gradients: Sequence[Tensor]) -> list[Self]:
        """Each layer's weights, and then its bias."""
        return [
            cls(
                *reversed(values[n].shape),
                *(Trained(address(tensor)) for tensor in values[n : n + 2]),
                *map(address, gradients[n : n + 2]),
            )
            for n in range(0, len(values), 2)
        ]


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
    def of_head(cls, description: CapsuleNetwork, decoder: Sequence[Dense]) -> Self:
        return cls(
            routing=Routing(classes=description.classes, dimension=description.class_dimension),
            objects=description.objects,
            decoder_mask=_DECODER_MASKS.index(description.decoder_mask),
            reconstruction_weight=description.reconstruction_weight,
            decoder=(Dense * len(decoder))(*decoder),
            decoder_depth=len(decoder),
        )

    @classmethod
    def of(cls, model: EfficientCapsNet, optimiser: KerasAdam) -> Self:
        """The model's tensors, their gradients and their moments must stay in place."""
        updates = [
            Update(
                Trained.of(optimiser, p.name),
                _gradient(optimiser.tensors(p.name)[0]),
                p.size,
            )
            for layer in model.description.classifier_layers()
            for p in layer.parameters
            if p.trainable
        ]
        network = cls.of_head(model.description, Dense.under_adam(model.description, optimiser))
        network.stem, network.routing = Stem.of(model), Routing.of(model)
        network.updates, network.update_count = (Update * len(updates))(*updates), len(updates)
        return network
