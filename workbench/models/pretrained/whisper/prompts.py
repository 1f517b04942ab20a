"""Each item's language and task, from its columns and the model's options."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from workbench.arrays import Ints, strings
from workbench.corpus.corpus import Corpus
from workbench.corpus.resolver.names import key_of
from workbench.errors import WorkbenchError, require_choice, suggest
from workbench.models.pretrained.hub import library, option
from workbench.models.pretrained.whisper.vocabulary import TASKS, TRANSCRIBE, TRANSLATE
from workbench.text.languages import language_code

#: A column's name and an item's value in it.
Cell = tuple[str, str]
#: A language and a task.
Prompt = tuple[str, str]
#: An item's value is that of the first of these columns in which it has one.
_SPOKEN = ("language", "source_lang", "src_lang", "source_language", "lang", "locale")
_WRITTEN = ("target_lang", "tgt_lang", "target_language")
_TASK = ("task", "taskname")
_TASKS = dict.fromkeys((TRANSCRIBE, "transcription", "asr"), TRANSCRIBE)
_TASKS |= dict.fromkeys((TRANSLATE, "translation", "st", "ast", "s2t_translation"), TRANSLATE)
#: Bokmål is what Whisper calls Norwegian.
_SAME_TOKEN = {"nb": "no"}


@functools.cache
def _whisper_codes() -> dict[str, str]:
    """Of any Whisper, by its own names and codes, and by the usual codes where those differ."""
    names = library().models.whisper.tokenization_whisper.TO_LANGUAGE_CODE
    usual = {language_code(code) or code: code for code in names.values()}
    return {**usual, **_SAME_TOKEN, **names, **{code: code for code in names.values()}}


def whisper_code(spelling: str) -> str | None:
    """None if no Whisper has the language."""
    codes, name = _whisper_codes(), spelling.strip().strip("<|>").lower()
    return codes.get(name) or codes.get(language_code(name) or name.removesuffix(" chinese"))


def task_named(spelling: str) -> str | None:
    return _TASKS.get(spelling.strip().strip("<|>").lower())


@dataclass(frozen=True)
class Prompts:
    """`language` and `task` are for the items whose columns name none; "" if nothing says.

    Attributes:
        languages: the codes that the model has.
        asked: which of "language" and "task" the user named, so that no column may contradict them.
    """

    model: str
    languages: Collection[str]
    can_translate: bool
    language: str = ""
    task: str = ""
    asked: Collection[str] = ()

    def with_defaults(self, language: str | None, task: str | None, asked: Collection[str]) -> Self:
        return replace(self, language=language or "", task=task or "", asked=asked)

    def of_option(self, language: str | None, task: str | None) -> tuple[str | None, str | None]:
        code = language and (whisper_code(language) or language)
        task = task and (task_named(task) or task)
        if not self.can_translate and (code not in (None, "en") or task == TRANSLATE):
            raise WorkbenchError(f"{self.model} only transcribes English")
        if code:
            require_choice("language", code, dict.fromkeys(self.languages))
        if task:
            require_choice("task", task, TASKS)
        return code, task

    def columns(self, corpus: Corpus) -> dict[str, list[str]]:
        """`language` and `task` in Whisper's spelling, unless nothing says what they are."""
        spoken, named = _first_values(corpus, _SPOKEN), _first_values(corpus, _TASK)
        languages = _resolved(corpus, spoken, lambda one: self._language(*one))
        written = _first_values(corpus, _WRITTEN)
        cells = list(zip(spoken, named, written, strict=True))
        tasks = _resolved(corpus, cells, lambda one: self._task(*one))
        columns = {"language": languages} if any(languages) else {}
        if any(tasks):
            columns["task"] = [task or TRANSCRIBE for task in tasks]
        return columns

    def assumed(self, corpus: Corpus) -> dict[str, int]:
        """How many items get a language, or a task to translate, that nobody has named."""
        counts = {}
        if self.can_translate and "language" not in self.asked:
            counts["language"] = sum(not value for _, value in _first_values(corpus, _SPOKEN))
        if self.task == TRANSLATE and "task" not in self.asked:
            counts["task"] = sum(not value for _, value in _first_values(corpus, _TASK + _WRITTEN))
        return {name: count for name, count in counts.items() if count}

    def _language(self, column: str, value: str) -> str:
        if not value:
            return self.language
        code, problem = whisper_code(value), f"its {column} is {value!r}"
        if code == "yue" and code not in self.languages:  # before large-v3, it counts as Chinese
            code = "zh"
        if code is None and language_code(value) and self.can_translate:
            if self.language:  # a new language is learnt under another one's token
                return self.language
            raise WorkbenchError(
                f"{problem}, which Whisper has no token for; put a related language in its place "
                "with corpus.with_columns(language=[...]), or ",
                option("language", "CODE"),
            )
        if code not in self.languages:
            known = "only transcribes English" if not self.can_translate else "has no such language"
            raise WorkbenchError(
                f"{problem}, but {self.model} {known}; select other items, or correct the column "
                "with corpus.with_columns(language=[...])"
            )
        if "language" in self.asked and code != self.language:
            raise WorkbenchError(
                f"{problem}, but the model was given language={self.language!r}; leave that option "
                "out, and each item gets its own"
            )
        return str(code)

    def _task(self, spoken: Cell, named: Cell, written: Cell) -> str:
        (column, value), task = named, task_named(named[1])
        if value and not task and "task" not in self.asked:
            raise WorkbenchError(
                f"its {column} is {value!r}; {suggest(value, TASKS)}. If the column is about "
                "something else, ",
                option("task", TRANSCRIBE),
            )
        target, source = (whisper_code(x) or x for x in (written[1], spoken[1] or self.language))
        if target and source and target != source:
            column, value = written
            if target != "en" or task == TRANSCRIBE:
                raise WorkbenchError(
                    f"its {column} is {value!r} and its speech is in {source!r}, but Whisper "
                    "either transcribes, or translates into English"
                )
            task = TRANSLATE
        elif target and source and "task" not in self.asked:
            task = task or TRANSCRIBE
        if task == TRANSLATE and not self.can_translate:
            raise WorkbenchError(f"it is a translation, but {self.model} only transcribes English")
        if task and "task" in self.asked and task != self.task:
            raise WorkbenchError(
                f"its {column} is {value!r}, but the model was given task={self.task!r}; leave "
                "that option out, and each item gets its own"
            )
        return task or self.task


