"""The notebooks as a book. `pytest --nbval notebooks/` compares their outputs; here is the rest."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from book.corpora import REAL, WRITTEN, paths_of
from book.plugin import in_kernel
from jupyter_client import KernelManager
from kernel_sockets import own_sockets
from nbformat.v4 import new_code_cell, new_notebook
from nbval.plugin import get_sanitize_patterns

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
RULES = ROOT / "tests" / "nbval.cfg"

EVERY_CORPUS = [*REAL, *WRITTEN, "audio with no transcripts", "cached features"]
LENGTHS = ["AMI's lengths", "dev-clean's lengths", "equal lengths", "an empty item"]
TRAINABLE = ["AN4", "LibriSpeech", "cached features"]
#: The corpora on which each notebook runs to its end. On any other, it stops and says why.
RUNS_ON = {
    "01_tour": TRAINABLE,
    "02_your_corpus": EVERY_CORPUS,
    "03_padding": EVERY_CORPUS,
    "04_lfr": [*TRAINABLE, "four utterances", "stored features"],
    "05_planner": EVERY_CORPUS,
    "06_token_budgets": ["Multi30k's validation set", "three pairs, one long"],
    "07_training": TRAINABLE,
    "08_models": TRAINABLE,
    "09_memory": [
        *TRAINABLE,
        *LENGTHS,
        "four utterances",
        "stored features",
        "one item",
        "a manifest without its audio",
    ],
    "10_toolkits": [
        *TRAINABLE,
        *LENGTHS,
        "a table with no targets",
        "a manifest without its audio",
    ],
    "11_does_it_matter": TRAINABLE,
    "12_fine_tuning": ["AN4", "LibriSpeech"],
    "13_mixtures": EVERY_CORPUS,
    "14_own_loader": TRAINABLE,
}
#: Those that are tried without --every-corpus, which takes several times as long.
USUAL = {
    "01_tour": ["AN4"],
    "02_your_corpus": ["a table with no targets", "Multi30k's validation set", "four utterances"],
    "03_padding": [
        "a table with no targets",
        "AMI's lengths",
        "Multi30k's validation set",
        "four utterances",
    ],
    "04_lfr": ["four utterances", "stored features"],
    "05_planner": [
        "a table with no targets",
        "dev-clean's lengths",
        "Multi30k's validation set",
        "four utterances",
        "one item",
    ],
    "06_token_budgets": ["Multi30k's validation set", "three pairs, one long"],
    "07_training": ["AN4"],
    "08_models": [],
    "09_memory": ["AMI's lengths", "four utterances"],
    "10_toolkits": ["a table with no targets", "AMI's lengths", "dev-clean's lengths"],
    "11_does_it_matter": ["LibriSpeech"],
    "12_fine_tuning": ["AN4"],
    "13_mixtures": ["Multi30k's validation set"],
    "14_own_loader": ["AN4"],
}
#: nbval trains these in full, on the demo. A shorter run shows that they take another corpus.
SHORTENED = {
    "01_tour": {"max_steps=max_steps": "max_steps=2"},
    "07_training": {'"epochs": 4': '"epochs": 1', "slice(80)": "slice(16)", "(16 /": "(8 /"},
    "08_models": {'{"valid_every": 10}': '{"max_steps": 2}'},
    "09_memory": {"shapes=24": "shapes=12"},
    "11_does_it_matter": {"EPOCHS = 6": "EPOCHS = 1", "SEEDS = (0, 1)": "SEEDS = (0,)"},
    "12_fine_tuning": {"max_steps=12": "max_steps=1", "slice(12))": "slice(2))", "[0.5]": "[]"},
    "14_own_loader": {"slice(300)": "slice(40)"},
}

every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)


def cells_of(book, kind="code"):
    return [cell for cell in book.cells if cell.cell_type == kind]


def outputs_of(book):
    return [output for cell in cells_of(book) for output in cell.outputs]


def test_the_notebooks_are_in_one_numbered_order():
    numbers = [re.fullmatch(r"(\d\d)_[a-z_]+", path.stem)[1] for path in NOTEBOOKS]
    assert [int(number) for number in numbers] == list(range(1, len(numbers) + 1))
    assert list(RUNS_ON) == [path.stem for path in NOTEBOOKS] and len(numbers) <= 14


@every_notebook
def test_is_committed_as_run_from_top_to_bottom(path):
    book = read(path.stem)
    nbformat.validate(book)
    counts = [cell.execution_count for cell in cells_of(book)]
    assert counts == list(range(1, len(counts) + 1))
    assert outputs_of(book), "nbval compares nothing in a notebook without outputs"
    assert book.metadata.kernelspec.name == "python3"
    assert "widgets" not in book.metadata
    assert not any("execution" in cell.metadata for cell in book.cells)


@every_notebook
def test_outputs_have_no_errors_or_warnings(path):
    kinds = {output.get("name", output.output_type) for output in outputs_of(read(path.stem))}
    assert not kinds & {"error", "stderr"}


@every_notebook
def test_names_no_path_of_the_machine_that_ran_it(path):
    absolute = r"(?<![\w+/.])/(?:home|Users|root|work|tmp|var|opt|mnt)/[\w.-]*|site-packages"
    assert re.findall(absolute, path.read_text("utf-8")) == []


@every_notebook
def test_has_a_title_and_leaves_its_checks_to_the_tests(path):
    book = read(path.stem)
    assert book.cells[0].cell_type == "markdown" and book.cells[0].source.startswith("# ")
    assert not any(re.search(r"^\s*assert ", cell.source, re.M) for cell in cells_of(book))


@every_notebook
def test_code_and_printed_lines_fit_the_page(path):
    book = read(path.stem)
    texts = [cell.source for cell in cells_of(book)]
    for output in outputs_of(book):
        only_text = set(output.get("data", ())) == {"text/plain"}
        texts.append(output.data["text/plain"] if only_text else output.get("text", ""))
    assert [line for text in texts for line in text.splitlines() if len(line) > 79] == []


@every_notebook
def test_widgets_leave_a_picture_for_static_pages(path):
    for cell in cells_of(read(path.stem)):
        forms = [output.get("data", {}) for output in cell.outputs]
        widgets = sum("application/vnd.jupyter.widget-view+json" in form for form in forms)
        assert widgets == sum("wb-saved" in form.get("text/html", "") for form in forms)


@every_notebook
def test_links_to_other_notebooks_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in cells_of(read(path.stem), "markdown"))
    assert set(re.findall(r"\]\((\w+\.ipynb)", prose)) <= {other.name for other in NOTEBOOKS}


@pytest.fixture(scope="module")
def kernel():
    """One kernel for many notebooks, which saves starting it and importing torch for each."""
    manager = KernelManager(config=own_sockets())
    manager.start_kernel(env=os.environ | {"TQDM_DISABLE": "1"})
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)
    yield client
    client.stop_channels()
    manager.shutdown_kernel()


def run_all(book, kernel, folder):
    """Run the cells in an empty namespace in `folder`, up to the first that fails.

    Returns how many passed, the kernel's reply to the last that ran, and the text on stderr.
    """
    stderr = []

    def keep_stderr(message):
        if message["content"].get("name") == "stderr":
            stderr.append(message["content"]["text"])

    def run(code):
        reply = kernel.execute_interactive(
            code, output_hook=keep_stderr, stop_on_error=False, timeout=900
        )
        return reply["content"]

    assert run(in_kernel(f"start({str(folder)!r})"))["status"] == "ok"
    passed = 0
    for code in [*(cell.source for cell in cells_of(book)), in_kernel("check_controls()")]:
        if (reply := run(code))["status"] != "ok":
            break
        passed += 1
    return passed, reply, "".join(stderr)


def with_corpus(name, paths):
    """The notebook with its first cell changed, as a reader would change it."""
    book = read(name)
    first = cells_of(book)[0]
    corpus, *target = (path.as_posix() for path in paths)
    for variables, value in ("CORPUS|LARGE|SMALL", corpus), ("TARGET", *(target or [None])):
        first.source = re.sub(
            rf"^({variables}) = .*$", rf"\1 = {value!r}", first.source, flags=re.M
        )
    assert corpus in first.source
    for full, short in SHORTENED.get(name, {}).items():
        assert any(full in cell.source for cell in cells_of(book)), full
        for cell in cells_of(book):
            cell.source = cell.source.replace(full, short)
    return book


def pytest_generate_tests(metafunc):
    if metafunc.function is test_runs_to_its_end_on_another_corpus:
        chosen = RUNS_ON if metafunc.config.getoption("--every-corpus") else USUAL
        cases = [
            pytest.param(name, corpus, marks=[pytest.mark.hub] if "fine_tuning" in name else [])
            for name in RUNS_ON
            for corpus in chosen[name]
        ]
        metafunc.parametrize(("name", "corpus"), cases)


def test_runs_to_its_end_on_another_corpus(name, corpus, kernel, request, tmp_path):
    book = with_corpus(name, paths_of(corpus, request, tmp_path))
    (folder := tmp_path / "book").mkdir()

    _, reply, stderr = run_all(book, kernel, folder)

    assert reply["status"] == "ok", "\n".join(reply["traceback"])
    assert set(re.findall(r"\w*(?:Warning|Error)", stderr)) <= {"WorkbenchWarning"}, stderr
    assert {made.name for made in folder.iterdir()} <= {"runs"}


@pytest.mark.parametrize(
    ("name", "corpus"),
    [(name, one) for name, fit in RUNS_ON.items() for one in EVERY_CORPUS if one not in fit],
)
def test_stops_at_once_and_says_what_it_needs(name, corpus, kernel, request, tmp_path):
    book = with_corpus(name, paths_of(corpus, request, tmp_path))

    passed, reply, _ = run_all(book, kernel, tmp_path)

    assert (passed, reply.get("ename")) == (1, "WorkbenchError")
    assert re.search(r"^This notebook needs|give the folder that holds it", reply["evalue"])


def test_mixtures_takes_two_speech_corpora_but_not_speech_and_text(shared, kernel, tmp_path):
    def mixed_with(small):
        book = with_corpus("13_mixtures", [shared / REAL["AN4"][0]])
        cells_of(book)[0].source += f"\nSMALL = {(shared / REAL[small][0]).as_posix()!r}"
        return run_all(book, kernel, tmp_path)

    _, reply, _ = mixed_with("four utterances")
    assert reply["status"] == "ok", "\n".join(reply["traceback"])
    passed, reply, _ = mixed_with("Multi30k's validation set")
    assert passed == 2 and reply["evalue"].startswith("This notebook needs")


def test_nbval_fails_on_a_broken_result_a_false_claim_and_a_moved_control(tmp_path):
    book = read("04_lfr")
    cell = next(c for c in cells_of(book) if c.outputs and "%" in c.outputs[0].get("text", ""))
    # One digit of one share, as a small change in the library would move it.
    text = cell.outputs[0].text
    cell.outputs[0].text = re.sub(r"\d(?=%)", lambda digit: str(9 - int(digit[0])), text, count=1)
    book.cells.append(new_code_cell("attention = 0.5; sliders.controls['n'].value = 2"))
    nbformat.write(book, tmp_path / "04_lfr.ipynb")

    plugins = ["-pkernel_sockets", "-pbook.plugin", "--nbval", f"--nbval-sanitize-with={RULES}"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *plugins],
        cwd=tmp_path,
        env=os.environ | {"TQDM_DISABLE": "1", "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"},
        capture_output=True,
        text=True,
    )

    failed = re.findall(r"^FAILED 04_lfr.ipynb::(\w+(?: \d+)?)", done.stdout, re.M)
    assert failed == [f"Cell {cells_of(book).index(cell)}", "Controls", "Claims"]


def test_the_script_saves_a_notebook_that_runs_and_leaves_one_that_fails(tmp_path, monkeypatch):
    script = runpy.run_path(str(ROOT / "scripts" / "run_notebooks.py"))
    good, bad = tmp_path / "01_good.ipynb", tmp_path / "02_bad.ipynb"
    late = (
        "import asyncio; shown = display(0, display_id=True)\n"
        "timer = asyncio.get_running_loop().call_later(0.2, shown.update, 6 * 7)"
    )
    for path, code in (good, late), (bad, "1 / 0"):
        nbformat.write(new_notebook(cells=[new_code_cell(code)]), path)
    script["NOTEBOOKS"][:], before = [good, bad], bad.read_bytes()
    monkeypatch.setattr(sys, "argv", ["run_notebooks.py", "good", "02_bad.ipynb"])

    assert script["main"]() == 1

    (cell,) = nbformat.read(good, 4).cells
    assert [output.data for output in cell.outputs] == [{"text/plain": "42"}]
    assert bad.read_bytes() == before


def sanitised(text):
    for pattern, replacement in get_sanitize_patterns(RULES.read_text("utf-8")):
        text = re.sub(pattern, replacement, text)
    return text


@pytest.mark.parametrize(
    ("one", "other"),
    [("took 1.5 s", "took 12.0 s"), ("310 ms", "1,020 ms"), ("0.12345678", "0.12345699")],
)
def test_sanitising_hides_timings_and_last_digits(one, other):
    assert sanitised(one) == sanitised(other)


@pytest.mark.parametrize(
    "result",
    ["input padding 2.1%", "repeat 0.13", "1,936 batches", "242 steps", "16 shapes", "0.95 h"],
)
def test_sanitising_keeps_results(result):
    assert sanitised(result) == result
