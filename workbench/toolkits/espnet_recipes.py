"""Reading an ESPnet2 config, or a command of its trainer or of a recipe's script, as asr.sh."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from workbench.errors import WorkbenchError
from workbench.toolkits.espnet import TTS_HOP, Espnet
from workbench.toolkits.reading.configs import Key, flatten, overridden
from workbench.toolkits.reading.reader import FIXED_EPOCH, Reader
from workbench.toolkits.reading.setting import KEYWORD, Setting
from workbench.toolkits.reading.shell import Command, Syntax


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

_RECIPES = {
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
_AUDIO_DEFAULTS = {"fs": 16_000, "min_wav_duration": 0.1, "max_wav_duration": 20}
_NBPE = 30
#: For a config without its script, by the key of its model: the usual script, and its defaults.
_BY_MODEL: dict[str, tuple[str, Mapping[str, Any]]] = {
    "lm": ("lm.sh", _RECIPES["lm.sh"].defaults),
    "tts": ("tts.sh", _RECIPES["tts.sh"].defaults),
    "svs": ("tts.sh", _RECIPES["tts.sh"].defaults),
    "separator": ("enh.sh", {"feats_type": "raw", "streams": 1}),
}


_TRAINER_FLAG = re.compile(
    r"(?!lm_|inference_|k2_|decode_|deepspeed_|scor|vocoder_)\w+_(config|args)"
)
_INPUT_SHAPE = re.compile(r"(src_)?speech|feats|src_text")
#: Keys that show a config to be a recipe's whole one.
_OF_A_MODEL = ("encoder", "decoder", "optim", "max_epoch", "model_conf", "encoder_conf")


class EspnetReader(Reader):
    strategy = Espnet
    sizes = ("batch_size", "batch_bins")
    aliases: ClassVar = {
        "ngpu": "world_size",
        "drop_last": "drop_last_iter",
        "fold_lengths": "fold_length",
        "frontend_conf.fs": "fs",
        "feats_extract_conf.fs": "fs",
        "tts_conf.sampling_rate": "fs",
        "svs_conf.sampling_rate": "fs",
    }
    value_aliases: ClassVar = {
        "feats_type": {
            "raw_copy": "raw",
            **dict.fromkeys(("fbank", "fbank_pitch", "stft"), "extracted"),
        }
    }
    harmless = ("seed", "shuffle_within_batch", "max_batch_size", "nll_batch_size", "audio_format")
    unsupported = ("multiple_iterator",)
    approximate: ClassVar = {
        "num_iters_per_epoch": FIXED_EPOCH,
        "speed_perturb_factors": "the recipe adds a copy of each utterance at each speed; "
        "read the corpus from its _sp folder to have them",
        "teacher_dumpdir": "a teacher's features may replace the audio in the shape files",
    }
    config_keys = ("config", "asr_config", "st_config", "mt_config", "train_config")
    syntax = Syntax(appending=("fold_length", "train_shape_file"))

    def config_name(self, setting: Setting) -> Any:
        if not setting.command.words and setting.top_level("batch_type"):
            return None  # a run's saved config names the one that it began from
        script, flags = setting.command.script, list(self.config_keys)
        if script.suffix == ".sh":
            flags += [key.name for key in _trainer_flags(setting, "_config")]
        name = next(filter(None, map(setting.top_level, flags)), None)
        if not name and script.suffix == ".sh" and script.name not in _RECIPES:
            return f"the config that {script.name} passes on"
        return name

    def add_configs(self, setting: Setting) -> None:
        script = setting.command.script
        if script.suffix == ".sh" and (key := setting.written.pop(("batch_size",), None)):
            why = f"{script.name} decodes with it, and trains by its config"
            setting.leave_aside(key, why, warn=True)
            setting.accounted.remove(key.path)  # the config's key of that name still counts
        for key in _trainer_flags(setting, "_args"):
            try:
                inner = Command(shlex.split(str(key.value))).parse(self.syntax)
            except ValueError as error:
                raise WorkbenchError(f"cannot read {key.name}: {error}") from error
            setting.written = overridden(setting.written, flatten(inner.flags, key.name))
            setting.account_for(key)
            setting.command.unexpanded += [w for w in inner.positional if w.startswith("$")]
        super().add_configs(setting)

    def interpret(self, setting: Setting) -> None:
        if kilohertz := re.fullmatch(r"(\d+(\.\d+)?)[kK]", str(setting.get("fs"))):
            setting.change("fs", round(float(kilohertz[1]) * 1000))
        if setting.is_given("fold_length"):
            setting.change("fold_length", _as_list(setting.get("fold_length")) or None)
        _read_token_lists(setting)
        _read_shape_files(setting)
        script = _recipe_script(setting)
        if script:
            _follow_recipe(setting, script)
        else:
            _follow_config(setting)
        if setting.get("batch_type") != "numel" and "$" in str(setting.get("vocab_size")):
            setting.drop("vocab_size", "only numel counts it")
        for name, key in list(setting.keys.items()):
            if name.startswith("num_splits") and (name != "num_splits_lm" or script == "lm.sh"):
                setting.drop(name, "the corpus is cut in parts, each batched apart", key.value != 1)
        if setting.top_level("optim") and not setting.keys.keys() & {*self.sizes, "batch_type"}:
            setting.add_defaults("ESPnet2's", {"batch_size": Espnet.batch_size})
        if setting.get("dist_world_size"):
            setting.drop("world_size", "dist_world_size overrides it")
            setting.drop("num_nodes", "dist_world_size overrides it")
            setting.keys["world_size"] = setting.keys.pop("dist_world_size")


def _trainer_flags(setting: Setting, ending: str) -> list[Key]:
    """A script's flags that give the config or the arguments of its main model's trainer."""
    pattern = "lm_(config|args)" if setting.command.script.name == "lm.sh" else _TRAINER_FLAG
    keys = [key for key in setting.written.values() if key.value and key.name.endswith(ending)]
    return [key for key in keys if re.fullmatch(pattern, key.name)]


def _recipe_script(setting: Setting) -> str | None:
    """By its name, or else by its flags."""
    name = setting.command.script.name
    if name not in ("", "run.sh"):
        return name if name in _RECIPES else None
    flags = {path[0] for path in setting.written} | setting.keys.keys()
    for script, recipe in _RECIPES.items():
        if recipe.marks and flags & {*recipe.marks, *recipe.folds}:
            return script
    return None


def _follow_recipe(setting: Setting, script: str) -> None:
    recipe, caller, source = _RECIPES[script], setting.command.script.name, f"{script}'s"
    if caller not in ("", script):
        setting.warnings.append(
            f"{caller} passes flags of its own to {script}, which are not in the preview; "
            "pass that file as the setting to read them"
        )
    if not recipe.is_text:
        _read_frontend(setting)
        if setting.command.words:  # its first stages ran too
            setting.add_defaults(source, _AUDIO_DEFAULTS)
    elif "feats_type" in setting.keys and setting.keys["feats_type"].source != KEYWORD:
        setting.drop("feats_type", f"{script} trains on tokens")
    setting.add_defaults(source, {**recipe.defaults, "world_size": 1})
    _read_fold_lengths(setting, script)
    _read_vocabularies(setting, script)
    if script == "st.sh" and setting.get("use_src_lang", True):
        _warn_of_further_shape_file(setting, "st.sh's shape file of source transcripts")
    if setting.get("num_ref", 1) != 1:
        _warn_of_further_shape_file(setting, "the text of each further speaker of num_ref")


def _read_fold_lengths(setting: Setting, script: str) -> None:
    """A script's flags count frames, which it turns into samples for raw audio."""
    recipe = _RECIPES[script]
    hop = setting.take_number("n_shift", TTS_HOP) if script == "tts.sh" else 100
    is_raw = setting.get("feats_type") == "raw"
    given, folds = list(filter(setting.is_given, recipe.folds)), []
    for flag, default in recipe.folds.items():
        fold = setting.take_number(flag, default)
        folds.append(fold * hop if is_raw and "speech" in flag else fold)
    if len(folds) == 1:  # one flag serves both sides
        folds *= 2
    if given:
        setting.imply("fold_length", folds, " and ".join(given))
    elif setting.get("batch_type", "folded") == "folded" and recipe.defaults["sort_by"] == "target":
        setting.add_defaults(f"{script}'s", {"fold_length": folds})


