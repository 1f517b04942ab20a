"""An ESPnet2 config, or a command of its trainer or of a recipe's script, such as asr.sh."""

import posixpath
import re
import shlex
from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.toolkits.espnet import TTS_HOP, Espnet
from workbench.toolkits.reading.arguments import Command, Syntax
from workbench.toolkits.reading.configs import Key, flatten, overridden
from workbench.toolkits.reading.espnet_recipes import AUDIO_DEFAULTS, BY_MODEL, NBPE, RECIPES
from workbench.toolkits.reading.reader import FIXED_EPOCH, Reader
from workbench.toolkits.reading.setting import KEYWORD, Setting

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
        if not name and script.suffix == ".sh" and script.name not in RECIPES:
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
            if unset := [word for word in inner.positional if word.startswith("$")]:
                setting.warnings.append(
                    f"the text does not set {unset[0]}, so any flags in {key.name} that it "
                    "holds are not in the preview; write them out"
                )
        super().add_configs(setting)

    def interpret(self, setting: Setting) -> None:
        iterator = setting.get("iterator_type", "sequence")
        if iterator != "sequence":
            raise WorkbenchError(
                f"iterator_type={iterator!r} cuts or draws the items by a rule that is not "
                'previewed; pass iterator_type="sequence" to preview batches of whole items'
            )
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
            setting.warnings.append(
                "the config gives no batch_size or batch_bins, so ESPnet2's default stands in; "
                "pass batch_size= if the recipe sets one"
            )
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
        return name if name in RECIPES else None
    flags = {path[0] for path in setting.written} | setting.keys.keys()
    for script, recipe in RECIPES.items():
        if recipe.marks and flags & {*recipe.marks, *recipe.folds}:
            return script
    return None


def _follow_recipe(setting: Setting, script: str) -> None:
    recipe, caller, source = RECIPES[script], setting.command.script.name, f"{script}'s"
    if caller not in ("", script):
        setting.warnings.append(
            f"{caller} passes flags of its own to {script}, which are not in the preview; "
            "pass that file as the setting to read them"
        )
    if not recipe.is_text:
        _read_frontend(setting)
        if setting.command.words:  # its first stages ran too
            setting.add_defaults(source, AUDIO_DEFAULTS)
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
    recipe = RECIPES[script]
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
    recipe = RECIPES[script]
    is_joint = setting.take("token_joint")
    for name, prefix in recipe.vocabularies.items():
        is_bpe = setting.get(f"{prefix}token_type", "bpe") == "bpe"
        if setting.get(name) or not is_bpe or (is_joint and name == "input_size"):
            continue
        if setting.is_given(f"{prefix}nbpe"):
            setting.keys[name] = setting.keys.pop(f"{prefix}nbpe")
        elif setting.get("batch_type") == "numel" and setting.command.script.name == script:
            setting.add_defaults(f"{script}'s", {name: NBPE})
    if recipe.is_text and is_joint and setting.get("vocab_size"):
        setting.imply("input_size", setting.get("vocab_size"), "token_joint")


def _follow_config(setting: Setting) -> None:
    """Without a known script, the config's model has to tell what the shape files hold."""
    sections = {path[0] for path in setting.written}
    model = next((m for m in BY_MODEL if setting.top_level(m) or f"{m}_conf" in sections), None)
    if model == "separator" and setting.get("streams"):
        model = None
    if model != "lm":
        _read_frontend(setting)
    if model:
        usual_script, defaults = BY_MODEL[model]
        setting.add_defaults(f"{usual_script}'s", defaults)
        counts_samples = setting.get("feats_type") == "raw" and _counts_lengths(setting)
        if counts_samples and not setting.get("fs"):
            setting.warnings.append(
                "the batches count samples, and the config leaves their rate to run.sh, so 16,000 "
                "a second is taken; pass fs= with the recipe's, such as 22050"
            )
        if model == "separator" and setting.get("batch_type") in ("length", "numel"):
            _warn_of_further_shape_file(setting, "each reference signal")
    elif setting.get("frontend") == "embed" and not setting.get("sort_by"):
        setting.warnings.append(
            "the config does not say which shape file comes first, so items are sorted by "
            'their source; pass sort_by="target" if the recipe is mt.sh, or else "input"'
        )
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
        setting.warnings.append(
            "the config does not say what its shape files count, so lengths are taken as "
            'frames or tokens; pass feats_type="raw" if the recipe reads audio, as asr.sh does '
            'by default, or else feats_type="extracted"'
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
