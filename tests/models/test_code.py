"""Which edits of a user's model a resume notices."""

import importlib
import json
import shutil
import sys

import pytest
import toys
from toys import SMALL

import workbench as wb
from workbench.models.code import code_digests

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
import functools
from types import SimpleNamespace
from torch import nn
from torch.nn.functional import relu as act
import edited_helpers

OPTIONS = SimpleNamespace(shift=0.5)
CALLS = 0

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
        from edited_helpers import late
        x = self.layers(edited_helpers.squash(x) + OPTIONS.shift)  # a comment
        return self.limit(self.output(late(x))), lengths

    def best(self, batch):
        return self.forward(batch.inputs, batch.input_lengths)[0].argmax(-1)

    def decode(self, batch):
        return [spell(row) for row in self.best(batch)]
'''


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
    shutil.rmtree(tmp_path / "run/checkpoints")
    assert train(1, edited("GAIN = 2", "GAIN = 9")).model.updates == 1
