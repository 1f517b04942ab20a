"""What the datasets of fairseq's tasks count, and how they order their items."""

from typing import Literal, NamedTuple


class Task(NamedTuple):
    counts: Literal["tokens", "frames", "samples"]
    #: The defaults of `max_source_positions` and `max_target_positions`.
    positions: tuple[float, float] = (1024, 1024)
    sorts: bool = True
    #: What it does that a preview does not.
    caution: str = ""


_ANY = float("inf")
PAIRS, FRAMES = Task("tokens"), Task("frames", (6000, 1024))
#: Language models. With one sentence a row they batch as pairs do, and otherwise in blocks.
BLOCKS = Task("tokens")
_MIXED = "draws from several datasets by weight, and the preview takes each item once; see wb.mix"
_APART = "batches each language pair apart and takes a batch of each in a step; preview one pair"

TASKS = {
    **dict.fromkeys(("translation", "translation_lev", "translation_moe"), PAIRS),
    **dict.fromkeys(("translation_from_pretrained_xlm", "simul_text_to_text"), PAIRS),
    "noisy_channel_translation": PAIRS,
    "translation_from_pretrained_bart": PAIRS._replace(
        caution="adds a language token to each side, which the preview does not count"
    ),
    **dict.fromkeys(
        ("translation_multi_simple_epoch", "laser", "online_backtranslation"),
        PAIRS._replace(caution=_MIXED),
    ),
    **dict.fromkeys(
        (
            *("multilingual_translation", "multilingual_translation_latent_depth"),
            "semisupervised_translation",
        ),
        PAIRS._replace(caution=_APART),
    ),
    **dict.fromkeys(
        ("sentence_prediction", "sentence_prediction_adapters", "sentence_ranking"),
        Task("tokens", (_ANY, _ANY), sorts=False),
    ),
    **dict.fromkeys(
        (
            *("language_modeling", "multilingual_language_modeling", "truncated_bptt_lm"),
            *("masked_lm", "legacy_masked_lm", "multilingual_masked_lm", "cross_lingual_lm"),
            *("denoising", "multilingual_denoising"),
        ),
        BLOCKS,
    ),
    **dict.fromkeys(("speech_to_text", "simul_speech_to_text"), FRAMES),
    "speech_to_text_head_selection": FRAMES,
    "speech_recognition": Task("frames", (_ANY, 1024)),
    "speech_to_speech": FRAMES._replace(
        caution="leaves out items by the length of their target speech, which the preview lacks"
    ),
    **dict.fromkeys(("text_to_speech", "frm_text_to_speech"), Task("frames", (1024, 1200))),
    **dict.fromkeys(
        ("speech_text_joint_to_text", "speech_text_joint_denoising"),
        FRAMES._replace(caution="adds batches of text, and the preview has those of speech alone"),
    ),
    **dict.fromkeys(
        ("audio_finetuning", "audio_pretraining", "hubert_pretraining"),
        Task("samples", (_ANY, _ANY)),
    ),
}
