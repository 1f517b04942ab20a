"""Which edits of a user's model a resume notices."""

import importlib
import json
import linecache
import sys
from pathlib import Path

import pytest
import toys
from toys import SMALL

import workbench as wb
from workbench.models.fingerprint import Fingerprint, fingerprint_for_ranks

HELPERS = """
GAIN = 2
def squash(x):
    return x.tanh() * GAIN
def unused(x):
    return x + 1
def late(x):
    return x * 11
"""
MODEL = '''
import dataclasses, functools, numpy, torch
from types import SimpleNamespace
from torch import nn
from torch.nn.functional import relu as act
import edited_helpers

OPTIONS = SimpleNamespace(shift=0.5)
CALLS = 0
CACHE = {}
WEIGHTS, EPS = torch.tensor([1.0, 2.0]), numpy.float32(0.125)
LOSS = nn.CrossEntropyLoss(label_smoothing=0.1)

@dataclasses.dataclass(slots=True)
class Sizes:
    depth: int

SIZES = Sizes(depth=3)

class Flip(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient

flip = Flip.apply

@functools.cache
def width():
    return 4

def spell(row):
    return row.tolist()

class Block(nn.Module):
    def forward(self, x, power=1):
        return act(x) ** power

class Base(nn.Module):
    floor = -9
    def limit(self, x):
        return x.clamp(min=self.floor)

class Mine(Base):
    def __init__(self, input_size, vocab_size):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(input_size, width()), Block())
        self.output = nn.Linear(width(), vocab_size)

    def forward(self, x, lengths):
        """Logits."""
        global CALLS
        CALLS += 1
        CACHE[len(x)] = flip(x), WEIGHTS, EPS, LOSS, SIZES
        from edited_helpers import late
        x = self.layers(edited_helpers.squash(x) + OPTIONS.shift)  # a comment
        return self.limit(self.output(late(x))), lengths

    def plot(self):
        print('x')

    def best(self, batch):
        return self.forward(batch.inputs, batch.input_lengths)[0].argmax(-1)

    def decode(self, batch):
        return [spell(row) for row in self.best(batch)]
'''


def code_digests(model):
    return Fingerprint(model).code


def digests_for_ranks(model):
    return fingerprint_for_ranks(model)["code"]


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """The class, from files in which one text has been put for another."""
    count = iter(range(100))

    def load(old="", new=""):
        assert old in MODEL + HELPERS
        (folder := tmp_path / f"code-{next(count)}").mkdir()
        monkeypatch.syspath_prepend(folder)
        for name, text in (("edited_helpers", HELPERS), ("edited_model", MODEL)):
            (folder / f"{name}.py").write_text(text.replace(old, new) if old else text)
            monkeypatch.delitem(sys.modules, name, raising=False)
        return importlib.import_module("edited_model").Mine

    return load


@pytest.mark.parametrize(
    "edit",
    [
        ("# a comment", "# another\n\n        # and more"),
        ('"""Logits."""', ""),
        ("x, lengths):", "x: 'Tensor',\n            lengths: int) -> tuple:"),
        ("self.limit(self.output(late(x)))", "self.limit(\n(self.output(late(x))))"),
        ("return x + 1", "return x + 2"),
        ("CALLS = 0", "CALLS = 7"),
        ("CACHE = {}", "CACHE = {1: 2}"),
        ("print('x')", "print('y')"),
        ("row.tolist()", "list(row)"),
        ("argmax(-1)", "argmax(2)"),
        ("for row in self.best(batch)]", "for row in self.best(batch)][:99]"),
    ],
)
def test_edits_that_cannot_change_an_update(edited, edit):
    assert code_digests(edited()) == code_digests(edited(*edit))


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (("x.tanh()", "x.sin()"), "squash"),
        (("GAIN = 2", "GAIN = 3"), "GAIN"),
        (("[1.0, 2.0]", "[1.0, 3.0]"), "WEIGHTS"),
        (("0.125", "0.25"), "EPS"),
        (("smoothing=0.1", "smoothing=0.2"), "LOSS"),
        (("depth=3", "depth=4"), "SIZES"),
        (("-gradient", "gradient"), "Flip.backward"),
        (("x * 11", "x * 12"), "late"),
        (("relu as act", "gelu as act"), "act"),
        (("shift=0.5", "shift=0.25"), "OPTIONS"),
        (("return 4", "return 2 + 2"), "width"),
        (("power=1", "power=2"), "Block.forward"),
        (("floor = -9", "floor = -8"), "Base.floor"),
        (("clamp(min=", "clamp(max="), "Base.limit"),
        ((", lengths\n", ", lengths - 1\n"), "Mine.forward"),
    ],
)
def test_edits_that_can(edited, edit, name):
    before, after = code_digests(edited()), code_digests(edited(*edit))
    assert [key for key in before if before[key] != after.get(key)] == [name]


