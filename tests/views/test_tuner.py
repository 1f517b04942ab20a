import asyncio
import gc
import io
import subprocess
import sys
import wave
from pathlib import Path
from unittest import mock

import ipywidgets as widgets
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image
from views.shown import charts, click, find, markup, open_tab, text

import workbench as wb
from workbench.views import pictures
from workbench.views.panel import Number
from workbench.views.tuner import epoch

#: A strategy, one of its controls, a new value for it, and what the argument then is.
MOVES = [
    ("Balanced", "budget", 6000, 6000),
    ("Balanced", "target_budget", 350, 350),
    ("Balanced", "max_items", 5, 5),
    ("Balanced", "randomness", 1, 1.0),
    ("Balanced", "target_weight", 1, 1.0),
    ("Balanced", "max_shapes", 3, 3),
    ("FixedSize", "batch_size", 3, 3),
    ("FixedSize", "shuffle_items", False, False),
    ("Adaptive", "batch_size", 5, 5),
    ("Adaptive", "max_length_in", 100, 100),
    ("Adaptive", "max_length_out", 10, 10),
    ("FrameSum", "batch_frames", 1000, 1000),
    ("TokenBudget", "max_tokens", 300, 300),
    ("TokenBudget", "sort", "none", "none"),
]


@pytest.fixture
def tuner(speech):
    return wb.tune(speech, wb.Balanced(4000), world_size=2)


def assert_shows(tuner, plan):
    metrics, said = plan.metrics(), text(tuner)
    assert [b.tolist() for b in tuner.plan.batches] == [b.tolist() for b in plan.batches]
    assert f"input padding {metrics['input_padding']:.1%}" in said
    assert f"target padding {metrics['target_padding']:.1%}" in said
    assert f"repeat {metrics['repeat']:.2f}" in said
    assert f"ranks idle {metrics['idle']:.1%}" in said
    assert f"steps {plan.steps:,}" in said
    assert f"largest batch {metrics['max_padded']:,} {plan.corpus.unit}" in said
    assert f"strategy = wb.{plan.strategy!r}" in said


def test_the_dashboard_has_every_chart(tuner):
    assert list(charts(tuner)) == [
        "Batches as tensors",
        "Padding against repeat",
        "Lengths by update",
        "Padding by batch",
        "Ranks by step",
    ]
    assert list(charts(open_tab(tuner, "Lengths"))) == ["Input lengths", "Target lengths"]


@pytest.mark.parametrize(("kind", "name", "value", "argument"), MOVES)
def test_a_strategys_control_changes_figures_and_picture(
    speech, translation, kind, name, value, argument
):
    corpus = translation if kind == "TokenBudget" else speech
    tuner = wb.tune(corpus)
    tuner.controls["strategy"].value = kind
    before = charts(tuner)["Batches as tensors"]

    tuner.controls[name].value = value

    assert type(tuner.strategy).__name__ == kind and getattr(tuner.strategy, name) == argument
    assert_shows(tuner, wb.plan(corpus, tuner.strategy))
    assert charts(tuner)["Batches as tensors"] != before


def test_pools_follow_their_controls(translation):
    tuner = wb.tune(translation, wb.TokenBudget(200, sort="pool", pool_size=100))
    tuner.controls["pool_size"].value = 300
    tuner.controls["shuffle_items"].value = False
    wanted = wb.TokenBudget(200, sort="pool", pool_size=300, shuffle_items=False)
    assert_shows(tuner, wb.plan(translation, wanted))


def test_buckets_are_typed_in(tuner, speech):
    tuner.controls["strategy"].value = "Bucketed"
    tuner.controls["edges"].value = "[200, 4000]"
    assert "got 2 edges and" in text(tuner)
    tuner.controls["sizes"].value = "20, many"
    assert "sizes must be whole numbers" in text(tuner)
    tuner.controls["sizes"].value = "20 4"
    assert_shows(tuner, wb.plan(speech, wb.Bucketed([200, 4000], [20, 4]), world_size=2))


