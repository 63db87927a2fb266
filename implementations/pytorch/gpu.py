"""Whether PyTorch can use the GPU. `torch.cuda.is_available()` only counts the cards."""

import re
import warnings

import torch

from implementations.interface import Device, DeviceError
from implementations.unusable_gpu import UnusableGpuError

_OLDER = "; its CUDA 12.6 build serves older cards and drivers: see docs/gpus.md"
_OLDEST_FOR_CUDA_13 = (7, 5)


def takes_gpu(device: Device) -> bool:
    if device == "cpu":
        return False
    try:
        _check()
    except DeviceError as error:
        if device == "cuda":
            raise
        if isinstance(error, UnusableGpuError):
            warnings.warn(error, stacklevel=2)
        return False
    return True


def _check() -> None:
    release = f"PyTorch {torch.__version__}"
    # Of a driver that is too old, PyTorch only warns.
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not available and heard:
        cause = _first_sentence(heard[0].message)
        raise UnusableGpuError(f"{release}: {cause}{_OLDER if 'too old' in cause else ''}")
    if not available:
        build = "" if torch.backends.cuda.is_built() else " (it was built without CUDA)"  # type: ignore[no-untyped-call]
        raise DeviceError(f"{release} finds no CUDA device{build}")
    oldest = ""
    try:
        oldest = _too_old()
        # This raises if any visible card is too old for cuDNN, or if a foreign cuDNN was loaded.
        torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        # And this if the card is busy or full, or the build has no code for it.
        torch.ones(1, device="cuda").item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        raise UnusableGpuError(f"{release}: {_first_sentence(error)}{oldest}") from error


def _too_old() -> str:
    """To add to an error, if a visible card is."""
    for index in range(torch.cuda.device_count()):
        major, minor = capability = torch.cuda.get_device_capability(index)
        if capability < _OLDEST_FOR_CUDA_13:
            name = torch.cuda.get_device_name(index)
            hint = "" if torch.version.cuda == "12.6" else _OLDER
            return f" ({name} has compute capability {major}.{minor}){hint}"
    return ""


def _first_sentence(message: object) -> str:
    return re.split(r"\.\s|\n", str(message).strip())[0]
