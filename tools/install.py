"""What `make` runs to install the project in .venv: `install.py EXTRA [TORCH_INDEX]`.

It has to start on any Python 3, if only to name the right one.
"""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

# Those for which every version in constraints.txt has a wheel.
PYTHONS = ("3.14", "3.13", "3.12", "3.11")
WITH_TORCH = ("all", "dev", "torch")
# The oldest systems for which the pinned PyTorch has a wheel.
MACOS = (14,)
GLIBC = (2, 28)

CONSTRAINTS = Path("constraints.txt")
VENV = Path(".venv")
VENV_PYTHON = str(VENV / "bin" / "python")
PIP = (VENV_PYTHON, "-m", "pip", "install", "--quiet")

CUDA_NOTICE = """\
On Linux, PyTorch from PyPI comes with about 3 GB of CUDA libraries. Without an NVIDIA GPU,
press Ctrl-C and add TORCH=cpu to the make command, for the CPU build of about 0.2 GB."""
MACOS_NOTICE = """\
The pinned PyTorch needs macOS {}, and this is {}. Taking the newest PyTorch that runs here."""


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


def is_before(version: str, oldest: "tuple[int, ...]") -> bool:
    numbers = tuple(int(part) for part in version.split(".") if part.isdigit())
    return bool(numbers) and numbers < oldest


def system_obstacle() -> str:
    """Why no supported PyTorch has a wheel for this system, whatever the Python's version."""
    system, machine = platform.system(), platform.machine()
    if system == "Darwin" and machine != "arm64":
        return (
            "PyTorch has no wheel for Intel Macs. On Apple silicon, this Python is an Intel one: "
            "name an arm64 one in `make PYTHON=...`"
        )
    if system != "Linux":
        return ""
    if machine not in ("x86_64", "aarch64"):
        return f"PyTorch has Linux wheels for x86_64 and aarch64, and this is {machine}"
    library, version = platform.libc_ver()
    if library != "glibc" or is_before(version, GLIBC):
        found = version if library == "glibc" else "another C library"
        return f"PyTorch needs glibc {GLIBC[0]}.{GLIBC[1]} or later, and this system has {found}"
    return ""


def constraints() -> Path:
    macos = platform.mac_ver()[0]
    # Every later macOS calls itself 10.16 to a Python that was built for an early one.
    if macos == "10.16" or not is_before(macos, MACOS):
        return CONSTRAINTS
    print(MACOS_NOTICE.format(MACOS[0], macos), file=sys.stderr)
    pins = CONSTRAINTS.read_text().splitlines(keepends=True)
    loosened = VENV / CONSTRAINTS.name
    loosened.write_text("".join(pin for pin in pins if not pin.startswith("torch==")))
    return loosened


def install(extra: str, torch_index: str) -> None:
    pip = (*PIP, "--constraint", str(constraints()))
    # uv makes environments without it, and so does Debian's Python until python3-venv is there.
    if not venv_has("pip"):
        subprocess.check_call([VENV_PYTHON, "-m", "ensurepip"], stdout=subprocess.DEVNULL)
    if sys.platform == "linux" and extra in WITH_TORCH and not venv_has("torch"):
        if torch_index:
            subprocess.check_call([*pip, "--no-deps", "--index-url", torch_index, "torch"])
        else:
            print(CUDA_NOTICE, file=sys.stderr)
    subprocess.check_call([*pip, "--editable", f".[{extra}]"])


def main(extra: str, torch_index: str = "") -> None:
    if extra in WITH_TORCH and system_obstacle() and not venv_has("torch"):
        sys.exit(f"{system_obstacle()}. Reports need no framework: see docs/installing.md")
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
        install(extra, torch_index)
    except subprocess.CalledProcessError:
        # Left in place, it would tie the next attempt to this Python.
        if is_new:
            shutil.rmtree(VENV, ignore_errors=True)
        first = "" if is_new else f"delete {VENV}, "
        sys.exit(
            f"The install failed, for the reason above. If a package has no wheel, either this "
            f"system is too old for it (see docs/installing.md) or it has none for Python "
            f"{version}. In that case, {first}{another_python()}"
        )


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
