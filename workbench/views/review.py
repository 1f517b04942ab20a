"""The widget in which a user keeps, drops or corrects the items that a model suspects."""

import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import ipywidgets as widgets

from workbench.corpus import decisions
from workbench.corpus.decisions import Action, Decision
from workbench.corpus.recounting import require_correctable
from workbench.errors import WorkbenchError, require_int
from workbench.files import PathLike
from workbench.scoring.suspects import Suspects
from workbench.views import html, media
from workbench.views.chart import Chart
from workbench.views.evaluation import aligned_html, text_line
from workbench.views.panel import Panel, button

_DONE = {"keep": "kept", "drop": "dropped", "correct": "corrected"}


class Review(Panel):
    """What `Suspects.review` returns. Each button has a method, which saves and moves on."""

    def __init__(self, table: Suspects, path: PathLike) -> None:
        if not ({"index", "id", "score"} <= {*table} and hasattr(table, "evidence") and len(table)):
            raise WorkbenchError(
                "a review needs some rows of the table from wb.suspects, with their index, id and "
                "score; select or sort rows, but do not join tables"
            )
        if table.evidence.corpus.ids[table["index"].to_numpy()].tolist() != table["id"].tolist():
            raise WorkbenchError(
                "the table's index no longer gives its items' places in the corpus"
            )
        self._evidence, self._corpus = table.evidence, table.evidence.corpus
        self._items: list[int] = table["index"].tolist()
        self._scores: list[float] = table["score"].tolist()
        self._name, self.path = str(path), Path(path).expanduser().absolute()
        self._decisions: decisions.Decisions = {}
        if self.path.exists():
            self._corpus.changes_by(self.path)  # which refuses decisions on other texts
            self._decisions = decisions.load(self.path)
        self._heading, self._body, self._notice = (widgets.HTML() for _ in range(3))
        self._player = widgets.Audio(format="wav", autoplay=False, loop=False)
        layout = {"width": "auto", "margin": "4px 0"}
        self.text = widgets.Textarea(rows=2, layout=layout, tooltip="Edit it to correct the item.")
        self.text.observe(lambda _: self._enable(), "value")
        actions: dict[str, Callable[[], object]] = {
            "◀ Back": lambda: self.go_to(self.place - 1),
            "Keep": self.keep,
            "Drop": self.drop,
            "Save correction": self.correct,
            "Use the model's text": self._use_heard,
            "Undo": self.undo,
            "Skip ▶": lambda: self.go_to(self.place + 1),
        }
        self._buttons = {name: button(name, self._guarded(x)) for name, x in actions.items()}
        row = widgets.HBox([*self._buttons.values()], layout={"flex_flow": "row wrap"})
        # The buttons come before what varies in height, so that they stay under the pointer.
        parts = [self._heading, row, self._notice, self.text, self._player, self._body]
        super().__init__(f"<review of {self._corpus.name}>", parts)
        places = range(len(self._items))
        self.go_to(next((k for k in places if self._key_at(k) not in self._decisions), 0))

    def go_to(self, place: int) -> None:
        """Show the row of the table with this number, from 0."""
        self.place = min(require_int("place", place, 0), len(self._items) - 1)
        decision, (_, text) = self._decision, self._key_at(self.place)
        self._shown_text = text if decision is None or decision.text is None else decision.text
        self.text.value, self._notice.value = self._shown_text, ""
        self._heading.value, self._body.value = self._heading_html(), self._body_html()
        self._enable()
        self._player.layout.display = "none"
        if self._corpus.has_audio:
            self._guarded(self._load_audio)()
        self._save_soon()

    def keep(self) -> None:
        """As it is shown, which may be as it was corrected."""
        if self._decision and self._decision.action == "correct":
            self.go_to(self.place + 1)
        else:
            self._decide("keep")

    def drop(self) -> None:
        self._decide("drop")

    def correct(self, text: str | None = None) -> None:
        """By default, to the text in the box."""
        text = " ".join((self.text.value if text is None else text).strip().splitlines())
        if not text:
            raise WorkbenchError("the text is empty; to leave the item out, drop it")
        require_correctable(self._corpus)
        self._decide("correct", text)

    def undo(self) -> None:
        """Take back the decision on the item on show."""
        self._decisions = decisions.save(self.path, self._key_at(self.place), None)
        self.go_to(self.place)

    def _decide(self, action: Action, text: str | None = None) -> None:
        name, was = key = self._key_at(self.place)
        self._decisions = decisions.save(self.path, key, Decision(name, action, was, text))
        self.go_to(self.place + 1)

    def _guarded(self, action: Callable[[], object]) -> Callable[[], None]:
        """JupyterLab would keep a button's error in its log console."""

        def run() -> None:
            try:
                action()
            except WorkbenchError as error:
                self._notice.value = html.block(html.alert(html.sentence(str(error))))

        return run

    def _key_at(self, place: int) -> tuple[str, str]:
        corpus, item = self._corpus, self._items[place]
        assert corpus.target_texts is not None
        return corpus.id_texts[item], corpus.target_texts[item]

    @property
    def _decision(self) -> Decision | None:
        return self._decisions.get(self._key_at(self.place))

    @property
    def _heard(self) -> str | None:
        evaluation, place = self._evidence.evaluation, self._evidence.places.get(self._item)
        return None if evaluation is None or place is None else evaluation.hypotheses[place]

    @property
    def _item(self) -> int:
        return self._items[self.place]

    def _use_heard(self) -> None:
        self.text.value = self._heard or ""

    def _load_audio(self) -> None:
        self._player.autoplay = self._displayed  # once the user moves on, and not on opening
        self._player.value = media.wav(self._corpus.audio(self._item))
        self._player.layout.display = None

    def _enable(self) -> None:
        """An edit that is not saved would be lost by "Keep"."""
        is_edited = self.text.value != self._shown_text
        enabled = {
            "◀ Back": self.place > 0,
            "Keep": not is_edited,
            "Save correction": is_edited,
            "Use the model's text": bool(self._heard),
            "Undo": self._decision is not None or is_edited,
            "Skip ▶": self.place + 1 < len(self._items),
        }
        for name, is_enabled in enabled.items():
            self._buttons[name].disabled = not is_enabled

    def _heading_html(self) -> str:
        score, decision = self._scores[self.place], self._decision
        about = f"loss per token {score:.2f}"
        if not math.isfinite(score):
            about = "more tokens than frames" if score > 0 else "not judged"
        about += f" · {_DONE[decision.action] if decision else 'undecided'}"
        counts = Counter(one.action for one in self._decisions.values())
        tally = ", ".join(f"{counts[action]:,} {done}" for action, done in _DONE.items())  # type: ignore[index]
        title = f"{self.place + 1:,} of {len(self._items):,}: {self._key_at(self.place)[0]}"
        return html.block(html.heading(title, about), html.note(f"In {self._name}: {tally}."))

    def _body_html(self) -> str:
        corpus, example, parts = self._corpus, self._evidence.example(self._item), []
        if corpus.input_texts:
            parts.append(text_line("source", corpus.input_texts[self._item]))
        pairs = example and example.analysis.pairs(example.chosen[0], example.unit)
        if example and pairs:
            parts.append(html.note("The transcript is above, and what the model heard below."))
            parts.append(aligned_html(pairs, example.unit))
        else:
            parts.append(text_line("text", self._key_at(self.place)[1]))
            if self._heard is None:
                parts.append(html.note("This item was not decoded; raise decode= to have it."))
            else:
                parts.append(text_line("the model's", self._heard))
        return html.block(*parts)

    def _saved(self) -> tuple[str, list[Chart]]:
        return self._heading.value + self._body.value, []
