"""Run notebooks from top to bottom, and save their outputs for nbval and the manual.

    python scripts/run_notebooks.py               # all of them
    python scripts/run_notebooks.py 03 training   # those whose names contain these words

A notebook that fails is left as it was.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell
from traitlets.config import Config

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


class Client(NotebookClient):
    """Also applies the updates of a display that arrive after the cell that sent them has ended.

    JupyterLab does, and a run's saved picture would otherwise stay at its first updates.
    """

    def on_notebook_start(self, notebook):
        receive = self.kc.iopub_channel.get_msg

        async def get_msg(timeout=None):
            message = await receive(timeout)
            if message["msg_type"] == "update_display_data":
                self.process_message(message, notebook.cells[-1], len(notebook.cells) - 1)
            return message

        self.kc.iopub_channel.get_msg = get_msg


def run_and_save(path: Path) -> None:
    book = nbformat.read(path, 4)
    metadata = book.metadata.copy()
    book.cells.append(new_code_cell("import asyncio; await asyncio.sleep(2)"))  # for last updates
    with tempfile.TemporaryDirectory() as folder:
        # As under nbval: no GPU, one thread, no progress bars and an empty cache.
        environment = os.environ | {
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "1",
            "TQDM_DISABLE": "1",
            "WORKBENCH_CACHE": str(Path(folder, "cache")),
        }
        sockets = {"transport": "ipc", "ip": str(Path(folder, "kernel"))}
        client = Client(
            book,
            config=Config(KernelManager=sockets if os.name == "posix" else {}),
            timeout=900,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
        )
        client.execute(cwd=folder, env=environment)
    book.cells.pop()
    book.metadata = metadata
    nbformat.write(book, path)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run notebooks, and save their outputs.")
    parser.add_argument("names", nargs="*", help="parts of file names; by default, all notebooks")
    names = [Path(name).stem for name in parser.parse_args().names]
    for name in names:
        if not any(name in path.stem for path in NOTEBOOKS):
            parser.error(f"no notebook has {name!r} in its name")
    failed = False
    for path in NOTEBOOKS:
        if names and not any(name in path.stem for name in names):
            continue
        try:
            run_and_save(path)
            print(f"saved {path.name}", flush=True)
        except CellExecutionError as error:
            failed = True
            print(f"{path.name} failed, and was not saved:\n{error}", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
