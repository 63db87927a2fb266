"""The structures that the C kernels take, field for field as `c/` declares them."""

from ctypes import Structure, c_float, c_int, c_size_t, c_void_p

import torch
from torch import Tensor


def address(tensor: Tensor) -> c_void_p:
    """The caller keeps the tensor alive. Convolution kernels are channels-last."""
    dense = tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)
    assert dense and tensor.is_cpu and tensor.dtype == torch.float32  # noqa: PT018
    return c_void_p(tensor.data_ptr())


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Parameter(Structure):
    _fields_ = _fields(c_void_p, "values gradient")

    @classmethod
    def of(cls, parameter: Tensor) -> "Parameter":
        assert parameter.grad is not None
        return cls(address(parameter), address(parameter.grad))


class Block(Structure):
    _fields_ = (
        *_fields(c_int, "inputs maps kernel stride side norm_first"),
        *_fields(c_float, "slope epsilon momentum"),
        *_fields(Parameter, "weights bias gamma beta"),
        *_fields(c_void_p, "moving_mean moving_variance mean inverse_deviation kept"),
    )


class Stem(Structure):
    _fields_ = (
        *_fields(c_int, "image_side primary_side"),
        ("blocks", Block * 4),
        *_fields(Parameter, "primary_kernel primary_bias"),
    )


class AdamStep(Structure):
    _fields_ = _fields(c_float, "rate first_share second_share epsilon")


class Trained(Structure):
    _fields_ = _fields(c_void_p, "values first second")


class Update(Structure):
    _fields_ = (("tensor", Trained), ("gradient", c_void_p), ("size", c_size_t))


class Dense(Structure):
    _fields_ = (*_fields(c_int, "inputs outputs"), *_fields(Trained, "weights bias"))
