"""The names that toolkits and people give to columns, as `column_key` spells them.

Within each list, the first name that a manifest has wins.
"""

import itertools
from collections.abc import Iterable

from workbench.corpus.manifests.manifest import column_key
from workbench.corpus.manifests.options import Options


def _names(*parts: str) -> tuple[str, ...]:
    """Every way to join a word of each part. A dot stands for no word."""
    choices = itertools.product(*map(str.split, parts))
    return tuple("_".join(word for word in words if word != ".") for words in choices)


_OF = "audio wav speech clip utt utterance segment file recording original mix mixture"
_TIMES = " ".join(
    (*_names(f". {_OF}", "duration dur length len"), "time", "duration_in", "length_in")
)
_FRAMES = "n_frames num_frames nframes frames frame_count num_frame"
_SAMPLES = "num_samples n_samples nsamples samples sample_count"
#: The endings by which a column states its unit.
_ENDINGS = {
    "frames": "frames frame",
    "samples": "samples sample",
    "milliseconds": "ms msec millis milliseconds",
    "seconds": "s sec secs second seconds",
    "minutes": "min mins minutes",
}

IDS = _names(
    "id utt_id uttid utterance_id utt key audio_id segment_id uid name sid file_id clip_id "
    "mixture_id"
)
PATHS = (
    *_names("feat feats feature_file features audio_filepath wav audio"),
    *_names("audio wav feat clip mixture", "path file filepath filename file_path name"),
    *_names("path filepath file_path file_name filename file clip fname src_audio mix_wav"),
)
#: Columns that hold a path in some toolkits and a sentence in others.
SOURCES = _names("source src src_text source_text")
TEXTS = _names(
    "tgt_text text txt wrd words transcript transcription sentence normalized_text "
    "raw_transcription text_tn trg tgt target_text translation target answer"
)
#: Those of `TEXTS` that are a translation where a transcript stands beside them.
TRANSLATIONS = _names("tgt_text trg tgt target_text translation target answer")
TEXT_FILES = _names("text txt transcript transcription", "filepath path file file_path filename")
TARGET_LANGUAGES = _names("target tgt trg", "lang language")
CHANNELS = _names(
    "channel chan channel_id channel_index channel_idx channel_selector audio_channel ch side"
)
COUNTS_OR_CHANNELS = _names("channels channel_num channel_number")
#: Fields of words that are never a transcript.
NEVER_TEXTS = (*CHANNELS, *TARGET_LANGUAGES, *_names("gender sex age accent accents split subset"))
TARGET_LENGTHS = _names(
    "target_len target_length target_lengths tgt_len tgt_length trg_len output_len output_length "
    "olen label_len label_length text_len text_length target_tokens tgt_tokens"
)
#: The names of what `Corpus.columns` keeps.
COLUMNS = {
    "speaker": _names("speaker speaker_id spk spk_id spkid client_id"),
    "language": _names("language lang locale source_lang src_lang"),
    "task": _names("task taskname"),
}
COLUMN_NAMES = tuple(name for spellings in COLUMNS.values() for name in spellings)
RATES = _names("sample_rate sampling_rate samplerate sr")


def _timed(stems: str) -> dict[str, str | None]:
    """Names for a point in time, with the unit that each states."""
    stated = {name: unit for unit, ends in _ENDINGS.items() for name in _names(stems, ends)}
    return {**dict.fromkeys(stems.split()), **stated}


STARTS, ENDS = (
    _timed("offset start start_time begin begin_time start_seg onset onset_time offset_time"),
    _timed("end end_time stop end_seg"),
)
DURATIONS = (*_names("duration durations dur"), *_names(f"{_OF} src source", "duration dur"))
#: Length columns and the unit that their name suggests; "length" suggests none.
LENGTHS = {
    name: unit
    for unit, names in (
        ("frames", _names(". src source input feat audio", _FRAMES)),
        ("samples", _names(f". src source input {_OF}", _SAMPLES)),
        *((unit, _names(_TIMES, endings)) for unit, endings in _ENDINGS.items()),
        ("milliseconds", _names("ms milliseconds")),
        ("seconds", ("seconds", "secs", *DURATIONS)),
        ("length", _names("input_len input_length input_lengths ilen source_len")),
        ("length", _names("length lengths len")),
        ("length", _names(f"{_OF} feat feats", "length len lengths")),
        ("length", ("feat_shape",)),
        ("tokens", _names("src_len src_length source_length src_tokens source_tokens")),
        ("tokens", _names("num_tokens n_tokens num_words n_words")),
    )
    for name in names
}
#: DeepSpeech lists the bytes of each 16-bit mono WAV file instead of a length.
FILE_SIZE = "wav_filesize"
NUMERIC = frozenset((*LENGTHS, *TARGET_LENGTHS, *STARTS, *ENDS, *RATES, FILE_SIZE))
_KNOWN = NUMERIC.union(IDS, PATHS, SOURCES, TEXTS, TEXT_FILES, COLUMN_NAMES)


def wanted(options: Options) -> frozenset[str]:
    """The columns whose names mean something to a reader."""
    chosen = options.length_column, options.text_column, options.input_column
    return _KNOWN.union(column_key(name) for name in (*chosen, *options.start_and_end) if name)


def describes_items(keys: Iterable[str], options: Options) -> bool:
    """Whether these column keys are those of a header."""
    chosen = column_key(options.length_column or "")
    return any(key in LENGTHS or key in PATHS or key in ENDS or key == chosen != "" for key in keys)
