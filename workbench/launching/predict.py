"""`predict`: transcripts or translations of new files and sentences."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.arrays import Floats, Ints
from workbench.corpus.corpus import Corpus
from workbench.corpus.sources import Source, TextSource, require_strings
from workbench.errors import WorkbenchError
from workbench.evaluation.job import evaluation_of, open_task
from workbench.files import PathLike
from workbench.formats.read import read
from workbench.launching.evaluate import run_evaluation
from workbench.units import SAMPLE_RATE

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike


def predict(
    run_folder: "PathLike | ModelLike | Mapping[str, Any]",
    inputs: Any,
    *,
    timestamps: bool = False,
    language: str | None = None,
    blend: float = 1.0,
    checkpoint: PathLike | None = None,
    set: Mapping[str, Any] | None = None,
    model: "ModelLike | None" = None,
) -> list[Any]:
    """The transcript or translation of each input. The other arguments are those of `evaluate`.

    Args:
        run_folder: or a model from `pretrained`.
        inputs: a corpus; or a list of audio files, of arrays of samples at 16 kHz, or of sentences.
            For Whisper, audio may be of any length.
        timestamps: give a list of (start, end, text) for each input, in seconds. The list's
            ``srt()``, ``vtt()`` and ``save(path)`` make subtitles of it.
        language: of Whisper's speech. By default that of a corpus's column, else the one language
            that the run has learnt, else the one that the model detects.
    """
    # Every input needs its place in the result.
    overrides = dict(set or {}) | {"test.bad_items": "error", "test.batching": None}
    if language is not None:
        overrides["model.language"] = language
    folder, task = open_task(run_folder, overrides, model)
    if not task.has_targets:
        raise WorkbenchError(f"{task.config.name} is a language model; wb.evaluate scores text")
    corpus = _corpus(inputs, task.input_kind == "tokens")
    job = evaluation_of(folder, task, corpus, None, None, checkpoint, overrides)
    (result,) = run_evaluation(dataclasses.replace(job, blend=blend, timed=timestamps), 1)
    return result.segments or result.hypotheses


def _corpus(inputs: Any, text: bool) -> Corpus:
    if isinstance(inputs, Corpus):
        return inputs
    single = isinstance(inputs, str | os.PathLike | Mapping)
    single = single or (not text and getattr(inputs, "ndim", 0) == 1)
    items = [inputs] if single else list(inputs)
    if not items:
        raise WorkbenchError("there are no inputs")
    if text:
        return Corpus.from_source(
            TextSource(require_strings("sentences", items)), name="the inputs"
        )
    return Corpus.from_source(Inputs([_clip(item) for item in items]), name="the inputs")


def _clip(item: Any) -> Any:
    if isinstance(item, Mapping):
        raise WorkbenchError("an input is a dict; pass its file, or its samples at 16 kHz")
    if not isinstance(item, str | os.PathLike):
        return item
    corpus = read(item)
    if len(corpus) != 1 or not corpus.has_audio:
        raise WorkbenchError(
            f"{item} is not one audio file; name each file, or in Python pass wb.read(path)"
        )
    return corpus


@dataclass(frozen=True, eq=False)
class Inputs(Source):
    """Arrays of samples, or corpora of one item each."""

    kind = "audio"
    clips: Sequence[Any]

    def __len__(self) -> int:
        return len(self.clips)

    def read(self, rows: Ints) -> list[Floats]:
        chosen = (self.clips[row] for row in rows.tolist())
        return [one.audio(0) if isinstance(one, Corpus) else one for one in chosen]

    def header(self, row: int) -> Source.Header | None:
        one = self.clips[row]
        if isinstance(one, Corpus):
            return self.Header(int(one.input_lengths[0]), SAMPLE_RATE)
        return super().header(row)
