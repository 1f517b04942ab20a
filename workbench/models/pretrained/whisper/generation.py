"""Whisper's generation config, which decides how it decodes here and in an export."""

from typing import Any

from workbench.corpus.corpus import Corpus
from workbench.models.pretrained.parts import Parts
from workbench.models.pretrained.whisper.vocabulary import TRANSCRIBE, SpecialTokens

_LISTS = ("suppress_tokens", "begin_suppress_tokens")


def complete(parts: Parts, special: SpecialTokens) -> tuple[str | None, str | None]:
    """Add what older fine-tuned models lack. Returns the model's default language and task."""
    generation, tokenizer = parts.generation, parts.tokenizer
    generation.no_timestamps_token_id = special.no_timestamps
    generation.is_multilingual = bool(special.languages)
    for name in (*_LISTS, "forced_decoder_ids"):  # so that there is one place that says
        if hasattr(parts.config, name):
            setattr(parts.config, name, None)
    generation.forced_decoder_ids = None
    if not special.languages:
        return "en", None
    generation.lang_to_id = {f"<|{code}|>": i for code, i in special.languages.items()}
    generation.task_to_id = special.tasks
    language = getattr(generation, "language", None) or tokenizer.language
    task = getattr(generation, "task", None) or tokenizer.task
    return language, None if task == TRANSCRIBE else task


def set_defaults(parts: Parts, language: str | None, task: str | None) -> None:
    """Without a language, transformers detects it."""
    if not parts.generation.is_multilingual:
        return
    defaults = {"language": language, "task": task or TRANSCRIBE}
    vars(parts.generation).update(defaults)
    parts.tokenizer.language = None
    parts.tokenizer.set_prefix_tokens(**defaults, predict_timestamps=False)
    parts.tokenizer.init_kwargs |= defaults


def allow_labels(generation: Any, special: SpecialTokens, corpus: Corpus) -> None:
    """Suppress nothing that these labels teach. A prompt is given, and never written."""
    anywhere, first, latest_start = set[int](), set[int](), 0
    for item in range(len(corpus)):
        segments = special.segments(corpus.labels(item).tolist(), 0, special.window)
        latest_start = max(latest_start, segments[0].start if segments else special.window)
        first.update(segments[0].tokens[:1] if segments else [special.end])
        anywhere.update(*(one.tokens for one in segments))
    _allow(generation, anywhere, first)
    if latest_start > special.samples(special.timestamp(0) + _latest_first_step(generation)):
        generation.max_initial_timestamp_index = None


def allow_all_text(generation: Any, special: SpecialTokens) -> None:
    """For a run that has not recorded what its labels held."""
    text = set(range(special.end))
    _allow(generation, text, text)


def _latest_first_step(generation: Any) -> int:
    return getattr(generation, "max_initial_timestamp_index", None) or 0


def _allow(generation: Any, *allowed: set[int]) -> None:
    for name, own in zip(_LISTS, allowed, strict=True):
        kept = [token for token in getattr(generation, name) or () if token not in own]
        setattr(generation, name, kept or None)
