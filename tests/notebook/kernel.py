"""A real Jupyter kernel, and what a notebook would show of its cells."""

import os
from contextlib import contextmanager

from jupyter_client.manager import start_new_kernel


class Cell:
    def __init__(self):
        self.outputs, self.drawings, self.error = [], [], None

    def take(self, message):
        kind, content = message["msg_type"], message["content"]
        if kind == "stream":
            self.outputs += content["text"].splitlines()
        elif kind in ("display_data", "execute_result"):
            self.outputs.append(content["data"])
        elif kind == "error":
            self.error = f"{content['ename']}: {content['evalue']}"
        if kind in ("display_data", "update_display_data"):
            self.drawings.append(content["data"]["text/plain"])


@contextmanager
def kernel_in(folder):
    """Gives a function that runs a cell, and interrupts it once a drawing holds `until`."""
    # Away from the user's own start-up files and history.
    environment = os.environ | {"IPYTHONDIR": str(folder / "ipython")}
    manager, client = start_new_kernel(cwd=folder, env=environment)

    def run(code, until=None):
        cell = Cell()

        def take(message):
            nonlocal until
            cell.take(message)
            if until and cell.drawings and until in cell.drawings[-1]:
                until = None
                manager.interrupt_kernel()

        client.execute_interactive(code, output_hook=take, timeout=300)
        return cell

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
