PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# INSTALLER=uv installs all but torch ten times as fast, but does not read pip's settings.
INSTALL := $(if $(filter uv,$(INSTALLER)),$(BIN)/uv pip install --quiet --system-certs --python .venv,$(PIP))
# Otherwise each process may have to compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup lab demo quick quick-tests test lint docs check-docs peers gpu-check

setup: .venv/installed  ## Only install.

# The torch that is tested goes in first, so that nothing else picks another.
.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0 $(INSTALLER)
	$(INSTALL) --editable '.[test,lint,docs]'
	touch $@

lab: setup  ## Open JupyterLab on the first notebook.
	$(BIN)/workbench lab notebooks

demo: setup  ## Compare, plot and train with no browser.
	$(BIN)/workbench demo

quick: setup  ## Lint and types, beside the tests that start no process.
	$(MAKE) --no-print-directory --jobs=2 --keep-going lint quick-tests

quick-tests: setup
	$(BIN)/python -m pytest --quiet --quick -rfE --numprocesses=2 --dist=worksteal

test: setup  ## The unit tests, then the notebooks.
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --nbval notebooks/ --numprocesses=2 --dist=loadscope

gpu-check: setup  ## The tests that need a GPU, then tables of feeding, attention and the race on it.
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU")'
	$(BIN)/python -m pytest -m gpu -rfEsP
	$(BIN)/python benchmarks/attention.py
	$(BIN)/python benchmarks/gpu.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup  ## The manual, in docs/_build/html.
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_build/html

check-docs: docs  ## The manual, and a check in Chromium that its pages fit a laptop's screen.
	$(BIN)/python -m pytest --quiet tests/manual/check_pages.py

peers: setup  ## Lhotse, ESPnet, SpeechBrain and Voxtral's tokenizer, for the benchmarks and some tests.
	$(INSTALL) --editable '.[peers]'
	$(INSTALL) --no-deps espnet==202511 speechbrain==1.1.2 mistral-common==1.13.1
