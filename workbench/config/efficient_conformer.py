"""Efficient Conformer's own JSON configs, translated to ours so that no key is silently ignored."""

from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, require_choice, require_int, suggest, warn

Keys = dict[str, Any]

_COMMON = ("model_name", "tokenizer_params", "training_params", "decoding_params")
_SECTIONS = {
    "CTC": ("encoder_params",),
    "InterCTC": ("encoder_params",),
    "Transducer": ("encoder_params", "decoder_params", "joint_params"),
    "LM": ("lm_params",),
}


def _under(section: str, **names: str) -> dict[str, str]:
    """Their names to our dotted keys in one section. "" stands for the same name."""
    return {theirs: f"{section}.{ours or theirs}".lstrip(".") for theirs, ours in names.items()}


_DECODER = _under(
    "model.decoder",
    arch="",
    dim_model="width",
    num_layers="blocks",
    num_blocks="blocks",
    ff_ratio="",
    num_heads="heads",
    Pdrop="dropout",
    relative_pos_enc="relative",
) | {"vocab_size": "model.vocab_size", "max_consec_dec_step": "decoding.max_symbols"}

#: Their key to ours, where the value carries over.
_RENAMED = {
    "encoder_params": _under(
        "model.encoder",
        arch="",
        num_blocks="blocks",
        dim_model="width",
        ff_ratio="",
        num_heads="heads",
        kernel_size="kernel",
        Pdrop="dropout",
        relative_pos_enc="relative",
        conv_stride="stride",
        strided_blocks="",
        expand_blocks="",
        att_group_size="group_size",
        subsampling_module="subsampling",
        subsampling_filters="",
        subsampling_kernel_size="subsampling_kernel",
        subsampling_norm="",
        subsampling_act="",
    )
    | _under("features", n_mels="bands", mean="", std="")
    | _under("augment", mF="band_masks", F="band_width", mT="time_masks", pS="time_share")
    | _under("model", interctc_blocks=""),
    "decoder_params": _DECODER,
    "lm_params": _DECODER,
    "joint_params": _under("model.joint", joint_mode="mode", dim_model="width", act=""),
    "tokenizer_params": _under(
        "tokenizer", tokenizer_path="path", vocab_type="kind", vocab_size="size"
    ),
    "training_params": _under("", epochs="", accumulated_steps="accumulate")
    | _under("batching", batch_size="")
    | _under("optimizer", optimizer="kind", eps="", weight_decay="", momentum="")
    | _under("schedule", lr_schedule="kind", lr_value="", lr_values="", decay_steps="", K="")
    | _under(
        "schedule", schedule_dim="", warmup_steps="", lr_max="", lr_min="", alpha="", end_step=""
    )
    | _under(
        "model", interctc_lambda="interctc_weight", vn_start_step="noise_start", vn_std="noise_std"
    )
    | _under("data", training_dataset="layout", training_dataset_path="path", num_workers="workers")
    | _under("data", train_audio_max_length="max_input", train_label_max_length="max_target")
    | _under("valid", evaluation_dataset="layout", evaluation_dataset_path="path")
    | _under("valid", eval_audio_max_length="max_input", eval_label_max_length="max_target")
    | _under("valid", evaluation_split="split", batch_size_eval="batching.batch_size"),
    "decoding_params": _under(
        "decoding",
        beam_size="",
        tmp="temperature",
        lm_config="lm",
        lm_weight="",
        lm_tmp="lm_temperature",
    ),
}
#: Read by `translate` itself. Positions are computed as needed, so they have no maximum.
_SPECIAL = (
    *("normalize", "spec_augment", "subsampling_layers", "max_pos_encoding"),
    *("mixed_precision", "beta1", "beta2", "lm_mode"),
)
#: The only value that is supported.
_FIXED = {
    "sample_rate": 16000,
    "win_length_ms": 25,
    "hop_length_ms": 10,
    "n_fft": 512,
    "att_stride": 1,
    **dict.fromkeys(("att_kernel_size", "linear_att", "causal", "left_context", "right_context")),
    **dict.fromkeys(("callback_path_encoder", "encoder_frozen_steps")),
}
_UNUSED = {
    **dict.fromkeys(
        ("ngram_path", "ngram_alpha", "ngram_beta", "ngram_offset"), "n-gram files are not used"
    ),
    "callback_path": "checkpoints go to the run folder",
}
_NO_LM = "to fuse a language model, set decoding.lm to its run folder"
_NAMES = {"RNN": "lstm", None: "none"}


