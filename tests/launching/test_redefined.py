"""What a run's handle holds, after the user has run a cell again."""

import sys
import types

import pytest

from workbench.launching.redefined import definitions_in

CELL = """
import dataclasses, functools, torch, workbench as wb

class Block(torch.nn.Module):
    width = 11
    @torch.no_grad()
    def forward(self, x, scale=12):
        return x * scale + 13

class Mine(torch.nn.Module):
    def __init__(self, *sizes):
        super().__init__()
        self.layers = torch.nn.Sequential(Block())
    @staticmethod
    def decode(batch):
        return 14

class Child(Mine):
    pass

@dataclasses.dataclass
class Beeps(wb.Source):
    kind = "features"
    size: int = 2
    def __len__(self):
        return self.size
    def read(self, rows):
        return [[[15.0]] for _ in rows]

class Letters(wb.Tokenizer):
    def encode(self, text):
        return [16 % 2]
    def decode(self, ids):
        return "a"

def factory(width):
    class Inner(torch.nn.Module):
        def forward(self, x):
            return x + width + 17
    return Inner

cost = lambda n, t, u: n * t * 18
"""


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(CELL, vars(main))
    return vars(main)


def outdated(definitions):
    return [one.name for one in definitions if one.is_outdated]


@pytest.mark.parametrize(
    ("argument", "edited", "names"),
    [
        ("Mine", "14", ["Mine"]),
        ("Child", "14", ["Mine"]),
        ("functools.partial(Mine, 1)", "14", ["Mine"]),
        *(("Mine()", number, ["Block"]) for number in ("11", "12", "13")),
        ("wb.Corpus.from_source(Beeps())", "15", ["Beeps"]),
        (
            "wb.Corpus.from_source(Beeps(), texts='ab').with_tokenizer(Letters('ab'))",
            "16",
            ["Letters"],
        ),
        ("factory(3)", "17", ["factory"]),
        ("wb.Balanced(9, cost=cost, max_cost=1)", "18", ["cost"]),
        ("Mine", "13", []),  # it looks Block up when it is built
        ("Mine()", "15", []),
    ],
)
def test_only_an_edit_to_what_is_held_outdates_it(notebook, argument, edited, names):
    definitions = definitions_in(eval(argument, notebook))
    exec(CELL.replace(":\n", ":  # a comment\n\n"), notebook)
    assert outdated(definitions) == []
    exec(CELL.replace(edited, "99"), notebook)
    assert outdated(definitions) == names


def test_a_sweep_that_defines_its_models_in_a_loop_edits_none(notebook):
    held = []
    notebook["note"] = lambda model: held.append(definitions_in(model))
    sweep = "for w in 1, 2:\n    def build(i, v, w=w): return Mine(w)\n    note(build)"
    exec(sweep, notebook)
    assert [outdated(one) for one in held] == [[], []]
    exec(sweep.replace("Mine(w)", "Mine(2 * w)"), notebook)
    assert outdated(held[1]) == ["build"]
