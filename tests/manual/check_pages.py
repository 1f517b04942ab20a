"""The built manual fits a laptop's screen, and its API page says what the docstrings say.

These read what `make docs` built, so `make check-docs` runs them and `make test` does not.
"""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from views.lab import find_browser

SITE = Path(__file__).parents[2] / "docs/_build/html"
MISFITS = Path(__file__).with_name("misfits.js").read_text("utf-8")


@pytest.fixture(scope="module")
def page():
    assert (SITE / "index.html").exists(), "build the manual first, with make docs"
    if not find_browser():
        pytest.skip("needs Chromium on PATH, or named by WORKBENCH_BROWSER")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_browser())
        page = browser.new_page(viewport={"width": 1366, "height": 768}, offline=True)
        page.set_default_timeout(180_000)  # in CI, the other tests have the cores first
        yield page
        browser.close()


def test_nothing_scrolls_sideways_and_no_cell_breaks_its_code_or_figure(page):
    found = []
    for path in sorted(SITE.rglob("*.html")):
        if not path.relative_to(SITE).parts[0].startswith(("_", "genindex", "search")):
            page.goto(path.as_uri())
            found += [f"{path.relative_to(SITE)}: {misfit}" for misfit in page.evaluate(MISFITS)]
    if found:
        pytest.fail("\n".join(found), pytrace=False)


@pytest.mark.parametrize(
    ("html", "misfit"),
    [
        (f"<pre style='overflow: auto'>{'x' * 300}</pre>", "too wide"),
        (f"<table><tr><td>{'x' * 300}</table>", "too wide"),
        ("<table width=1><tr><td><code>f(a, b)</code></table>", "broken"),
        ("<table width=1><tr><td>15.2 ± 1.1</table>", "broken"),
        ("<table width=1><tr><td>294 s</table>", "broken"),
    ],
)
def test_each_kind_of_misfit_is_found(page, html, misfit):
    page.set_content(f"<article style='width: 700px'>{html}</article>")
    (found,) = page.evaluate(MISFITS)
    assert misfit in found


def words(text):
    return re.findall(r"[^\W_]+", text.casefold())


def test_each_api_entry_has_the_words_of_its_docstring_in_their_order(page):
    page.goto((SITE / "api.html").as_uri())
    entries = page.eval_on_selector_all(
        "dl.py:not(.attribute) > dt[id]",  # attributes have no docstrings
        """terms => terms.map(term => [term.id, [...term.nextElementSibling.children]
            .filter(part => !part.matches("dl.py")).map(part => part.innerText).join(" ")])""",
    )
    assert len(entries) > 100
    garbled = {}
    for name, shown in entries:
        written = inspect.getdoc(pkgutil.resolve_name(name)) or ""
        if words(shown) != words(written.replace("Args:", "Parameters:")):
            garbled[name] = shown
    assert garbled == {}


def test_the_api_page_shows_none_of_pythons_own_filler(page):
    page.goto((SITE / "api.html").as_uri())
    filler = r"Alias for field.*|<(?:built-in|function|class|factory)\b.*?>| at 0x\w+|:[a-z]+:`"
    assert re.findall(filler, page.inner_text("article")) == []