def _read_vocabularies(setting: Setting, script: str) -> None:
    recipe = _RECIPES[script]
    is_joint = setting.take("token_joint")
    for name, prefix in recipe.vocabularies.items():
        is_bpe = setting.get(f"{prefix}token_type", "bpe") == "bpe"
        if setting.get(name) or not is_bpe or (is_joint and name == "input_size"):
            continue
        if setting.is_given(f"{prefix}nbpe"):
            setting.keys[name] = setting.keys.pop(f"{prefix}nbpe")
        elif setting.get("batch_type") == "numel" and setting.command.script.name == script:
            setting.add_defaults(f"{script}'s", {name: _NBPE})
    if recipe.is_text and is_joint and setting.get("vocab_size"):
        setting.imply("input_size", setting.get("vocab_size"), "token_joint")


def _follow_config(setting: Setting) -> None:
    """Without a known script, the config's model has to tell what the shape files hold."""
    sections = {path[0] for path in setting.written}
    model = next((m for m in _BY_MODEL if setting.top_level(m) or f"{m}_conf" in sections), None)
    if model == "separator" and setting.get("streams"):
        model = None
    if model != "lm":
        _read_frontend(setting)
    if model:
        usual_script, defaults = _BY_MODEL[model]
        setting.add_defaults(f"{usual_script}'s", defaults)
        counts_samples = setting.get("feats_type") == "raw" and _counts_lengths(setting)
        if counts_samples and not setting.get("fs"):
            _warn_of_open_key(setting, "16,000 samples a second", "fs= with the recipe's rate")
        if model == "separator" and setting.get("batch_type") in ("length", "numel"):
            _warn_of_further_shape_file(setting, "each reference signal")
    elif setting.get("frontend") == "embed" and not setting.get("sort_by"):
        _warn_of_open_key(setting, "the source to sort by", 'sort_by="target" for mt.sh')
    script = setting.command.script
    if script.suffix == ".sh":
        if not setting.get("input_size"):
            setting.add_defaults("asr.sh's", {"feats_type": "raw"})
        setting.warnings.append(
            f"what {script.name} puts in the shape files and leaves out is not known, so "
            "the preview may differ; pass the run's saved config.yaml instead"
        )
    if pieces := setting.get("nbpe"):
        setting.imply("vocab_size", setting.take("nbpe"), f"nbpe={pieces}")

    has_model = any(setting.top_level(name) or setting.has_section(name) for name in _OF_A_MODEL)
    is_whole = has_model or "speech_shape" in str(setting.top_level("train_shape_file"))
    has_unit = setting.get("feats_type") or setting.get("input_size")
    if is_whole and not has_unit and setting.get("batch_type", "folded") in ("folded", "length"):
        _warn_of_open_key(setting, "frames or tokens", 'feats_type="raw" for audio, or "extracted"')