def test_a_function_without_source_and_what_it_closes_over():
    def made(text, scale):
        exec(f"def outer(scale):\n  def build(i, v):{text}\n  return build", scope := {})
        return code_digests(scope["outer"](scale))

    assert made(" return i * scale", 2) == made("\n    # why\n    return i * scale", 2)
    assert made(" return i * scale", 2) != made(" return v * scale", 2)
    assert made(" return i * scale", 2) != made(" return i * scale", 3)


def test_a_file_that_was_edited_since_its_import_is_read_as_the_ranks_will_read_it(edited):
    def in_a_cell(base):
        class Wider(base):
            def forward(self, x, lengths):
                return super().forward(2 * x, lengths)

        return Wider

    wanted = code_digests(in_a_cell(edited("GAIN = 2", "GAIN = 30")))
    assert digests_for_ranks(model := in_a_cell(edited())) != wanted
    Path(sys.modules["edited_helpers"].__file__).write_text(HELPERS.replace("= 2", "= 30"))
    Path(sys.modules["edited_model"].__file__).write_text(f"# two\n# lines\n{MODEL}")
    assert digests_for_ranks(model) == wanted


def test_a_cell_keeps_its_source_in_the_process_that_reads_the_files(edited, monkeypatch):
    cell = "class Wider(Mine):\n  def forward(self, x, n):\n    return super().forward(2 * x, n)\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))

    def run_cell(base):
        exec(compile(cell, "<cell>", "exec"), scope := {"Mine": base, "__name__": "__main__"})
        return scope["Wider"]

    wanted, model = code_digests(run_cell(edited("GAIN = 2", "GAIN = 30"))), run_cell(edited())
    Path(sys.modules["edited_helpers"].__file__).write_text(HELPERS.replace("= 2", "= 30"))
    assert digests_for_ranks(model) == wanted != code_digests(model)


def test_the_code_of_an_object_that_an_instance_was_given_counts():
    class Holding(toys.Frames):
        def forward(self, inputs, lengths):
            return self.output(self.helper(inputs)), lengths

    def attributes(body):
        exec(f"class Helper:\n  def __call__(self, x): {body}", scope := {"__name__": "__main__"})
        model = Holding(6, 5)
        model.helper = scope["Helper"]()
        return Fingerprint(model).attributes

    before, after = attributes("return x"), attributes("return -x")
    assert [name for name in before if before[name] != after[name]] == ["Helper.__call__"]


def test_decode_counts_where_the_loss_calls_it(edited):
    def digests(body):
        head = "def best(self, batch):"
        loss = "def loss(self, batch):\n        return self.decode(batch)\n\n    "
        return code_digests(edited(head, f"{loss}{head}\n        {body}"))

    assert digests("x = 1") != digests("x = 2")


def test_a_resume_with_changed_code_is_refused_until_it_is_allowed(tmp_path, speech, edited):
    def train(steps, model, **keys):
        return toys.train(
            SMALL, tmp_path / "run", {"max_steps": steps} | keys, train=speech, model=model
        )

    train(1, edited())
    train(2, edited("# a comment", ""))
    with pytest.raises(wb.WorkbenchError, match=r'in squash\..*"allow_changed_code": True'):
        train(3, mended := edited("x.tanh()", "x.sin()"))
    with pytest.warns(wb.WorkbenchWarning, match="has changed in squash"):
        assert train(3, mended, allow_changed_code=True).model.updates == 3
    assert not json.loads((tmp_path / "run/config.json").read_text())["allow_changed_code"]
    train(4, mended)
    with pytest.warns(wb.WorkbenchWarning), pytest.raises(wb.WorkbenchError, match="do not fit"):
        train(5, edited("return 4", "return 5"), allow_changed_code=True)
