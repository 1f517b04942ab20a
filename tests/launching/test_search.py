"""The search of `race`: by made-up trials whose best setting is known, and once for real."""

import math
import types

import pandas as pd
import pytest
from toys import SMALL

import workbench as wb
from workbench.config.load import load_config
from workbench.launching.search import Result, Search, resized

CORPUS = wb.Corpus.from_lengths(range(10, 410))
GIVEN = wb.Balanced(4000)


def searched(error=None, best=(2000, 0.04), failing=None, budgets=(), rates=()):
    """The error falls with the time, and most quickly at the best (budget, rate)."""
    trials = []

    def result(entry):
        strategy = entry.strategy or GIVEN
        rate = entry.keys.get("schedule", {}).get("lr_max", 0.02)
        steps, pace = entry.keys.get("max_steps", 800), strategy.budget / 40_000
        trials.append(types.SimpleNamespace(rate=rate, seconds=steps * pace, name=entry.name))
        if rate == failing:
            return None
        off = abs(math.log2(strategy.budget / best[0])) + abs(math.log2(rate / best[1]))
        metrics = pd.DataFrame({"step": range(1, steps + 1), "loss": off})
        metrics["seconds"] = metrics["step"] * pace
        curve = metrics.tail(1).assign(error=min(100, 1000 * (1 + off) / (steps * pace)))
        curve.attrs["error"] = "WER (%)"
        return Result(curve, metrics, wb.plan(CORPUS, strategy), 1)

    config = load_config(SMALL, {"max_steps": 800})
    search = Search(lambda entries, _: [*map(result, entries)], [0], config)
    return search.run({"": None}, budgets, rates, error), trials


def test_it_finds_the_best_setting_and_stops_once_the_config_s_error_is_reached():
    best, trials = searched()
    assert (best.strategy.budget, best.rate, best.seconds) == (2000, 0.04, pytest.approx(40))
    rounds = [round(one.seconds) for one in trials if "rate" in one.name]
    assert rounds == [10] * 9 + [20] * 4 + [40] * 2


def test_the_config_s_own_setting_wins_where_nothing_is_sooner():
    best, _ = searched(best=(4000, 0.02), rates=[0.01, 0.04])
    assert best.options == {"strategy": GIVEN, "set": {}}


def test_a_given_error_needs_no_whole_run_and_may_be_out_of_reach():
    best, trials = searched(error=60)
    assert best.seconds == pytest.approx(20) == max(one.seconds for one in trials)
    with pytest.warns(wb.WorkbenchWarning, match="no setting reached an error of 1;"):
        assert searched(error=1)[0].error == pytest.approx(12.5)


def test_a_trial_that_fails_only_loses():
    assert searched(failing=0.04)[0].rate == 0.02
    with pytest.raises(wb.WorkbenchError, match="every trial"):
        searched(failing=0.04, rates=[0.04])


@pytest.mark.parametrize(
    ("strategy", "half"),
    [
        (wb.Balanced(4000, max_items=10), wb.Balanced(2000, max_items=5, oversize="alone")),
        (wb.Packed(4000, oversize="skip"), wb.Packed(2000, oversize="skip")),
        (wb.FixedSize(10), wb.FixedSize(5, oversize="alone")),
    ],
)
def test_every_cap_shrinks_with_the_budget(strategy, half):
    assert resized(wb.plan(CORPUS, strategy), 2000, 4000) == half


def test_the_setting_that_a_real_search_returns_trains_to_its_error(speech, held_out, tmp_path):
    data = {"train": wb.read(speech), "valid": held_out}
    own = {"max_steps": 400, "optimizer": "Muon", "set": {"clip": 1}}
    with pytest.warns(wb.WorkbenchWarning, match="augmentation changes lengths") as said:
        found = wb.race(SMALL, budgets=[200], rates=[1e-6, 0.03], error=99, **data, **own)
    assert len({str(one.message) for one in said}) == len(said)  # not again with every trial
    assert found.best.rate == 0.03 and "Soonest" in found._repr_mimebundle_()["text/html"]
    with pytest.warns(wb.WorkbenchWarning, match="augmentation changes lengths"):
        run = wb.launch(SMALL, out=tmp_path, **data, **found.best.options).wait()
    assert run.scores["valid"]["wer"] == found.best.error
