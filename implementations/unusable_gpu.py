"""How a backend says that there is a GPU, and that it cannot use it."""

from implementations.interface import DeviceError


class UnusableGpuError(DeviceError, RuntimeWarning):
    """The message is one line. A backend that goes on with the CPU issues it as a warning."""
