"""How `audit predict` reads test digits in pictures of many kinds, and what is no one digit.

python -m tests.capsnet.measure_predict [OPTIONS OF audit predict]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.capsnet.handwriting.on_paper import PAPERS, several
from tests.capsnet.handwriting.pasted import STYLES, first_digits, write_pasted

DIGITS, LABELS = first_digits(10_000)
# The preparation was tuned on other digits than these.
FIRST, COUNT = 5_000, 200


def as_it_is(digit, _):
    return Image.fromarray(digit)


def apart(digit, random):
    return several([digit, *random.choice(DIGITS, 5)], random)


def touching(digit, random):
    left, right = (
        np.pad(d, ((0, 0), pad)) for d, pad in ((digit, (0, 11)), (random.choice(DIGITS), (11, 0)))
    )
    return Image.fromarray(np.maximum(left, right))


def measure(name, styles, chosen=slice(FIRST, FIRST + COUNT)):
    with tempfile.TemporaryDirectory() as folder:
        write_pasted(Path(folder), DIGITS[chosen], styles)
        command = [sys.executable, "-m", "audit", "predict", "--json", *sys.argv[1:], folder]
        answers = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    right = int((np.array([answer["label"] for answer in answers]) == LABELS[chosen]).sum())
    errors = [answer["error"] for answer in answers if answer["error"]]
    guarded = sum("that touch" in error or "looks like" in error for error in errors)
    wrong = len(answers) - right - len(errors)
    print(f"{name}: {right} right, {wrong} wrong, {len(errors)} refused ({guarded} by the decoder)")


if __name__ == "__main__":
    measure("all, as they are", [as_it_is], slice(None))
    measure("pasted", STYLES)
    for style in (*PAPERS, apart, touching):
        measure(style.__name__, [style])
