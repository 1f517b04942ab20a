"""What a model's template is given for one row of a batch, and what it returns."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Floats, Ints
from workbench.augmentation.augment import Augment
from workbench.batching.plan import Plan
from workbench.batching.strategy import Strategy
from workbench.batching.timeline import Timeline
from workbench.corpus.corpus import Corpus
from workbench.corpus.recordings import read_around
from workbench.errors import WorkbenchError
from workbench.features.fbank import HOP
from workbench.features.speed import at_speed
from workbench.loading.clips import ClipReader
from workbench.loading.request import BatchRequest
from workbench.units import SAMPLE_RATE

#: The most of a pause that opens a row. Whisper's first timestamp may come no later.
_LEAD = SAMPLE_RATE
#: Keeps the rows' random numbers apart from those of augmentation.
_STREAM = 2**31


class Placed(NamedTuple):
    """An item of the corpus, and where it begins and ends in a row's inputs."""

    item: int
    start: int
    stop: int
    #: That it is played at, which moves the times within it.
    speed: float = 1.0


@dataclass(frozen=True)
class Row:
    corpus: Corpus
    #: Samples or token ids.
    inputs: NDArray[Any]
    items: Sequence[Placed]
    seed: int
    epoch: int
    #: The strategy's limit on the labels, if it has one.
    most_tokens: int | None = None
    #: Whether it is packed from separate clips, and free to add to them up to the model's window.
    is_open: bool = False
    #: In a stretch of a recording: the items that come just before it, at negative places.
    before: Sequence[Placed] = ()
    #: And where speech begins that the window's end cuts off, if `inputs` reach so far.
    cut_off: int | None = None

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """It depends on the seed, the epoch and the items alone."""
        items = (one.item for one in self.items)
        return np.random.default_rng([self.seed, self.epoch, _STREAM, *items])


class Example(NamedTuple):
    inputs: NDArray[Any]
    #: `IGNORED` stands for a token that is not learnt.
    labels: Ints
    #: The token before each label, unless the model takes those from the labels itself.
    decoder_inputs: Ints | None = None
    #: For a speech LLM, the sequence that the labels lie over. One token stands for its audio.
    tokens: Ints | None = None


