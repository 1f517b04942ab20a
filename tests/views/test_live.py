import dataclasses

import pandas as pd
import pytest
from views.shown import charts, click, markup, text

from workbench.views import live


@dataclasses.dataclass
class FakeRun:
    name: str = "tiny"
    state: str = "running"
    progress: float = 0.0
    restarts: int = 0
    waiting: bool = False
    error: str | None = None
    scores: dict = dataclasses.field(default_factory=dict)
    rows: list = dataclasses.field(default_factory=list)
    stops: list = dataclasses.field(default_factory=list)

    def metrics(self):
        return pd.DataFrame(self.rows)

    def on_poll(self, callback):
        self.poll = callback

    def stop(self, wait=True):
        self.stops.append(wait)


@pytest.fixture
def run():
    return FakeRun()


def test_it_follows_a_run_to_its_scores(run):
    view = live.RunView(run)
    assert "Waiting for the first update" in text(view)
    run.rows, run.progress = [{"step": 1, "loss": 4.0}, {"step": 2, "loss": 3.25}], 0.5
    run.poll()
    assert "running, 50%" in text(view) and "updates 2 loss 3.25" in text(view)
    run.rows.append({"step": 4, "loss": 1.0, "valid/wer": 12.5})
    run.state, run.progress, run.scores = "finished", 1.0, {"valid": {"wer": 12.5}}
    run.poll()
    assert "finished, 100%" in text(view) and list(charts(view)) == ["Loss", "WER"]
    assert "valid WER 12.5 %" in text(view)
    assert view.stop.disabled and view.bar.value == 1


def test_stop_does_not_block_the_kernel(run):
    view = live.RunView(run)
    click(view, "Stop")
    assert run.stops == [False] and "stopping" in text(view) and view.stop.disabled


def test_a_blocked_kernel_offers_no_button_that_it_cannot_hear(run):
    run.waiting = True
    view = live.RunView(run)
    assert view.stop.disabled and "interrupt" in text(view)
    run.waiting = False
    run.poll()
    assert not view.stop.disabled and "interrupt" not in text(view)


def test_a_failure_shows_its_traceback_as_text(run):
    run.state, run.restarts, run.error = "failed", 2, 'File "<cell>", line 1\nValueError'
    view = live.RunView(run)
    assert 'File "<cell>", line 1' in text(view) and "<cell>" not in markup(view)
    assert "restarts: 2" in text(view)


def test_its_timer_ends_with_the_run(run, monkeypatch):
    timers = []
    monkeypatch.setattr(live, "later", lambda _, action: timers.append(action))
    view = live.RunView(run)
    timers.pop()()
    run.state = "stopped"
    timers.pop()()
    assert not timers and "stopped" in text(view)


def test_its_text_is_constant_and_its_picture_is_not(run):
    before = live.run_view(run)
    run.rows = [{"step": 1, "loss": 4.0}]
    after = live.run_view(run)
    assert before["text/plain"] == after["text/plain"] and before["image/png"] != after["image/png"]


@pytest.mark.parametrize(("waited", "said"), [(0.8, True), (0.3, False)])
def test_it_says_when_a_run_mostly_waits_for_data(run, waited, said):
    rows = [dict.fromkeys(("step", "seconds", "loss"), k) for k in range(1, 21)]
    run.metrics = lambda: pd.DataFrame(rows).assign(wait_seconds=waited)
    assert ("waits for data 80% of the time. Raise data.workers" in text(live.RunView(run))) == said
