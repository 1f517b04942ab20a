"""JupyterLab on loopback, driven in Chromium. The browser tests and the benchmark share this."""

import contextlib
import itertools
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat

#: Without these, Chromium calls home at every start.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


def find_browser():
    names = [os.environ.get("WORKBENCH_BROWSER"), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


class Lab:
    def __init__(self, folder, server, browser):
        self.folder, self._server, self._browser = folder, server, browser
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def notebook(self, *cells, **page_options):
        """A page on which these cells have been set running. Its kernel ends with the block."""
        name = f"notebook-{next(self._numbers)}.ipynb"
        book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        book.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(book, self.folder / name)
        page = self._browser.new_page(**{"viewport": {"width": 1366, "height": 768}} | page_options)
        page.set_default_timeout(90_000)
        url, token = self._server["url"], self._server["token"]
        try:
            page.goto(f"{url}lab/workspaces/{Path(name).stem}/tree/{name}?token={token}")
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
                "?.status === 'idle'"
            )
            page.locator("#jupyterlab-splash").wait_for(state="detached")
            page.evaluate(
                "() => { jupyterapp.shell.collapseLeft();"
                " jupyterapp.commands.execute('notebook:run-all-cells') }"
            )
            yield page
            page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        finally:
            page.close()


@contextlib.contextmanager
def jupyter_lab(folder):
    """A server of its own in `folder`, which reads and writes none of the user's settings."""
    from playwright.sync_api import sync_playwright

    private = folder / "jupyter"
    for plugin, values in _SETTINGS.items():
        path = private / "config/lab/user-settings/@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    homes = {f"JUPYTER_{k.upper()}_DIR": str(private / k) for k in ("config", "data", "runtime")}
    options = [
        "--no-browser",
        "--allow-root",
        "--expose-app-in-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.extension_manager=readonly",
        f"--ServerApp.root_dir={folder}",
    ]
    log = private / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            env=os.environ | homes | {"JUPYTER_TOKEN": secrets.token_hex(16)},
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 90
        while not (info := _address(private / "runtime")) or "is running at" not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
            time.sleep(0.1)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=find_browser(), args=_QUIET)
            yield Lab(folder, info, browser)
            browser.close()
    finally:
        server.terminate()
        server.wait()


def _address(runtime):
    """None until the server has written its file whole."""
    with contextlib.suppress(StopIteration, ValueError):
        return json.loads(next(runtime.glob("jpserver-*.json")).read_text())


def handle(page, label):
    """The handle of the slider with this label."""
    slider = page.locator(".widget-slider", has=page.get_by_text(label, exact=True))
    return slider.locator(".noUi-handle")


def box(page, label):
    """The box to type in, beside the slider with this label."""
    return page.locator(".wb-number", has=page.get_by_text(label, exact=True)).locator("input")