def _first_values(corpus: Corpus, keys: tuple[str, ...]) -> list[Cell]:
    cells, codes = [("", "")], np.zeros(len(corpus), np.int64)
    for key in reversed(keys):
        for name in (name for name in corpus.columns if key_of(name) == key):
            values, own = corpus.columns.coded(name)
            texts = ["" if value != value else str(value).strip() for value in values.tolist()]
            codes = np.where(strings(texts)[own] != "", len(cells) + own, codes)
            cells += [(name, text) for text in texts]
    return [cells[code] for code in codes.tolist()]


def _resolved(corpus: Corpus, keys: list[Any], resolve: Callable[[Any], str]) -> list[str]:
    """Each distinct key is resolved once, and a fault is told of the first item that has it."""
    found = dict.fromkeys(keys, "")
    for key in found:
        try:
            found[key] = resolve(key)
        except WorkbenchError as error:
            item = corpus.ids[keys.index(key)]
            raise WorkbenchError(f"item {item} of {corpus.name}: ", error) from None
    return [found[key] for key in keys]


def prompts_in(corpus: Corpus, items: Ints | None = None, unknown: str = "") -> list[Prompt]:
    """Of items of a counted corpus. `unknown` stands for a language that nothing names."""
    columns = corpus.columns if items is None else corpus.columns.take(items)
    count = len(corpus) if items is None else len(items)
    # A column that holds nothing is left as it was read, which may be as NaN.
    languages = columns["language"].tolist() if "language" in columns else [""] * count
    tasks = columns["task"].tolist() if "task" in columns else [""] * count
    return [
        (code if code and isinstance(code, str) else unknown, task if task in TASKS else TRANSCRIBE)
        for code, task in zip(languages, tasks, strict=True)
    ]