def _warn_of_open_key(setting: Setting, assumed: str, fix: str) -> None:
    setting.warnings.append(
        f"the config leaves its shape files to the recipe, and the preview takes {assumed}; "
        f"pass {fix}"
    )


def _read_frontend(setting: Setting) -> None:
    has_frontend = setting.get("frontend") or setting.has_section("frontend_conf")
    if setting.get("frontend") == "embed":
        setting.add_defaults("the source is text", {"feats_type": "extracted"})
    elif setting.get("input_size"):
        if has_frontend:
            setting.add_defaults("input_size implies it", {"feats_type": "extracted"})
    elif has_frontend or setting.has_section("feats_extract_conf"):
        setting.add_defaults("the config has a frontend", {"feats_type": "raw"})


def _read_token_lists(setting: Setting) -> None:
    sizes = {"token_list": "vocab_size"}
    if setting.get("frontend") == "embed":
        sizes["src_token_list"] = "input_size"
    for name, size in sizes.items():
        tokens = setting.get(name)
        if isinstance(tokens, str) and (path := setting.locate(tokens)):
            tokens = path.read_bytes().splitlines()
        if isinstance(tokens, list):
            setting.account_for(setting.keys.pop(name))
            setting.imply(size, len(tokens), f"the length of {name}")


def _read_shape_files(setting: Setting) -> None:
    """Their names tell which is which, and their first lines what they count."""
    files: dict[str, str] = {}
    for file in map(str, _as_list(setting.take("train_shape_file") or [])):
        name = posixpath.basename(file)
        is_target = name.startswith("text") or ("input" in files and not _INPUT_SHAPE.match(name))
        side = "target" if is_target else "input"
        if side in files:
            _warn_of_further_shape_file(setting, f"the shape file {name}")
        files.setdefault(side, file)
    if files:
        setting.imply("streams", len(files), "train_shape_file")
        setting.imply("sort_by", next(iter(files)), "the first train_shape_file")
    for side, file in files.items():
        path = setting.locate(file)
        if path is None:
            continue
        with path.open(errors="replace") as lines:
            shape = re.fullmatch(r"\S+\s+\d+(?:,(\d+))?\s*", next(lines, ""))
        if shape is None:
            continue
        width = int(shape[1] or 1)
        if side == "target":
            if shape[1] or setting.get("batch_type") == "numel":
                setting.imply("vocab_size", width, path.name)
        elif "speech" in path.name and width == 1:
            setting.imply("feats_type", "raw", path.name)
        elif shape[1]:
            setting.imply("input_size", width, path.name)


def _warn_of_further_shape_file(setting: Setting, what: str) -> None:
    """The preview has two at most, so any further fold lengths go too."""
    if _counts_lengths(setting):
        setting.warnings.append(
            f"{what} counts towards a batch too, and is not in the preview, which has inputs "
            "and targets only; real batches are smaller"
        )
    folds = setting.keys.get("fold_length")
    if folds and folds.value and folds.source != KEYWORD:
        setting.change("fold_length", folds.value[:2])


def _counts_lengths(setting: Setting) -> bool:
    return setting.get("batch_type") not in ("sorted", "unsorted")


def _as_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) or not hasattr(value, "__len__") else list(value)
