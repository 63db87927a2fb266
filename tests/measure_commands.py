"""Times the commands on small and large inputs: python -m tests.measure_commands [WORD]

Each stands beside the least that its work takes in plain code. WORD picks those that hold it.
"""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from audit.data.mnist.source import load_digits
from audit.runner.trial.workload import Workload
from audit.store.evidence import Evidence
from audit.store.record import RECORD
from tests.report.made_up import fill, study

EVIDENCE = Path(__file__).parents[1] / "reports" / "evidence"
PICTURES, RECORDS = 10_000, 7_500

REPORTED = "--protocol mnist-discrepancies --arm reported --seed 0"
OWN = "--protocol mnist-ablations --arm code"
SHORT = "--budget standard --trials 1 --steps 200 --no-reuse"
CAPSNET = "--protocol routing-ablation --arm routing-3 --store capsnet"
COLOUR, CLASSES = f"{OWN} --dataset photos --store colour", f"{OWN} --dataset many.npz --store many"

TORCH = "import torch"
DECODE = """from pathlib import Path; from PIL import Image
for path in Path("{}").rglob("*.*"): Image.open(path).resize({}, Image.LANCZOS)"""
PARSE = """import json, pathlib
for path in pathlib.Path("{}/records").glob("*.json"): json.loads(path.read_bytes())"""
CALL = "from audit import api; api."

# By what it needs at the least: plain Python, and the images that it scores or a store's training.
CASES = [
    ("list", "import pydantic", None),
    ("plan --protocol mnist-factorial --budget paper", "import pydantic, scipy.special", None),
    (f"run {OWN} {SHORT} --store small", TORCH, "small"),
    ("verify --store small", TORCH, "small"),
    (f"evaluate {REPORTED}", TORCH, ("small", 10_000)),
    (f"inspect {OWN} --store small", TORCH, ("small", 10_000)),
    (f"equivariance {REPORTED} --examples 1000", TORCH, ("small", 73_000)),
    (f"export {REPORTED} --out a.safetensors", "import safetensors.numpy", None),
    (f"export {REPORTED} --out a.onnx", "import torch.onnx, onnxscript, onnxruntime", None),
    (f"{CALL}load_model('mnist-discrepancies', 'reported')", TORCH, None),
    (f"{CALL}load_predictions('mnist-discrepancies', 'reported')", "import pandas", None),
    ("predict digits/0.png", TORCH, None),
    ("predict digits", f"{TORCH}\n{DECODE.format('digits', (28, 28))}", ("small", PICTURES)),
    (f"plan {COLOUR} {SHORT}", DECODE.format("photos", (128, 96)), None),
    (f"run {COLOUR} {SHORT}", TORCH, "colour"),
    (f"evaluate {COLOUR}", TORCH, ("colour", PICTURES // 5)),
    (f"inspect {COLOUR}", TORCH, ("colour", PICTURES // 5)),
    (
        f"predict photos {COLOUR}",
        f"{TORCH}\n{DECODE.format('photos', (128, 96))}",
        ("colour", PICTURES),
    ),
    (f"run {CLASSES} {SHORT}", TORCH, "many"),
    (f"evaluate {CLASSES}", TORCH, ("many", 10_000)),
    (f"inspect {CLASSES}", TORCH, ("many", 10_000)),
    (f"run {CAPSNET} --trials 1 --steps 100 --no-reuse", TORCH, "capsnet"),
    ("status --store large", PARSE.format("large"), None),
    ("verify --store large --sample 0", PARSE.format("large"), None),
    ("report --store large --out out", PARSE.format("large") + "\nimport matplotlib.pyplot", None),
    (f"{CALL}load_results('large')", PARSE.format("large") + "\nimport pandas", None),
    (
        f"{CALL}load_curves('mnist-discrepancies', stores='large')",
        PARSE.format("large") + "\nimport pandas",
        None,
    ),
]


def make_inputs():
    random, made = np.random.default_rng(0), study()
    shutil.copytree(EVIDENCE, "reports/evidence")
    Path("digits").mkdir()
    for n, digit in enumerate(load_digits(None).test.images[:PICTURES]):
        Image.fromarray(255 - digit).save(f"digits/{n}.png")
        path = Path("photos", "train" if n % 50 >= 10 else "test", str(n % 10), f"{n}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (6, 8, 3), "u1")).resize((256, 192)).save(path)
    x, y = random.integers(0, 256, (30_000, 28, 28), "u1"), np.arange(30_000) % 1000
    np.savez(
        "many.npz", x_train=x[10_000:], y_train=y[10_000:], x_test=x[:10_000], y_test=y[:10_000]
    )
    trainings = len({arm.trial.id for arm in made.arms.values()})
    fill(Path("large"), made, range(math.ceil(RECORDS / trainings)))


def timed(*words):
    """Seconds, and the largest process in GB."""
    started, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *words], stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    # `predict` refuses a few of the digits.
    if os.waitstatus_to_exitcode(status) not in (0, 2 * ("predict" in words)):
        sys.exit(f"failed: {words}")
    return time.perf_counter() - started, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 1e9


def operations(network):
    """Of a store's one trial, or of scoring so many images with its network."""
    store, images = (network, None) if isinstance(network, str) else network
    evidence = Evidence([Path(store)])
    (found,), (manifest, *_) = evidence.all(RECORD), evidence.manifests()
    load = Workload.of(found.value.trial, manifest.study.data)
    return load.work if images is None else images * load.work_per_image


def main(word=""):
    rate = "import json; from implementations.pytorch import baselines as b; "
    rate += "b.torch.set_num_threads(1); print(json.dumps(b.matmul_gflops()))"
    one_core = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    gflops = max(
        json.loads(subprocess.check_output([sys.executable, "-c", rate], env=one_core)).values()
    )
    print(f"matrix products on one core: {gflops:.0f} GFLOP/s")
    make_inputs()
    timed("-m", "audit", "run", *OWN.split(), "--trials=1", "--steps=1")  # Builds the kernels.
    shutil.rmtree("runs")
    trained = any(network for command, _, network in CASES if word in command)
    for command, plain, network in CASES:
        if word in command or (trained and command.startswith("run")):
            words = ["-c", command] if CALL in command else ["-m", "audit", *shlex.split(command)]
            seconds, size = timed(*words)
            least = timed("-c", plain)[0] + (operations(network) / gflops / 1e9 if network else 0)
            print(f"{seconds:5.1f} s beside {least:5.1f}, {size:.2f} GB: {command}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
        os.environ["AUDIT_CACHE_DIR"] = f"{folder}/cache"
        os.chdir(folder)
        main(*sys.argv[1:])
