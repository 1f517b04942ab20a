"""Run folders as earlier releases wrote them. Each function leaves today's data as it is."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from workbench.config.schema import Config
from workbench.files import short_digest
from workbench.units import USUAL_SHIFT

Fields = dict[str, Any]
_CODE = "the model's code"
#: Of the way in which the digests of a user's code are taken.
CODE_VERSION = 2
#: Since 2, a run's config names BLEU's tokenizer only if the user did.
SCORES_VERSION = 2
#: At first, a digest of this stood for all the code of a user's model.
_METHODS = "the text of its methods"


def record(stored: Fields) -> Fields:
    """run.json."""
    identity = stored["identity"]
    identity.setdefault("divide_by", '"update"')
    name, _, digest = identity[_CODE].partition(" with digest ")
    identity[_CODE] = name
    stored.setdefault("code", {_METHODS: digest} if digest else {})
    stored.setdefault("origin", {"revision": None, "weights": None})
    stored.setdefault("labels_version", 1)
    stored.setdefault("scores_version", 1)
    return {"code_version": 1, "attributes": {}, "samples": [], "spared": []} | stored


def config_overrides(stored: Fields, config: Fields) -> Fields:
    """For the config.json of this run.json. "13a" was the default, and is still that for spaces."""
    tokenizer = config.get("decoding", {}).get("bleu_tokenize")
    is_old_default = stored["scores_version"] < SCORES_VERSION and tokenizer == "13a"
    return {"decoding.bleu_tokenize": None} if is_old_default else {}


def relabelled(then: dict[str, str], now: dict[str, str], corpus: str) -> dict[str, str]:
    """The settings of a run whose labels are corrected. `corpus` is the key of its digest.

    Whisper's language and task were filled in where nobody had named them.
    """
    unnamed = [key for key in ("model.language", "model.task") if now.get(key) == "null"]
    return then | {key: now[key] for key in (corpus, *unnamed)}


def with_target_vocabulary(then: dict[str, str], now: dict[str, str]) -> dict[str, str]:
    """A Marian with two vocabularies was recorded with its source's in place of its target's."""
    had_one = then.get("model.source_vocab_size") == "null"
    was_the_source = then.get("the tokenizer") == now.get("the source tokenizer", "")
    if not (had_one and was_the_source and now["model.pretrained"] != "null"):
        return then
    sizes = ("model.vocab_size", "model.source_vocab_size", "model.blank")
    return then | {key: now[key] for key in ("the tokenizer", "the vocabulary", *sizes)}


def code_as_recorded(
    stored: Fields, now: dict[str, str], whole: Callable[[], dict[str, str]], owner: Any
) -> dict[str, str]:
    """The digests of a model's code, taken as those in run.json were.

    `whole` gives them with every field of the settings that the code reads from. `owner` is the
    model's class or function.
    """
    if stored["code_version"] == CODE_VERSION:
        return now
    if _METHODS not in stored["code"]:
        return whole()
    texts = []
    for member in vars(owner).values() if inspect.isclass(owner) else [owner]:
        if inspect.isfunction(member):
            try:
                texts.append(inspect.getsource(member))
            except OSError:
                texts.append(member.__code__.co_code.hex())
    return {_METHODS: short_digest("".join(texts))}


def launch(config: Config, rows: Iterable[Fields]) -> Fields:
    """For a folder without launch.json. Scores on data that no key names were on an object."""
    scored = any("/" in key for row in rows for key in row)
    places = ("path", "mix", "dataset", "sets", "layout", "split")
    named = any(map(config.valid.get, places)) or config.data.layout or config.data.dataset
    return {"objects": ("valid",) if scored and not named else ()}


def metrics(rows: Iterable[Fields], column: str) -> list[Fields]:
    """Rows without the count of the data seen get it from their speed and time."""
    scale = USUAL_SHIFT / 3600 if column == "hours_seen" else 1
    completed = []
    seen = seconds = speed = 0.0
    for row in rows:
        speed = row.get("frames_per_second") or speed
        seen = row.get(column, seen + speed * (row["seconds"] - seconds) * scale)
        seconds = row["seconds"]
        completed.append(row | {column: seen})
    return completed


def metric_columns(columns: list[str], rows: list[Fields]) -> list[str]:
    """A run that never counted its skipped updates gets no empty column for them."""
    counted = not rows or "skipped" in rows[-1]
    return [name for name in columns if counted or name != "skipped"]


def checkpoint(stored: Fields, read_rows: Callable[[], list[Fields]], column: str) -> Fields:
    """A checkpoint that training goes on from. `read_rows` gives the run's metrics."""
    if "data_seen" not in stored:
        rows = [row for row in read_rows() if row["step"] <= stored["step"]]
        last = metrics([*rows, {"seconds": stored["seconds"]}], column)[-1]
        stored["data_seen"] = last[column]
    stored.setdefault("labels_version", 1)
    stored.setdefault("more_optimizers", [])
    return {"bad_items": [], "skips": {}, "score_due": False, "best": None} | stored


def average(stored: Fields) -> Fields:
    """average.pt. Where it does not say how far its run had come, it is never taken as outdated."""
    return {"last_epoch": float("inf")} | stored
