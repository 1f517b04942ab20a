"""The tuner's code plans what the tuner shows, wherever in the kernel it is pasted."""

import dataclasses
import re
from html import unescape

import pytest
from views.shown import markup, open_tab

import workbench as wb
from workbench.batching.batches import Batches
from workbench.batching.strategy import Strategy
from workbench.preparing.prepare import prepare
from workbench.runs.folder import RunFolder
from workbench.views import snippets


@dataclasses.dataclass(frozen=True, repr=False)
class InOrder(Strategy):
    batch_size: int

    def form(self, items, rng):
        whole, rest = divmod(len(items), self.batch_size)
        sizes = [self.batch_size] * whole + [rest] * bool(rest)
        return Batches.cut(items, range(len(items)), sizes, "batch_size")


CALLS = [
    "wb.tune(mine, wb.Balanced(9000))",
    "wb.tune(mine.select(slice(200)), wb.Packed(9000))",
    "wb.tune(mine, model='an4-ctc')",
    "wb.tune(mine, model={'features': {'lfr': [2, 2]}})",
    "wb.tune(mine, wb.Balanced(cost=measured, memory='5MB'))",
    "wb.tune(mine, wb.Balanced(cost=measured, memory='5MB'), cost=measured.scaled(2))",
    "wb.tune(mine, wb.Balanced(cost=lambda n, T, U: n * T * U, max_cost=2e6))",
    "wb.tune(mine, InOrder(5))",
    "wb.tune(wb.mix({'corpus': mine, 'b': mine.select(slice(40))}, temperature=2))",
]


def batches(plan):
    return [plan.corpus.ids[batch].tolist() for batch in plan.batches], plan.shapes.tolist()


def train_here(tuner):
    shown = markup(open_tab(tuner, "Export")).partition("Train here")[2]
    return unescape(re.search("<pre[^>]*>(.*)</pre>", shown, re.S)[1])


@pytest.mark.parametrize("call", CALLS)
def test_the_code_needs_none_of_the_user_s_variables_and_names_no_corpus(
    speech, cost, monkeypatch, call
):
    monkeypatch.setitem(vars(wb), "launch", lambda config, **options: (config, options))
    tuner = eval(call, {"wb": wb, "mine": speech, "measured": cost, "InOrder": InOrder})
    pastes = [(tuner.code, tuner.plan)]
    moves = {"seed": 3, "m": 4, "n": 3, "shortest": 90, "longest": 700, "batch_size": 7}
    for name in moves.keys() & tuner.controls.keys():
        tuner.controls[name].value = moves[name]
    pastes += [(tuner.code, tuner.plan), pastes[0]]

    names = {"wb": wb}
    for code, shown in pastes:
        exec(code, names)
        assert batches(names["plan"]) == batches(shown)
    exec(train_here(tuner), names)

    (config, options), (model, wanted) = (
        names["run"],
        tuner.launch(None if "model=" in call else "tiny-ctc"),
    )
    assert options.pop("train").digest == wanted.pop("train").digest
    assert (config, options) == (model, wanted)
    assert not any(isinstance(value, wb.Corpus) for value in names.values())


def test_corpora_that_look_alike_are_told_apart_and_found_again_after_a_restart(
    speech, monkeypatch
):
    monkeypatch.setattr(snippets, "_OPENED", {})
    corpora = [speech.with_filterbank(bands) for bands in (40, 60)]
    codes, names = [wb.tune(corpus).code for corpus in corpora], {"wb": wb}
    for code, corpus in zip(codes, corpora, strict=True):
        exec(code, names)
        assert names["plan"].corpus is corpus

    snippets._OPENED.clear()
    wb.tune(speech.select(slice(299)))
    with pytest.raises(wb.WorkbenchError, match=r"run its wb\.tune cell first"):
        exec(codes[1], names)
    wb.tune(corpora[1])
    exec(codes[1], names)
    assert names["plan"].corpus is corpora[1]


def test_a_config_s_shares_do_not_replace_the_tuner_s(speech, monkeypatch, tmp_path):
    def prepared(config, *, train, strategy, set, **_):
        folder = RunFolder(tmp_path)
        return prepare(config, folder, train=train, strategy=strategy, overrides=set)

    monkeypatch.setitem(vars(wb), "launch", prepared)
    mixed = wb.mix({"a": speech, "b": speech.select(slice(20))}, temperature=2)
    tuner = wb.tune(mixed, wb.Balanced(9000))
    job = tuner.launch({"data": {"weights": {"a": 1, "b": 9}}})
    assert batches(job.plan(1))[0] == batches(tuner.plan)[0]


def test_tuners_with_other_cost_functions_have_labels_of_their_own():
    corpus = wb.Corpus.from_lengths(range(10, 90), range(1, 81))
    costs = (lambda n, t, u: n * t, lambda n, t, u: n * t * u)
    codes = [wb.tune(corpus, wb.Balanced(400, cost=cost)).code for cost in costs]
    first, second = (code.split('"')[1].partition("-")[0] for code in codes)
    assert first != second