@pytest.mark.parametrize("name", ["world_size", "seed", "epoch"])
def test_a_shared_control_replans(tuner, speech, name):
    before = charts(tuner)["Ranks by step"]
    tuner.controls[name].value = 5
    assert_shows(tuner, wb.plan(speech, wb.Balanced(4000), **{"world_size": 2, name: 5}))
    assert charts(tuner)["Ranks by step"] != before


def test_lfr_shortens_the_rows_and_keeps_the_plan(tuner, speech):
    plan = tuner.plan
    tuner.controls["m"].value, tuner.controls["n"].value = 4, 3
    rows = [-(-speech.input_lengths[batch] // 3) for batch in plan.batches]
    padding = 1 - sum(r.sum() for r in rows) / sum(len(r) * r.max() for r in rows)
    assert tuner.lfr == (4, 3) and tuner.plan is plan
    assert f"after LFR {padding:.1%}" in text(tuner) and "lfr=(4, 3)" in text(tuner)
    longest = -(-speech.input_lengths.max() // 3)
    assert f"up to {longest:,}" in charts(open_tab(tuner, "Lengths"))["Input lengths"]


def test_controls_that_do_not_apply_are_absent(translation):
    assert not {"m", "n", "memory"} & set(wb.tune(translation).controls)
    bare = wb.tune(wb.Corpus.from_lengths([5, 9, 30]))
    assert not {"target_budget", "target_weight"} & set(bare.controls)
    assert list(charts(open_tab(bare, "Lengths"))) == ["Input lengths"]


def test_arguments_without_a_control_are_kept(speech):
    tuner = wb.tune(speech, wb.Balanced(8000, round_to=(2, 16, 1), randomness=0.33))
    tuner.controls["budget"].value = 9000
    assert tuner.strategy == wb.Balanced(9000, round_to=(2, 16, 1), randomness=0.33)


def test_a_cost_model_adds_time_and_a_memory_cap(speech, cost):
    tuner = wb.tune(speech, wb.Balanced(20_000), cost=cost)
    assert cost.peak_bytes(tuner.plan) > 5e6
    tuner.controls["memory"].value = "5MB"
    assert cost.peak_bytes(tuner.plan) <= 5e6
    assert "epoch time" in text(tuner) and "peak memory 4." in text(tuner)
    assert "cost=given.cost" in tuner.code


def test_changes_are_against_the_pinned_baseline(tuner):
    steps = tuner.plan.steps
    tuner.controls["budget"].value = 12_000
    assert f"steps {tuner.plan.steps} ▼ {steps - tuner.plan.steps}" in text(tuner)
    click(tuner, "Pin as baseline")
    assert "▼" not in text(tuner) and "Baseline: Balanced(12000) on 2 ranks" in text(tuner)


def test_an_impossible_setting_shows_its_reason_and_can_be_left(tuner, speech):
    tuner.controls["budget"].value = 500
    assert speech.ids[speech.input_lengths.argmax()] in text(tuner)
    assert "wb-stale" in open_tab(tuner, "Epoch")._dom_classes
    with pytest.raises(wb.WorkbenchError, match="cannot fit"):
        tuner.launch("tiny-ctc")

    tuner.controls["oversize"].value = "skip"

    assert f"Items dropped: {(speech.input_lengths > 500).sum()}." in text(tuner)
    assert "cannot fit" not in text(tuner)
    assert "wb-stale" not in open_tab(tuner, "Epoch")._dom_classes


def test_a_first_setting_that_is_impossible_still_opens(speech):
    tuner = wb.tune(speech, wb.Balanced(1000))
    assert "cannot fit" in text(tuner) and "Input lengths" in tuner._saved_form()["text/html"]
    assert "Input lengths" in charts(tuner), "they show what would fit"
    tuner.controls["budget"].value = 4000
    assert_shows(tuner, wb.plan(speech, wb.Balanced(4000)))


def test_the_code_makes_the_same_plan(tuner, speech):
    for name, value in {"randomness": 0.15, "seed": 3, "epoch": 2, "max_items": 9}.items():
        tuner.controls[name].value = value
    names = {"wb": wb}
    exec(tuner.code, names)
    assert_shows(tuner, names["plan"])


def test_the_setting_goes_into_launch(tuner, speech, monkeypatch):
    monkeypatch.setitem(vars(wb), "launch", lambda config, **options: (config, options))
    for name, value in {"seed": 3, "m": 4, "n": 3}.items():
        tuner.controls[name].value = value
    setting = {"train": speech, "strategy": tuner.strategy, "nproc": 2, "seed": 3, "lfr": (4, 3)}
    assert tuner.launch("tiny-ctc", max_steps=5) == ("tiny-ctc", setting | {"max_steps": 5})


def test_it_launches_the_model_that_it_was_given(speech, monkeypatch):
    monkeypatch.setitem(vars(wb), "launch", lambda config, **options: config)
    tuner = wb.tune(speech, wb.Balanced(4000), model="tiny-transducer")
    assert (tuner.launch(), tuner.launch("tiny-ctc")) == ("tiny-transducer", "tiny-ctc")
    with pytest.raises(wb.WorkbenchError, match="nothing to train"):
        wb.tune(speech).launch()


@pytest.mark.parametrize("toolkit", ["lhotse", "nemo", "espnet2", "speechbrain", "fairseq"])
def test_the_toolkit_snippet_follows_the_controls(tuner, speech, toolkit):
    tab = open_tab(tuner, "Export")
    find(tab, widgets.ToggleButtons).value = toolkit
    tuner.controls["budget"].value = 7000
    wanted = wb.to_toolkit(wb.Balanced(7000), speech, toolkit, world_size=2).snippet
    assert " ".join(wanted.split()) in text(tab)


def test_the_csv_button_never_overwrites(tuner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("batches-1.csv").write_text("mine")
    click(open_tab(tuner, "Export"), "Save as CSV")
    saved = pd.read_csv("batches-2.csv")
    assert Path("batches-1.csv").read_text() == "mine" and "batches-2.csv" in text(tuner)
    second = saved.query("step == 3 and rank == 1")["id"].tolist()
    assert second == tuner.plan.corpus.ids[tuner.plan.for_rank(1)[3]].tolist()


def test_a_batch_shows_its_items_with_text_spectrogram_and_sound(tuner, speech):
    tab = open_tab(tuner, "Batch")
    b = int(tuner.plan.batches.sizes.argmax())
    find(tab, Number, "batch").value = b
    items = find(tab, widgets.Select)
    assert sorted(i for _, i in items.options) == sorted(tuner.plan[b])

    items.index = 2

    i, (n, t, _) = items.value, tuner.plan.shapes[b]
    assert any(title.startswith(f"Batch {b}: {n} × {t:,},") for title in charts(tab))
    assert speech.ids[i] in text(tab) and speech.texts[i] in text(tab)
    assert Image.open(io.BytesIO(find(tab, widgets.Image).value)).size == speech.features(i).shape
    with wave.open(io.BytesIO(find(tab, widgets.Audio).value)) as sound:
        heard = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32767
    np.testing.assert_allclose(heard, speech.audio(i), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("Most padded", lambda n, t, u, real: n * t - real),
        ("n·T", lambda n, t, u, real: n * t),
        ("n·T²", lambda n, t, u, real: n * t * t),
        ("n·T·U", lambda n, t, u, real: n * t * u),
        ("n", lambda n, t, u, real: n),
    ],
)
def test_a_button_jumps_to_the_worst_batch(tuner, speech, name, size):
    tab = open_tab(tuner, "Batch")
    click(tab, name)
    real = np.array([speech.input_lengths[batch].sum() for batch in tuner.plan.batches])
    assert find(tab, Number, "batch").value == size(*tuner.plan.shapes.T, real).argmax()


def test_the_last_batch_survives_a_plan_with_fewer(tuner):
    tab = open_tab(tuner, "Batch")
    find(tab, Number, "batch").value = len(tuner.plan) - 1
    tuner.controls["budget"].value = 20_000
    assert find(tab, widgets.Select).value in tuner.plan[len(tuner.plan) - 1]


def test_lengths_alone_have_cells_and_no_sound():
    tab = open_tab(wb.tune(wb.Corpus.from_lengths([50, 90, 300])), "Batch")
    assert len(charts(tab)) == 1 and "holds lengths only" in text(tab)
    assert find(tab, widgets.Audio).layout.display == "none"


def test_fifty_changes_leave_one_picture_and_no_figures(tuner):
    def alive():
        gc.collect()
        # Not isinstance, which would wake the lazy proxies of other libraries.
        return sum(issubclass(type(one), Figure | widgets.Widget) for one in gc.get_objects())

    before = alive()
    for change in range(50):
        tuner.controls["seed"].value = 1 + change % 20
    tuner._saved_form()
    assert markup(tuner).count('aria-label="Batches as tensors"') == 1
    assert alive() == before and not pyplot.get_fignums()


def test_a_large_corpus_gets_only_the_last_settings_frontier_once_controls_rest(monkeypatch):
    monkeypatch.setattr(epoch, "later", lambda _, action: not timers.append(action))
    monkeypatch.setattr(epoch.EpochTab, "_in_thread", lambda _, measure: measure())
    monkeypatch.setattr(epoch, "plan", planned := mock.Mock(wraps=wb.plan))
    timers = []
    tuner = wb.tune(wb.demo.lengths("ami", 6000), wb.Balanced(20_000))
    tuner.controls["budget"].value = 30_000
    timers.pop(0)()
    assert not planned.called, "the timer of a setting that is gone does nothing"
    assert "FixedSize" not in charts(tuner)["Padding against repeat"]
    timers.pop(0)()
    tuner.controls["randomness"].value = 0.1
    assert "FixedSize" in charts(tuner)["Padding against repeat"] and not timers


def test_in_a_kernel_a_large_corpus_is_drawn_first_and_its_frontier_follows():
    corpus = wb.demo.lengths("ami", 6000)

    async def kernel():
        tuner, drawn = wb.tune(corpus), asyncio.Event()
        first = charts(tuner)
        open_tab(tuner, "Epoch").observe(lambda _: drawn.set(), "value")
        await asyncio.wait_for(drawn.wait(), 300)
        return first, charts(tuner)

    first, last = asyncio.run(kernel())
    assert "FixedSize" not in first["Padding against repeat"]
    assert last == charts(wb.tune(corpus))


def test_an_error_planted_in_a_redraw_is_raised_and_shown(tuner, monkeypatch):
    monkeypatch.setattr(pictures, "timeline", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tuner.controls["seed"].value = 1
    assert "ZeroDivisionError: division by zero" in text(tuner)


def test_an_error_planted_in_a_button_turns_the_suite_red(tmp_path):
    (tmp_path / "conftest.py").write_text(Path(__file__).with_name("conftest.py").read_text())
    (tmp_path / "test_planted.py").write_text(
        "from workbench.views.panel import button\n"
        "def test_click(): button('Go', lambda: 1 / 0).click()\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and "a callback raised ZeroDivisionError" in done.stdout


def test_its_text_is_constant_and_its_saved_picture_is_not(tuner):
    said, saved = repr(tuner), tuner._saved_form()
    tuner.controls["seed"].value = 1
    assert repr(tuner) == said and tuner._saved_form() != saved


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lfr": 3}, "lfr must be"),
        ({"world_size": 0}, "world_size must be"),
        ({"cost": "fast"}, "cost must be"),
        ({"strategy": 4000}, "4000"),
    ],
)
def test_bad_arguments_are_named(speech, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.tune(speech, **options)
