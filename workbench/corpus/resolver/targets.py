"""Which field of a manifest is the target, and which others could have been."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from workbench.corpus import tables
from workbench.corpus.notes import assumed, warning
from workbench.corpus.resolver import names
from workbench.corpus.resolver.draft import Draft
from workbench.corpus.resolver.inputs import audio_fields
from workbench.corpus.resolver.manifest import Manifest
from workbench.corpus.resolver.names import key_of
from workbench.corpus.resolver.options import Options
from workbench.corpus.resolver.transcripts import transcript_in
from workbench.corpus.tables import Column
from workbench.errors import WorkbenchError, plural, some
from workbench.messages import Message, Option
from workbench.progress import progress

_TEXT_LIKE = re.compile("text|transcr|translat|sentence|caption|normali[sz]ed", re.IGNORECASE)
_TEXT_FILE = re.compile(r"\S+\.(txt|lab)", re.IGNORECASE)
_TRANSLATION_TASK = r"^[<|>]*(ast|st|s2tt)[<|>]*$|translat"
_TRANSCRIPTION_TASK = r"^[<|>]*asr[<|>]*$|transcri"


def text_field(manifest: Manifest, options: Options) -> str | None:
    name = manifest.chosen(options.text_column, (*names.TEXTS, *names.TEXT_FILES))
    if name and not options.text_column and tables.is_list(manifest.table[name].type):
        for row, texts in enumerate(manifest.table[name][:100].to_pylist()):
            if sum(" " in str(text).strip() for text in texts or ()) > 1:
                raise WorkbenchError(
                    f"{manifest.where(row)}: {name} lists several sentences. If they are "
                    "alternatives, keep one; to join them, pass ",
                    Option("text_column", name),
                )
    return name


def could_be_texts(fields: Sequence[str]) -> Message:
    """The note of a speech corpus that has no texts."""
    note = f"it has no texts, but they could be in {some(fields, most=12)}; name one with "
    return Message(note, Option("text_column"))


def one_of(taken: str, others: Sequence[str]) -> Message:
    return assumed(f"the text is {taken}, not {some(others)}", "text_column")


def may_be_translated(taken: str, others: Sequence[str]) -> Message:
    note = f"the target is {taken}, though {some(others)} may hold a translation"
    return Message(f"{note}; to train on that, pass ", Option("text_column", others[0]))


def choice_among(
    path: Path, taken: str | None, offered: Sequence[str], asked: str | None
) -> list[str]:
    """The note of a format whose texts are not fields, but files or parts that have names."""
    others = [name for name in offered if name != taken]
    if asked is None and others:
        return [one_of(taken, others) if taken else could_be_texts(others)]
    if asked in (None, taken):
        return []
    option = Option("text_column", asked)
    if taken and others:
        raise WorkbenchError(
            f"{path}: ", option, f" is not there; choose from {some(offered, most=12)}"
        )
    # One config may read several formats with the same text_column, and here there is no choice.
    outcome = f"the text is {taken}" if taken else "it has no texts"
    choices = f"; it could name {some(others, most=12)}" if others else ""
    return [warning(path, f"{outcome}, as ", option, f" is not there{choices}")]


def take_texts(draft: Draft, manifest: Manifest, name: str, options: Options) -> str | None:
    """Give the draft its targets from the field `name`. Returns that name, if it is used up."""
    label = manifest.label(name)
    if key_of(name) in names.TEXT_FILES or _TEXT_FILE.fullmatch("".join(manifest.sample(name)[:1])):
        draft.texts = _from_files(draft, manifest, manifest.texts(name), name, options)
        draft.record(target="" if draft.texts is None else f"files in {label}")
        return None
    draft.texts = manifest.texts(name)
    draft.record(target=label)
    if options.text_column:
        return name
    files = manifest.first(names.TEXT_FILES)
    if files and tables.is_blank(draft.texts).any():
        wanted = pc.if_else(tables.is_blank(draft.texts), manifest.texts(files), "")
        read = _from_files(draft, manifest, wanted, files, options)
        if read is not None:
            draft.texts = tables.joined_texts(draft.texts, read)
            draft.record(target=f"{label}, else files in {files}")
    return _take_translations(draft, manifest, name)


def _take_translations(draft: Draft, manifest: Manifest, name: str) -> str | None:
    """A translation replaces the transcript of each item whose task is to translate."""
    rivals, label = rivals_of(manifest, name), draft.origin.target
    others = [] if is_translation(name) else [*filter(is_translation, rivals)]
    translated = _translated(manifest) if others else None
    if not others or (translated is not None and not translated.any()):
        draft.notes += [one_of(label, rivals)] if rivals else []
        return name
    if translated is None or len(others) > 1 or key_of(others[0]) not in names.SURE_TRANSLATIONS:
        draft.warn(may_be_translated(label, others))
        return name
    draft.texts = pc.if_else(translated, manifest.texts(others[0]), draft.texts)
    note = f"the target is {others[0]}, not {label}, as the task is translation"
    if translated.all():
        draft.notes.append(assumed(note, "text_column"))
        draft.record(target=others[0])
        return None
    draft.notes.append(assumed(f"{note} for {plural(translated.sum(), 'item')}", "text_column"))
    draft.record(target=f"{label} or {others[0]}, by task")
    return name


def rivals_of(manifest: Manifest, name: str) -> list[str]:
    """The other fields that have the name of a text. A `sentence_id` has no sentences."""
    usual = manifest.all((*names.TEXTS, *names.TEXT_FILES))
    alike = (x for x in manifest.fields if _TEXT_LIKE.search(x) and key_of(x) not in names.ROLE_OF)
    with_sentences = (
        x for x in alike if _is_unread(manifest, x) or any(map(is_sentence, manifest.sample(x, 20)))
    )
    return [x for x in (*usual, *with_sentences) if x != name]


def _is_unread(manifest: Manifest, name: str) -> bool:
    return bool(pa.types.is_null(manifest.table[name].type))


def is_sentence(text: str) -> bool:
    return " " in text or not text.isascii()


def is_translation(field: str) -> bool:
    return key_of(field) in names.TRANSLATIONS or "translat" in field.lower()


def unused_words(draft: Draft, manifest: Manifest) -> list[str]:
    """Every field of text that means nothing else, the likeliest first."""
    files = audio_fields(manifest)
    found = []
    for name in filter(manifest.fields.__contains__, draft.columns):
        key, column = key_of(name), draft.columns[name]
        kind = manifest.table[name].type if column is None else column.type
        is_free = key in names.SOURCES or (
            key not in names.ROLE_OF and key not in names.NEVER_TEXTS
        )
        if is_free and name not in files and (tables.is_text(kind) or pa.types.is_null(kind)):
            found.append(name)
    return sorted(found, key=lambda name: not _TEXT_LIKE.search(name))


def _translated(manifest: Manifest) -> NDArray[np.bool_] | None:
    """The items whose task is translation; None if the manifest does not say."""
    task = manifest.first(names.COLUMNS["task"])
    if task:
        translated, transcribed = (
            np.asarray(pc.match_substring_regex(manifest.texts(task), pattern, ignore_case=True))
            for pattern in (_TRANSLATION_TASK, _TRANSCRIPTION_TASK)
        )
        if translated.any() or transcribed.all():
            return translated
    fields = manifest.first(names.COLUMNS["language"]), manifest.first(names.TARGET_LANGUAGES)
    if not all(fields):
        return None
    # en-US and en_GB are both en.
    spoken, written = (
        pc.replace_substring_regex(pc.utf8_lower(manifest.texts(str(name))), "[-_].*", "")
        for name in fields
    )
    return tables.mask_of(pc.not_equal(spoken, written)) & ~tables.is_blank(written)


def _from_files(
    draft: Draft, manifest: Manifest, paths: Column, name: str, options: Options
) -> Column | None:
    """The texts in the files that the field `name` lists; None if not one is there."""
    locator, texts, absent = options.locator(manifest.folder), [], []
    for path in progress(paths.to_pylist(), "Reading transcripts"):
        if path and locator.holds(path):
            texts.append(transcript_in(locator.find(path)).text)
        else:
            texts.append("")
            absent += [path] if path else []
    if absent:
        draft.warn(
            f"{len(absent):,} transcripts that {manifest.label(name)} names are absent, such as "
            f"{absent[0]}; give the folder that holds them as ",
            Option("root"),
        )
    any_found = len(absent) < np.count_nonzero(~tables.is_blank(paths))
    return tables.column_of(texts) if any_found else None
