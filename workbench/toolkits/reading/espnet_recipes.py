"""What ESPnet2's recipe scripts, such as asr.sh, put in the shape files."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    #: Of the keys of `Espnet`.
    defaults: Mapping[str, Any]
    #: Its flags for `fold_length` in the order of its shape files, with their defaults.
    folds: Mapping[str, int]
    #: For a key that is the size of a vocabulary, how the flags for that vocabulary begin.
    vocabularies: Mapping[str, str]
    #: Flags by which it is recognised behind run.sh, as it is by those of `folds`.
    marks: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        """Whether it trains on tokens alone, whatever its feats_type says."""
        return bool(self.defaults["feats_type"] == "extracted")


_SPEECH = {"feats_type": "raw", "sort_by": "input"}
_TEXT = {"feats_type": "extracted", "sort_by": "target"}
_BOTH_SIDES = {"vocab_size": "tgt_", "input_size": "src_"}

RECIPES = {
    "asr.sh": Recipe(
        _SPEECH,
        {"asr_speech_fold_length": 800, "asr_text_fold_length": 150},
        {"vocab_size": ""},
        ("asr_config", "asr_args"),
    ),
    "st.sh": Recipe(
        _SPEECH,
        {"st_speech_fold_length": 800, "st_text_fold_length": 150},
        {"vocab_size": "tgt_"},
        ("st_config", "st_args"),
    ),
    "mt.sh": Recipe(_TEXT, {"mt_text_fold_length": 150}, _BOTH_SIDES, ("mt_config", "mt_args")),
    "tts.sh": Recipe(
        _SPEECH | {"sort_by": "target"},
        {"text_fold_length": 150, "speech_fold_length": 800},
        {},
        ("train_args",),
    ),
    "asr2.sh": Recipe(_TEXT | {"sort_by": "input"}, {"asr_text_fold_length": 150}, _BOTH_SIDES),
    "lm.sh": Recipe(_TEXT | {"streams": 1}, {"lm_fold_length": 150}, {"vocab_size": ""}),
}
#: Of the first stages of a speech recipe, which prepare the audio.
AUDIO_DEFAULTS = {"fs": 16_000, "min_wav_duration": 0.1, "max_wav_duration": 20}
NBPE = 30
#: For a config without its script, by the key of its model: the usual script, and its defaults.
BY_MODEL: dict[str, tuple[str, Mapping[str, Any]]] = {
    "lm": ("lm.sh", RECIPES["lm.sh"].defaults),
    "tts": ("tts.sh", RECIPES["tts.sh"].defaults),
    "svs": ("tts.sh", RECIPES["tts.sh"].defaults),
    "separator": ("enh.sh", {"feats_type": "raw", "streams": 1}),
}