@dataclass(eq=False)
class RowReader:
    """Reads the items of a row, and lays them out as the strategy planned them."""

    clips: ClipReader
    strategy: Strategy
    #: Only where rows are stretches of recordings. `_order` has the items by their turns.
    timeline: Timeline | None = field(init=False)

    def __post_init__(self) -> None:
        self.corpus = self.clips.corpus
        self.timeline = self.strategy.timeline(self.corpus)
        if self.timeline:
            self._order = self.timeline.in_order()
            self._turns = self.timeline.turns[self._order]

    def rows(self, request: BatchRequest) -> list[Row]:
        """Only a window joins its items. Other packed items are each a `Row`."""
        if self.timeline:
            return [self._stretch(row, self.timeline) for row in request.rows()]
        rows = (request if self.corpus.widths.window else request._replace(row_of=None)).rows()
        is_speech = self.corpus.unit == "frames"
        read = self.clips.read(request) if is_speech else self.corpus.read_features(request.indices)
        inputs = iter(read)
        return [self._joined(row, [next(inputs) for _ in row.indices]) for row in rows]

    def example(self, row: Row) -> Example:
        model = self.corpus.model
        assert model is not None
        example: Example = model.render(row)
        return example

    def _row(self, row: BatchRequest, inputs: Any, items: list[Placed], **more: Any) -> Row:
        most_tokens = self.strategy.row_caps[1]
        return Row(self.corpus, inputs, items, row.seed, row.epoch, most_tokens, **more)

    def _joined(self, row: BatchRequest, clips: list[Any]) -> Row:
        gap = self.strategy.spacing[0] * HOP
        placed, start = [], 0
        for k, (item, clip) in enumerate(zip(row.indices.tolist(), clips, strict=True)):
            placed.append(Placed(item, start, start + len(clip), row.speed_of(k)))
            start += len(clip) + gap
        inputs = clips[0]
        if len(clips) > 1:
            silence = np.zeros(gap, inputs.dtype)
            inputs = np.concatenate([part for clip in clips for part in (silence, clip)][1:])
        return self._row(row, inputs, placed, is_open=self._fills_window and not self.timeline)

    @functools.cached_property
    def _fills_window(self) -> bool:
        return self.strategy.packs and self.strategy.row_caps[0] == self.corpus.widths.fixed[0]

    def _stretch(self, row: BatchRequest, line: Timeline) -> Row:
        """With the pauses before and after it, where no other speech can lie in those.

        It is cut in the recording's own time, and then played at its speed.
        """
        items, speed = row.indices, row.speed_of(0)
        if not line.is_segment[items[0]] or (len(items) == 1 and self._is_alone(items[0], line)):
            return self._joined(row, self.clips.read(row))
        most = (self.strategy.row_caps[0] or 0) * HOP
        room = math.ceil(most * speed)
        start, stop = int(line.starts[items].min()), int(line.stops[items].max())
        before = self._items_before(int(line.turns[items[0]]), start - room, line)
        pause = start - int(line.stops[before].max()) if len(before) else 0
        origin = start - max(0, min(pause, int(_LEAD * speed), room - (stop - start)))
        end, cut_off = stop, None
        for following in self._in_turn(int(line.turns[items[-1]]) + 1)[:1].tolist():
            end = max(stop, min(int(line.starts[following]), origin + room))
            if self._fills_window and end < origin + room < line.turn_stops[following]:
                end, cut_off = origin + room, round((end - origin) / speed)

        def placed(some: Ints) -> list[Placed]:
            edges = np.rint((np.array([line.starts[some], line.stops[some]]) - origin) / speed)
            places = zip(some.tolist(), *edges.astype(int).tolist(), strict=True)
            return [Placed(item, first, last, speed) for item, first, last in places]

        audio = at_speed(self._audio(items, origin, end, stop), speed)[:most]
        audio = self.clips.sound(audio, row, 0)
        return self._row(row, audio, placed(items), before=placed(before), cut_off=cut_off)

    def _is_alone(self, item: int, line: Timeline) -> bool:
        """Whether it was taken out of its turn, as ``oversize="alone"`` does."""
        return bool(line.interrupted[item] or len(self._in_turn(int(line.turns[item]))) > 1)

    def _audio(self, items: Ints, start: int, stop: int, needed: int) -> Floats:
        audio = read_around(self.corpus, int(items[0]), start, stop)
        if len(audio) < needed - start:
            self.corpus.read_audio(items)  # which refuses a recording that ends much too soon
        return np.pad(audio, (0, max(0, needed - start - len(audio))))[: stop - start]

    def _in_turn(self, turn: int) -> Ints:
        return self._order[slice(*np.searchsorted(self._turns, [turn, turn + 1]))]

    def _items_before(self, turn: int, earliest: int, line: Timeline) -> Ints:
        """Those of the turns that lead up to this one, and that end after `earliest`."""
        items = np.empty(0, np.int64)
        for earlier in itertools.count(turn - 1, -1):
            own = self._in_turn(earlier)
            if not len(own) or line.turn_stops[own[0]] <= earliest:
                break
            items = np.append(own, items)
        return items


def require_window_for_stretches(corpus: Corpus, strategy: Strategy) -> None:
    if not corpus.widths.window and strategy.timeline(corpus):
        raise WorkbenchError(
            "consecutive=True is for a model that joins items in a window, as Whisper does; "
            "pass corpus.for_model(whisper), or leave consecutive out"
        )


def example_with(plan: Plan, batch: int, item: int) -> tuple[Row, Example]:
    """The row of a batch that holds this item, as the corpus's model gets it."""
    request = BatchRequest.of(plan, batch)
    if not plan.corpus.widths.window:  # other packed items stay apart
        request = request._replace(row_of=None)
    reader = RowReader(ClipReader(plan.recorded, plan.augment or Augment()), plan.strategy)
    (row,) = reader.rows(next(row for row in request.rows() if item in row.indices))
    return row, reader.example(row)
