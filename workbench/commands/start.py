"""The demo, lab and cache commands."""

import os
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from workbench.errors import WorkbenchError, plural
from workbench.files import bundled
from workbench.storage import cache_folder
from workbench.units import format_bytes


def demo(args: Namespace) -> int:
    import workbench as wb
    from workbench.commands.inspection import comparison_text
    from workbench.commands.models import train_here
    from workbench.preparing.prepare import prepare
    from workbench.runs.folder import RunFolder

    out, corpus, budget, ranks = Path(args.out), wb.demo.speech(), 5000, 4
    strategies = wb.usual_strategies(corpus, budget)
    print(corpus, f"\nAbout {budget:,} padded frames a batch, on {ranks} ranks:", sep="\n")
    print(comparison_text(wb.compare(corpus, strategies, world_size=ranks)))
    plots = wb.plot.save_all(corpus, strategies, out, world_size=ranks)
    print(f"\nPlots in {out}: {', '.join(path.name for path in plots)}\n")

    if code := train_here(lambda: prepare("tiny-ctc", RunFolder(out / "run")), 1):
        return code
    result = wb.evaluate(out / "run", wb.demo.speech("test"), out=out / "hypotheses.tsv")
    for _, reference, hypothesis in result.to_frame().head(3).to_numpy():
        print(f"\n said: {reference}\nheard: {hypothesis}")
    print(f"\nWER on held-out voices: {result.scores['wer']:.2f}%")
    return 0


def lab(args: Namespace) -> int:
    folder, notebooks = Path(args.dir).absolute(), sorted(bundled("notebooks").glob("*.ipynb"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in notebooks:
            if not os.path.lexists(folder / notebook.name):
                shutil.copyfile(notebook, folder / notebook.name)
    except OSError as error:
        raise WorkbenchError(f"cannot copy the notebooks to {folder}: {error.strerror}") from error
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    command.append(f"--LabApp.default_url=/lab/tree/{notebooks[0].name}")
    if args.no_browser:
        command.append("--no-browser")
    if args.port:
        command.append(f"--port={args.port}")
    if os.name != "posix":
        return subprocess.call(command)
    if os.geteuid() == 0:  # as in most containers
        command.append("--allow-root")
    return os.execv(sys.executable, command)


def cache(args: Namespace) -> None:
    print(cache_folder.folder())
    if args.clear:
        print(f"freed {format_bytes(cache_folder.clear())}")
        return
    entries = cache_folder.entries()
    for kind, sizes in entries.groupby("kind")["bytes"]:
        print(f"  {kind}: {plural(len(sizes), 'file')}, {format_bytes(int(sizes.sum()))}")
    if entries.empty:
        print("  empty")
