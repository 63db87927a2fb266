"""An option that writes one format takes no name that promises another."""

from pathlib import Path

from audit.errors import InputError

_FORMATS = {
    *(".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".pkl", ".onnx", ".h5", ".hdf5", ".keras"),
    *(".tflite", ".npy", ".npz", ".mat", ".csv", ".tsv", ".txt", ".json", ".zip"),
}


def check_suffix(flag: str, path: Path | None, suffix: str) -> None:
    """A name without a suffix promises nothing, and passes."""
    if path and path.suffix.lower() not in ("", suffix):
        # The end of `model-v1.2` is part of the name.
        stem = path.with_suffix("") if path.suffix.lower() in _FORMATS else path
        raise InputError(
            f"{flag} writes only {suffix} files, not {path.suffix}; name it {stem}{suffix}"
        )
