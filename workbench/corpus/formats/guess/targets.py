"""Which field of a manifest is the target, and which others could have been."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.arrays import Strings, strings
from workbench.corpus.columns import Column
from workbench.corpus.formats.guess import names
from workbench.corpus.formats.guess.inputs import audio_fields, chosen, first_value, locator_of
from workbench.corpus.manifests.builder import CorpusBuilder, alerted, assumed
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.manifests.transcripts import transcript_in
from workbench.errors import WorkbenchError, plural, some
from workbench.lazy import as_array
from workbench.messages import Message, Option
from workbench.progress import progress

_TEXT_LIKE = re.compile("text|transcr|translat|sentence|caption|normali[sz]ed", re.IGNORECASE)
_TRANSLATION_TASKS = ("ast", "st", "s2tt")
#: Canary's `answer` may be a placeholder, and a `target` a class.
_SURELY_TRANSLATIONS = ("translation", "target_text")
#: CoVoST names its files by the two languages.
_COVOST = re.compile(r"covost[\w-]*\.[\w-]+_[\w-]+\.", re.IGNORECASE)
_TEXT_FILE = re.compile(r"\S+\.(txt|lab)", re.IGNORECASE)
NO_TEXTS = "it has no texts"
#: The start of a column that holds one language of a `translation` object.
LANGUAGE = "translation."


def text_column(manifest: Manifest, options: Options) -> str | None:
    return chosen(manifest, options.text_column, (*names.TEXTS, *names.TEXT_FILES))


def could_be_texts(fields: Sequence[str]) -> Message:
    """The note of a speech corpus that has no texts."""
    return Message(
        f"{NO_TEXTS}, but they could be in {some(fields, most=12)}; name one with ",
        Option("text_column"),
    )


def one_of(taken: str, others: Sequence[str]) -> Message:
    return assumed(f"the text is {taken}, not {some(others)}", "text_column")


def may_be_translated(taken: str, others: Sequence[str]) -> Message:
    return Message(
        f"the target is {taken}, though {some(others)} may hold a translation; to train on that, "
        "pass ",
        Option("text_column", others[0]),
    )


def choice_among(
    path: Path, taken: str | None, offered: Sequence[str], options: Options
) -> list[str]:
    """The note of a format whose texts are not columns, but files or parts that have names."""
    others = [name for name in offered if name != taken]
    if options.text_column is None:
        return [one_of(taken, others) if taken else could_be_texts(others)] if others else []
    if options.text_column == taken:
        return []
    if taken and others:
        raise WorkbenchError(
            f"{path}: ",
            Option("text_column", options.text_column),
            f" is not there; choose from {some(offered, most=12)}",
        )
    # One config may read several formats with the same text_column, and here there is no choice.
    said = f"the text is {taken}" if taken else NO_TEXTS
    choices = f"; it could name {some(others, most=12)}" if others else ""
    return [
        alerted(
            path,
            f"{said}, as ",
            Option("text_column", options.text_column),
            f" is not there{choices}",
        )
    ]


def take_texts(builder: CorpusBuilder, manifest: Manifest, options: Options) -> str | None:
    """Give the builder the targets of a speech manifest. Returns the column that they use up."""
    if (name := text_column(manifest, options)) is None:
        if fields := _unused_words(manifest):
            builder.notes.append(could_be_texts(fields))
        return None
    texts, said = manifest.texts(name), manifest.written(name)
    rivals = [] if options.text_column else rivals_of(manifest, name)
    if name in names.TEXT_FILES or _TEXT_FILE.fullmatch(first_value(manifest, name)):
        builder.texts, said = _from_files(builder, manifest, name, options), f"files in {said}"
        builder.took(target="" if builder.texts is None else said)
        return None
    files = manifest.first(names.TEXT_FILES) if rivals else None
    if files and (blank := texts == "").any():
        read = _from_files(builder, manifest, files, options, blank)
        if read is not None:
            texts, said = texts + read, f"{said}, else files in {manifest.written(files)}"
    others = [] if is_translation(name) else [*filter(is_translation, rivals)]
    translated = _translated(manifest) if others else None
    certain = len(others) == 1 and column_key(others[0]) in _SURELY_TRANSLATIONS
    if not others or (translated is not None and not translated.any()):
        builder.notes += [one_of(said, rivals)] if rivals else []
    elif translated is None or not certain:
        builder.caution(may_be_translated(said, others))
    else:
        texts = np.where(translated, manifest.texts(column_key(others[0])), texts)
        some_only = "" if translated.all() else f" for {plural(translated.sum(), 'item')}"
        why = f"the target is {others[0]}, not {said}, as the task is translation{some_only}"
        builder.notes.append(assumed(why, "text_column"))
        said, name = (f"{said} or {others[0]}, by task", name) if some_only else (others[0], "")
    builder.texts = texts
    builder.took(target=said)
    return name


def rivals_of(manifest: Manifest, name: str | None) -> list[str]:
    """The other fields that have the name of a text, as they are written."""
    usual = [x for x in (*names.TEXTS, *names.TEXT_FILES) if x in manifest.columns and x != name]
    alike = [
        x for x, own in manifest.others.items() if _TEXT_LIKE.search(x) and _has_sentences(own)
    ]
    return [*map(manifest.written, usual), *alike]


def _has_sentences(column: Column | None) -> bool:
    """A `sentence_id` or a `translation_model` has none."""
    first = column[:20].tolist() if column is not None and _has_words(column) else []
    return column is None or any(map(is_sentence, first))


def is_sentence(text: str) -> bool:
    return " " in text or not text.isascii()


def _has_words(column: Column | None) -> bool:
    """None is a field of long texts, of lists or of objects."""
    return column is None or column[:1].dtype.kind == "T"


def _unused_words(manifest: Manifest) -> list[str]:
    """Every field of text that means nothing else, the likeliest first."""
    sources = [manifest.written(x) for x in names.SOURCES if x in manifest.columns]
    found = sources + [name for name, own in manifest.others.items() if _has_words(own)]
    taken = [*audio_fields(manifest), *manifest.aliases.values()]
    found = [x for x in found if x not in taken and column_key(x) not in names.NEVER_TEXTS]
    return sorted(found, key=lambda name: not _TEXT_LIKE.search(name))


def is_translation(field: str) -> bool:
    return column_key(field) in names.TRANSLATIONS or "translat" in field.lower()


def _texts_of(manifest: Manifest, field: str) -> Strings | None:
    own = manifest.others.get(field)
    return as_array(own) if own is not None and _has_words(own) else None


def _translated(manifest: Manifest) -> NDArray[np.bool_] | None:
    """The items whose task is translation; None if the manifest does not say."""
    if task := manifest.first(names.COLUMNS["task"]):
        tasks = np.strings.strip(np.strings.lower(manifest.texts(task)), "<|>")
        translated = _are_named(tasks, _TRANSLATION_TASKS, "translat")
        if translated.any() or _are_named(tasks, ("asr",), "transcri").all():
            return translated
    spoken = manifest.first(names.COLUMNS["language"])
    written = next((x for x in manifest.others if column_key(x) in names.TARGET_LANGUAGES), "")
    if spoken and (languages := _texts_of(manifest, written)) is not None:
        differ = _without_region(languages) != _without_region(manifest.texts(spoken))
        return np.asarray(differ & (languages != ""))
    if manifest.path and _COVOST.match(manifest.path.name):
        return np.ones(len(manifest), bool)
    return None


def _are_named(tasks: Strings, short: Sequence[str], stem: str) -> NDArray[np.bool_]:
    return np.isin(tasks, strings(short)) | (np.strings.find(tasks, stem) >= 0)


def _without_region(languages: Strings) -> Strings:
    """en-US and en_GB are both en."""
    codes = languages.tolist()
    plain = {code: re.split("[-_]", code.lower())[0] for code in set(codes)}
    return strings(map(plain.__getitem__, codes))


def _from_files(
    builder: CorpusBuilder,
    manifest: Manifest,
    name: str,
    options: Options,
    wanted: NDArray[np.bool_] | None = None,
) -> Strings | None:
    """The texts in the files that a column names; None if not one is there."""
    locator, paths = locator_of(manifest, options), manifest.texts(name)
    paths = paths if wanted is None else np.where(wanted, paths, "")
    texts, lost = [], []
    for path in progress(paths.tolist(), "Reading transcripts"):
        found = bool(path) and locator.holds(path)
        texts.append(transcript_in(locator.find(path)).text if found else "")
        lost += [path] if path and not found else []
    if lost:
        builder.caution(
            f"{len(lost):,} transcripts that {manifest.written(name)} names are absent, such as "
            f"{lost[0]}; give the folder that holds them as ",
            Option("root"),
        )
    return strings(texts) if len(lost) < np.count_nonzero(paths != "") else None


def with_languages(manifest: Manifest, options: Options) -> tuple[Manifest, Options, list[str]]:
    """Two languages of a `translation` object as the source and the target, and a note of which."""
    languages = [x.removeprefix(LANGUAGE) for x in manifest.columns if x.startswith(LANGUAGE)]
    if not languages:
        return manifest, options, []
    source, target = (
        given if given in languages else None
        for given in (options.input_column, options.text_column)
    )
    if source:
        options = dataclasses.replace(options, input_column=None)
    if target:
        options = dataclasses.replace(options, text_column="target")
    rest = [language for language in languages if language not in (source, target)]
    certain = len(languages) < 2 or ((source or target) and len(rest) < 2)
    source = source or (rest.pop(0) if len(rest) > (target is None) else None)
    target = target or (rest.pop(0) if rest else None)
    for side, language in (("source", source), ("target", target)):
        manifest = manifest.renamed(LANGUAGE + language, side) if language else manifest
    said = f"it translates {source} to {target}" + (f", not to {some(rest)}" if rest else "")
    return manifest, options, [] if certain else [assumed(said, "input_column", "text_column")]
