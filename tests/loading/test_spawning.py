"""Workers that are not forked, and so must be sent all that they need."""

import multiprocessing
import pickle
import sys
import threading
import tracemalloc
import types

import numpy as np
import pyarrow as pa
import pytest
import torch

import workbench as wb
from workbench.loading.spawning import _Parcel

NOTEBOOK = """
import functools
import numpy as np
import workbench as wb

class Unlucky(Exception):
    pass

class Ramps(wb.Source):
    kind = "features"
    scratch = np.zeros((5, 2), np.float32)
    unlucky = None

    def __len__(self):
        return 4

    def read(self, rows):
        if self.unlucky in rows:
            raise Unlucky("no such row")
        self.scratch[:] = 1
        return [self.scratch * row for row in rows]

gain = 0

@functools.cache
def cached(x):
    return x

def start(worker):
    global gain
    gain = 3

source = Ramps()
corpus = wb.Corpus.from_source(source, texts="abcd")
loader = wb.Loader(
    corpus,
    wb.FixedSize(1),
    normalize=lambda x: cached(gain) * x,
    worker_init_fn=start,
    num_workers=1,
)
"""


@pytest.fixture(autouse=True)
def as_from_python_3_14():
    before = multiprocessing.get_start_method(allow_none=True)
    method = "forkserver" if sys.platform == "linux" else "spawn"
    multiprocessing.set_start_method(method, force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def test_a_worker_gets_what_a_notebook_defines_and_runs_no_script_again(put, monkeypatch):
    main = types.ModuleType("__main__")
    main.__file__ = str(put("script.py", "raise SystemExit('run again')"))
    monkeypatch.setitem(sys.modules, "__main__", main)
    exec(NOTEBOOK, vars(main))
    *lucky, main.source.unlucky = np.concatenate([*main.loader.plan]).tolist()
    others = set(multiprocessing.active_children())
    batches = iter(main.loader)
    assert [next(batches).inputs.mean() for _ in lucky] == [3 * row for row in lucky]
    (worker,) = set(multiprocessing.active_children()) - others
    assert isinstance(worker, multiprocessing.context.SpawnProcess)
    with pytest.raises(main.Unlucky, match="no such row"):
        next(batches)
    main.loader.close()


def test_what_cannot_be_sent_is_refused_by_name(speech):
    lock = threading.Lock()
    loader = wb.Loader(wb.read(speech), wb.FixedSize(4), num_workers=1, normalize=lambda _: lock)
    with pytest.raises(wb.WorkbenchError, match=r"to the loader's workers: cannot pickle.*lock"):
        next(iter(loader))


def test_no_corpus_array_or_tensor_is_copied_wherever_it_is_held(put):
    lines = "".join(f"sentence number {row % 100} of the text\n" for row in range(50_000))
    text = wb.read(put("text.txt", lines), format="text")
    text = text.with_tokenizer(text.tokenizer)
    mixture = wb.mix({"one": text, "other": text.select(slice(1, None))})
    held = mixture, np.ones(10**6), torch.ones(10**6)
    parcel = _Parcel({"function": lambda: held})
    sent = pickle.dumps(parcel)
    in_arrow = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        corpus, array, tensor = pickle.loads(sent)["function"]()
        read = corpus.features(-1), corpus.id_texts[-1], array.sum(), tensor.sum()
        copied = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - in_arrow
    finally:
        tracemalloc.stop()
    assert read[0].tolist() == mixture.features(-1).tolist()
    assert read[1:] == (mixture.ids[-1], 10**6, 10**6)
    assert copied < mixture.table.nbytes / 30
