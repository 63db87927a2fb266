"""What `make` runs to install the project in .venv: `install.py EXTRA [CPU_INDEX]`.

It has to start on any Python 3, if only to name the right one.
"""

import shutil
import subprocess
import sys
from pathlib import Path

# Those for which every version in constraints.txt has a wheel.
PYTHONS = ("3.14", "3.13", "3.12", "3.11")
WITH_TORCH = ("all", "dev", "torch")

VENV = Path(".venv")
VENV_PYTHON = str(VENV / "bin" / "python")
PIP = (VENV_PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt")

CUDA_NOTICE = """\
On Linux, PyTorch from PyPI comes with about 3 GB of CUDA libraries. Without an NVIDIA GPU,
press Ctrl-C and add TORCH=cpu to the make command, for the CPU build of about 0.2 GB."""


def output_of(python: str, code: str) -> str:
    """Empty if it fails."""
    try:
        return subprocess.check_output([python, "-c", code], stderr=subprocess.DEVNULL).decode()
    except (OSError, subprocess.CalledProcessError):
        return ""


def version_of(python: str) -> str:
    return output_of(python, "import sys; print('%d.%d' % sys.version_info[:2])").strip()


def venv_has(module: str) -> bool:
    found = f"from importlib.util import find_spec; print(find_spec({module!r}).name)"
    return bool(output_of(VENV_PYTHON, found))


def another_python() -> str:
    """How to run make with one that will do: if possible, one that is installed."""
    others = [version for version in PYTHONS if version != version_of(sys.executable)]
    found = next((version for version in others if version_of(f"python{version}")), None)
    return f"{'run' if found else 'install one, and run'} `make PYTHON=python{found or others[0]}`"


def install(extra: str, cpu_index: str) -> None:
    # uv makes environments without it, and so does Debian's Python until python3-venv is there.
    if not venv_has("pip"):
        subprocess.check_call([VENV_PYTHON, "-m", "ensurepip"], stdout=subprocess.DEVNULL)
    if sys.platform == "linux" and extra in WITH_TORCH and not venv_has("torch"):
        if cpu_index:
            subprocess.check_call([*PIP, "--no-deps", "--index-url", cpu_index, "torch"])
        else:
            print(CUDA_NOTICE, file=sys.stderr)
    subprocess.check_call([*PIP, "--editable", f".[{extra}]"])


def main(extra: str, cpu_index: str = "") -> None:
    is_new = version_of(VENV_PYTHON) not in PYTHONS
    version = version_of(sys.executable if is_new else VENV_PYTHON)
    if version not in PYTHONS:
        sys.exit(
            f"make needs Python {PYTHONS[-1]} to {PYTHONS[0]}, not {version}: {another_python()}"
        )
    replacing = " It replaces one with no usable Python." if is_new and VENV.exists() else ""
    print(f"Installing into {VENV}, with Python {version}.{replacing}", file=sys.stderr)
    try:
        if is_new:
            subprocess.check_call([sys.executable, "-m", "venv", "--clear", str(VENV)])
        install(extra, cpu_index)
    except subprocess.CalledProcessError:
        # Left in place, it would tie the next attempt to this Python.
        if is_new:
            shutil.rmtree(VENV, ignore_errors=True)
        first = "" if is_new else f"delete {VENV}, "
        sys.exit(
            f"The install failed, for the reason above. If a package has no wheel for Python "
            f"{version}, {first}{another_python()}"
        )


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