def owns(key: str) -> bool:
    """Whether a dotted key is one of theirs."""
    return key.partition(".")[0] in (*_RENAMED, "model_type", "model_name")


def translate(theirs: Keys) -> Keys:
    kind = theirs["model_type"]
    require_choice("model_type", kind, _SECTIONS)
    needed = (*_COMMON, *_SECTIONS[kind])
    if missing := [name for name in needed if name not in theirs]:
        raise WorkbenchError(f"a {kind} config needs {', '.join(missing)}")
    flat: Keys = {
        "name": theirs["model_name"],
        "model.type": kind,
        "clip": None,
        "keep_epochs": 10,
        "tokenizer.lowercase": True,
        "features.kind": "centred",
        "optimizer.weight_decay": 0.0,
        "batching.strategy": "FixedSize",
        "batching.drop_last": True,
        "valid.batching.strategy": "FixedSize",
        "valid.batching.batch_size": 8,
        "valid.batching.shuffle_items": False,
    }
    unused: dict[str, str] = {}
    for section, keys in theirs.items():
        require_choice("config key", section, ("model_type", "model_name", *_RENAMED))
        if section in _RENAMED and section not in needed:
            unused[section] = f"a {kind} model has no such part"
        elif section in _RENAMED:
            _rename(section, keys, flat, unused)
    _adapt(theirs, flat, unused)
    if unused:
        reasons = {why: [k for k in unused if unused[k] == why] for why in unused.values()}
        listed = "; ".join(f"{', '.join(keys)} ({why})" for why, keys in reasons.items())
        warn(f"these config keys are not used: {listed}")
    ours: Keys = {}
    for dotted, value in flat.items():
        *sections, last = dotted.split(".")
        node = ours
        for name in sections:
            node = node.setdefault(name, {})
        node[last] = value
    return ours | {"test": dict(ours["valid"])}


def _rename(section: str, keys: Keys, flat: Keys, unused: dict[str, str]) -> None:
    if not isinstance(keys, dict):
        raise WorkbenchError(f"{section} must hold keys and values, got {keys!r}")
    for key, value in keys.items():
        if key in _RENAMED[section]:
            if key in ("arch", "act", "subsampling_module"):
                value = _NAMES.get(value, str(value).lower())
            flat[_RENAMED[section][key]] = value
        elif key in _UNUSED:
            unused[key] = _UNUSED[key]
        elif key in _FIXED:
            if (value or None) != _FIXED[key]:
                fix = f"only {_FIXED[key]} is" if _FIXED[key] else "remove it"
                raise WorkbenchError(f"{section}.{key}={value!r} is not supported; {fix}")
        elif key not in _SPECIAL:
            known = [*_RENAMED[section], *_SPECIAL, *_UNUSED]
            raise WorkbenchError(f"unknown config key {section}.{key}; {suggest(key, known)}")


def _adapt(theirs: Keys, flat: Keys, unused: dict[str, str]) -> None:
    """The keys whose values differ in form or unit."""
    encoder, training = theirs.get("encoder_params", {}), theirs["training_params"]
    flat["precision"] = "mixed" if training.get("mixed_precision") else "fp32"
    flat["optimizer.betas"] = training.get("beta1", 0.9), training.get("beta2", 0.999)
    flat["features.normalize"] = "fixed" if encoder.get("normalize") else "none"
    if not encoder.get("spec_augment"):
        flat["augment.band_masks"] = flat["augment.time_masks"] = 0
    filters = encoder.get("subsampling_filters", [])
    if encoder.get("subsampling_layers", len(filters)) != len(filters):
        raise WorkbenchError(
            f"subsampling_layers is {encoder['subsampling_layers']}, but subsampling_filters "
            f"lists {len(filters)}; give one for each layer"
        )
    for key in ("data.max_input", "valid.max_input"):
        if flat.get(key) is not None:
            flat[key] = (require_int("audio_max_length", flat[key], 400) - 240) // 160  # as frames
    can_fuse = flat["model.type"] == "Transducer" and Path(str(flat.get("decoding.lm"))).is_dir()
    if "decoding.lm" in flat and not can_fuse:
        for key in ("lm_config", "lm_weight", "lm_tmp"):
            if flat.pop(_RENAMED["decoding_params"][key], None) is not None:
                unused[key] = _NO_LM
    path = flat.get("tokenizer.path")
    if path and not Path(path).exists():
        del flat["tokenizer.path"]
        unused["tokenizer_path"] = "there is no such file, so one is trained in the run folder"
