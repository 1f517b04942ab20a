"""`evaluate` and `predict`: a trained model on held-out data, and on new files or sentences."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.arrays import Floats, Ints
from workbench.corpus.chats import TURNS
from workbench.corpus.corpus import Corpus
from workbench.corpus.sources import Source, TextSource, require_strings
from workbench.errors import WorkbenchError, require_int
from workbench.evaluation.job import EvalJob, evaluation_of, open_task, prepare_evaluation
from workbench.files import PathLike, write_whole
from workbench.formats.kaldi import LISTS
from workbench.formats.read import read
from workbench.launching.supervisor import Supervisor
from workbench.preparing.splits import DataLike
from workbench.runs.folder import RunFolder
from workbench.scoring.evaluation import Evaluation, items_of, with_items
from workbench.units import SAMPLE_RATE

if TYPE_CHECKING:
    from workbench.models.custom import ModelLike


def evaluate(
    run_folder: "PathLike | ModelLike",
    data: DataLike,
    target: PathLike | None = None,
    *,
    out: PathLike | None = None,
    nproc: int = 1,
    mode: str | None = None,
    checkpoint: PathLike | None = None,
    blend: float = 1.0,
    set: Mapping[str, Any] | None = None,
    model: "ModelLike | None" = None,
) -> Evaluation:
    """Decode and score a corpus or a path with a run's model, alike on any `nproc`.

    In a notebook, the result shows its scores and its errors.

    Args:
        run_folder: or a model from `pretrained`, to score it as it is.
        out: a file for ``id<TAB>hypothesis``, a line an item, in corpus order.
        mode: picks a split of a LibriSpeech root, such as "test-clean"; or "eval_time",
            "eval_time_encoder" or "eval_time_decoder" to time instead of score.
        checkpoint: "best", "average", or a checkpoint file. By default the newest.
        blend: score the weights that `Run.export` writes with the same argument.
        set: dotted config keys to override, such as ``{"decoding.beam_size": 8}``.
        model: the class or function that was given to `launch`, if any.
    """
    require_writable(out, data, target)
    job = prepare_evaluation(run_folder, data, target, mode, checkpoint, set, model)
    results = run_evaluation(dataclasses.replace(job, blend=blend), nproc)
    if out is not None:
        write_hypotheses(results, out)
    return results[0]


def on_ranks(job: EvalJob, nproc: int) -> Any:
    """One rank is this process."""
    if require_int("nproc", nproc) > 1:
        with Supervisor(nproc) as supervisor:
            supervisor.scratch.write("job", job)
            return supervisor.run(job.config.stall_seconds)
    from workbench.evaluation.judging import work_on_rank
    from workbench.training.group import Group

    return work_on_rank(job, Group())


def run_evaluation(job: EvalJob, nproc: int) -> list[Evaluation]:
    results: list[Evaluation] = on_ranks(job, nproc)
    # The results get the name of their run, and their corpus, which a rank does not send back.
    label = job.folder.path.absolute().name if job.folder else job.config.name
    if job.checkpoint:
        label += f" ({Path(job.checkpoint).stem})"
    if job.blend < 1:
        label += f" (blend {job.blend:g})"
    return [
        with_items(
            one, dataclasses.replace(items_of(one), label=label, corpus=job.sets[one.name].corpus)
        )
        for one in results
    ]


def require_writable(out: PathLike | None, *inputs: object, what: str = "the hypotheses") -> None:
    """Refuse, before any decoding, to write over the data or a run's own file."""
    if out is None:
        return
    path = Path(out).expanduser().resolve()
    if not path.exists():
        return
    if path.is_dir():
        raise WorkbenchError(f"{out} is a folder; name a file for {what}")
    read = [
        Path(one).expanduser().resolve() for one in inputs if isinstance(one, str | os.PathLike)
    ]
    is_input = path in read or (path.parent in read and path.name in ("text", "segments", *LISTS))
    runs = [RunFolder(above) for above in path.parents[:2] if RunFolder(above).record.is_file()]
    if is_input or any(run.owns(path) for run in runs):
        raise WorkbenchError(f"{out} belongs to the data or to a run; name another file for {what}")


def write_hypotheses(results: list[Evaluation], out: PathLike) -> list[Path]:
    """Of several sets, each gets a file with its name before the suffix."""
    out, paths = Path(out).expanduser(), []
    for result in results:
        paths.append(out if len(results) == 1 else out.with_stem(f"{out.stem}.{result.name}"))
        pairs = zip(result.ids, result.hypotheses, strict=True)
        write_whole(paths[-1], "".join(f"{_field(name)}\t{text}\n" for name, text in pairs))
    return paths


def _field(name: str) -> str:
    return " ".join(name.replace("\t", " ").splitlines())


def predict(
    run_folder: "PathLike | ModelLike | Mapping[str, Any]",
    inputs: Any,
    *,
    timestamps: bool = False,
    language: str | None = None,
    prompt: str | Sequence[Mapping[str, str]] | None = None,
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
        prompt: for a language model, in place of its own or its run's.
    """
    # Every input needs its place in the result.
    overrides = dict(set or {}) | {"test.bad_items": "error", "test.batching": None}
    if language is not None:
        overrides["model.language"] = language
    if prompt is not None:
        overrides["model.prompt"] = prompt
    folder, task = open_task(run_folder, overrides, model)
    corpus = _corpus(inputs, task.input_kind == "tokens")
    if not (task.has_targets or TURNS in corpus.table.column_names):
        raise WorkbenchError(
            f"{task.config.name} is a language model without a prompt; wb.evaluate scores text"
            + (", and with prompt= it answers" if task.is_pretrained else "")
        )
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
