"""Times `audit logs` on a thousand runs of a thousand epochs: python -m tests.logs.measure"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.logs.test_reading import european, json_lines, lightning, write_events
from tests.logs.written import BOTH, HEADING, as_csv, rows, write

RUNS = EPOCHS = 1_000


def write_logs():
    runs = [rows(seed, EPOCHS) for seed in range(RUNS)]
    for seed, own in enumerate(runs):
        write(f"csv/{seed}.csv", as_csv(own))
        write(f"decimal-commas/{seed}.csv", european(as_csv(own)))
        write(f"lightning/{seed}/metrics.csv", lightning(own))
        write(f"json/{seed}.jsonl", json_lines(own))
        write_events(f"events/{seed}/events.out.tfevents.1", own)
    table = as_csv(
        ((seed, *row) for seed, own in enumerate(runs) for row in own), ("seed", *HEADING)
    )
    write("table.csv", table)
    write("table-decimal-commas.csv", european(table))


if __name__ == "__main__":
    if sys.argv[1:]:
        os.chdir(sys.argv[1])
        sys.exit(write_logs())
    with tempfile.TemporaryDirectory() as folder:
        # In another process, since a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, "-m", __spec__.name, folder], check=True)
        for logs in (
            *([path.name] for path in sorted(Path(folder).iterdir())),
            ["csv", "--out", "page"],
        ):
            started = time.perf_counter()
            command = [sys.executable, "-m", "audit", "logs", *logs, *BOTH]
            child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - started
            print(
                f"{' '.join(logs):28} {seconds:5.1f} s {used.ru_maxrss / 1024:5.0f} MB",
                status or "",
            )
