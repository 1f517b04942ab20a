"""The notebooks as a book. `pytest --nbval notebooks/` compares their outputs; here is the rest."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from kernel_sockets import own_sockets
from nbclient import NotebookClient
from nbval.plugin import get_sanitize_patterns

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
RULES = ROOT / "tests" / "nbval.cfg"

#: What goes into a first cell, as paths within the real data.
CORPORA = {
    "an4": {"CORPUS": "corpora/an4/train"},
    "a little an4": {"CORPUS": "corpora/an4/test"},
    "librispeech": {"CORPUS": "corpora/LibriSpeech/train-clean-100"},
    "inputs only": {"CORPUS": "lengths/librispeech_train_clean_100.tsv"},
    "two corpora": {"LARGE": "corpora/an4/train", "SMALL": "corpora/LibriSpeech/train-clean-100"},
    "multi30k": {"CORPUS": "corpora/multi30k/train.en", "TARGET": "corpora/multi30k/train.de"},
}
#: The real corpora that each notebook runs on.
RUNS_ON = {
    "01_tour": ["a little an4", "librispeech"],
    "02_your_corpus": ["an4", "librispeech", "multi30k", "inputs only"],
    "03_lengths": ["an4", "librispeech", "multi30k", "inputs only"],
    "04_padding": ["an4", "librispeech", "multi30k"],
    "05_lfr": ["an4", "librispeech"],
    "06_planner": ["an4", "librispeech", "multi30k"],
    "07_token_budgets": ["multi30k"],
    "08_training": ["a little an4"],
    "09_recovery": ["a little an4"],
    "11_memory": ["an4"],
    "12_toolkits": ["an4", "librispeech"],
    "13_does_it_matter": ["a little an4"],
    "14_fine_tuning": ["a little an4"],
    "15_mixtures": ["two corpora"],
}
#: nbval trains these in full, on the demo. A shorter run shows that they take another corpus.
SHORTENED = {
    "13_does_it_matter": {"EPOCHS, SEEDS = 6, (0, 1)": "EPOCHS, SEEDS = 2, (0,)"},
    "14_fine_tuning": {"max_steps=12": "max_steps=1", "slice(8))": "slice(2))"},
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
    assert numbers and len(set(numbers)) == len(numbers)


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
def test_has_a_title_and_asserts_its_claims(path):
    book = read(path.stem)
    assert book.cells[0].cell_type == "markdown" and book.cells[0].source.startswith("# ")
    assert any(re.search(r"^\s*assert ", cell.source, re.M) for cell in cells_of(book))


@every_notebook
def test_widgets_leave_a_picture_for_static_pages(path):
    for output in outputs_of(read(path.stem)):
        forms = set(output.get("data", ()))
        if "application/vnd.jupyter.widget-view+json" in forms:
            assert forms & {"image/png", "text/html"}, output.data["text/plain"]


@every_notebook
def test_links_to_other_notebooks_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in cells_of(read(path.stem), "markdown"))
    assert set(re.findall(r"\]\((\w+\.ipynb)", prose)) <= {other.name for other in NOTEBOOKS}


@pytest.mark.parametrize(
    ("name", "corpus"),
    [
        pytest.param(name, corpus, marks=[pytest.mark.hub] if name == "14_fine_tuning" else [])
        for name, corpora in RUNS_ON.items()
        for corpus in corpora
    ],
)
def test_runs_on_a_real_corpus_by_changing_its_first_cell(name, corpus, shared, tmp_path):
    book = read(name)
    first = cells_of(book)[0]
    for variable, place in CORPORA[corpus].items():
        line = f"{variable} = {(shared / place).as_posix()!r}"
        first.source, found = re.subn(rf"^{variable} = .*$", line, first.source, flags=re.M)
        assert found == 1, f"the first cell does not set {variable}"
    for full, short in SHORTENED.get(name, {}).items():
        (cell,) = (cell for cell in cells_of(book) if full in cell.source)
        cell.source = cell.source.replace(full, short)
    committed = json.dumps(outputs_of(book))

    place = {"metadata": {"path": tmp_path}}
    NotebookClient(book, timeout=900, resources=place, config=own_sockets()).execute()

    assert json.dumps(outputs_of(book)) != committed
    assert "Warning" not in "".join(output.get("text", "") for output in outputs_of(book))
    assert {made.name for made in tmp_path.iterdir()} <= {"runs"}


def test_nbval_fails_when_a_result_is_broken(tmp_path):
    book = read("03_lengths")
    cell = next(c for c in cells_of(book) if c.outputs and "%" in c.outputs[0].get("text", ""))
    # One digit of one share, as a small change in the library would move it.
    text = cell.outputs[0].text
    cell.outputs[0].text = re.sub(r"\d(?=%)", lambda digit: str(9 - int(digit[0])), text, count=1)
    nbformat.write(book, tmp_path / "broken.ipynb")

    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-pkernel_sockets",
            "--nbval",
            f"--nbval-sanitize-with={RULES}",
        ],
        cwd=tmp_path,
        env=os.environ | {"TQDM_DISABLE": "1", "PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
    )

    assert f"1 failed, {len(cells_of(book)) - 1} passed" in done.stdout
    assert f"broken.ipynb::Cell {cells_of(book).index(cell)}" in done.stdout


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
