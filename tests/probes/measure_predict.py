"""How many of the first 200 test digits `audit predict` reads, as they are and pasted.

python -m tests.probes.measure_predict [OPTIONS OF audit predict]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from tests.data.pasted import STYLES, first_digits, write_pasted


def right(styles):
    digits, labels = first_digits(200)
    with tempfile.TemporaryDirectory() as folder:
        paths = write_pasted(Path(folder), digits, styles)
        command = [sys.executable, "-m", "audit", "predict", "--json", *sys.argv[1:], *paths]
        answers = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    return np.array([answer["label"] for answer in answers]) == labels


if __name__ == "__main__":
    print(f"as they are: {right([lambda digit, _: Image.fromarray(digit)]).sum()} of 200")
    pasted = right(STYLES)
    print(f"pasted: {pasted.sum()} of 200")
    for n, style in enumerate(STYLES):
        own = pasted[n :: len(STYLES)]
        print(f"  {style.__name__}: {own.sum()} of {len(own)}")
