"""SRT and WebVTT files beside their recordings. Each cue is an item."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.corpus import tables
from workbench.corpus.corpus import Corpus
from workbench.corpus.notes import warning
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.resolve import resolve
from workbench.errors import WorkbenchError, plural, some
from workbench.formats.json_tables import table_of
from workbench.messages import Option
from workbench.storage.audio import SUFFIXES as AUDIO_SUFFIXES
from workbench.storage.lines import read_rows
from workbench.storage.reading import names_in
from workbench.text.languages import language_code
from workbench.text.subtitles import SUFFIXES, cues_in

_FIELDS = ("id", "path", "start_s", "end_s", "text", "recording", "speaker", "language")
_LABELS = {
    "path": "files named as the subtitles are",
    "start_s": "each cue's start",
    "end_s": "end",
    "text": "each cue's text",
}


def read_file(path: Path, options: Options) -> Corpus:
    """The recording lies beside it, or in `root`."""
    folder = options.root or path.parent
    clips = [name for name in names_in(folder) if _is_audio(name)]
    stems = _stems(path.name)
    found = next(filter(None, ([x for x in clips if _stem(x) == stem] for stem in stems)), None)
    if not found:
        raise WorkbenchError(
            f"{path} has no recording beside it, such as {stems[-1]}.wav; name it so, or name "
            "its folder with ",
            Option("root"),
        )
    return read_pairs(path, folder, {_preferred(folder, found): path}, [], options)


def beside(folder: Path, files: Sequence[str], asked: str | None) -> dict[Path, Path]:
    """By recording, the subtitles among a folder's files. `asked` is an ending, as "de.srt"."""
    endings = (f".{asked.lower().lstrip('.')}",) if asked else SUFFIXES
    clips, found = dict[str, list[str]](), dict[str, list[str]]()
    for name in filter(_is_audio, files):
        clips.setdefault(_stem(name), []).append(name)
    for name in files:
        if name.lower().endswith(SUFFIXES) and name.lower().endswith(endings):
            stem = next((stem for stem in _stems(name) if stem in clips), None)
            found.setdefault(stem or "", []).append(name)
    found.pop("", None)
    for names in found.values():
        if len({*map(_stem, names)}) > 1:
            raise WorkbenchError(
                f"{folder} has {some(names)} for one recording; choose by their ending, as with ",
                Option("text_column", ".".join(min(names, key=len).split(".")[-2:])),
            )
    return {_preferred(folder, clips[stem]): folder / min(own) for stem, own in found.items()}


def read_pairs(
    path: Path, root: Path, pairs: Mapping[Path, Path], without: list[str], options: Options
) -> Corpus:
    """`without` names the recordings that have no subtitles."""
    rows, places, instants = list[tuple[Any, ...]](), list[str](), list[str]()
    for clip, file in pairs.items():
        name = _stem(clip.relative_to(root).as_posix())
        language = _language_in(_stem(file.name).removeprefix(_stem(clip.name)))
        for number, (segment, speaker, line) in enumerate(cues_in(read_rows(file), file), 1):
            if segment.start == segment.end:
                instants.append(f"{file.name}, line {line}")
                continue
            rows.append((f"{name}-{number:04}", str(clip), *segment, name, speaker, language))
            places.append(f"{file}, line {line}")
    if not rows:
        raise WorkbenchError(f"{path} has no cue with times and a text")
    table = table_of([dict(zip(_FIELDS, row, strict=True)) for row in rows])
    blank = [
        name
        for name in ("speaker", "language")
        if tables.is_blank(tables.as_text(table[name])).all()
    ]
    notes: list[str] = []
    if "language" not in blank:
        notes.append("its languages are those in the names of the subtitles")
    if instants:
        notes.append(
            warning(path, f"left out {plural(len(instants), 'cue')} of no length: {some(instants)}")
        )
    if without:
        count = plural(len(without), "recording")
        notes.append(warning(path, f"left out {count} without subtitles: {some(without)}"))
    manifest = Manifest(
        table.drop_columns(blank), path, places.__getitem__, labels=_LABELS, notes=(*notes,)
    )
    return resolve(manifest, Options(channel=options.channel))


def _is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _stems(name: str) -> list[str]:
    """Those that its recording may have: talk.de.srt and talk.wav.srt are for talk.wav too."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(len(parts) - 1, 0, -1)]


def _language_in(tags: str) -> str:
    """Of tags such as ".en.sdh". Rare languages have codes like "new" and "bak", which are not."""
    named = (tag for tag in tags.split(".") if tag and tag.lower() != "bak")
    return next((tag for tag in named if len(language_code(tag) or "") == 2 or tag == "yue"), "")


def _preferred(folder: Path, clips: list[str]) -> Path:
    """Of one recording in several formats, such as a video and its sound."""
    return folder / min(clips, key=lambda name: AUDIO_SUFFIXES.index(Path(name).suffix.lower()))
