"""An ESPnet2 config, or a command of its trainer or of a recipe's script, such as asr.sh."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from workbench.errors import WorkbenchError
from workbench.toolkits.espnet import TTS_HOP, Espnet
from workbench.toolkits.reading.arguments import Syntax, arguments
from workbench.toolkits.reading.configs import flat, overridden
from workbench.toolkits.reading.found import KEYWORD, Found
from workbench.toolkits.reading.reader import Reader


class _Recipe(NamedTuple):
    #: How its flags for the trainer's config and arguments begin.
    prefix: str
    #: Its flags for `fold_length` in the order of its shape files, with their defaults.
    folds: Mapping[str, int]
    #: How its flags for the targets' tokens begin; None if it makes no vocabulary of a set size.
    tokens: str | None = ""
    sort_by: str = "input"
    #: Whether it trains on tokens alone, whatever its feats_type says.
    is_text: bool = False


_RECIPES = {
    "asr.sh": _Recipe("asr", {"asr_speech_fold_length": 800, "asr_text_fold_length": 150}),
    "st.sh": _Recipe("st", {"st_speech_fold_length": 800, "st_text_fold_length": 150}, "tgt_"),
    "mt.sh": _Recipe("mt", {"mt_text_fold_length": 150}, "tgt_", "target", True),
    "asr2.sh": _Recipe("asr", {"asr_text_fold_length": 150}, "tgt_", "input", True),
    "lm.sh": _Recipe("lm", {"lm_fold_length": 150}, "", "target", True),
    "tts.sh": _Recipe(
        "train", {"text_fold_length": 150, "speech_fold_length": 800}, None, "target"
    ),
}
_CONFIG_FLAG = re.compile(
    r"(?!lm_|inference_|k2_|decode_|deepspeed_|scor|vocoder_)\w+_(config|args)"
)
_INPUT_SHAPE = re.compile(r"(src_)?speech|feats|src_text")
#: Keys that show a config to be a recipe's whole one.
_OF_A_MODEL = ("encoder", "decoder", "optim", "max_epoch", "model_conf", "encoder_conf")
_SPLIT = "the corpus is cut in parts, each batched apart"


class EspnetReader(Reader):
    kind = Espnet
    aliases: ClassVar[Mapping[str, str]] = {
        "ngpu": "world_size",
        "drop_last": "drop_last_iter",
        "fold_lengths": "fold_length",
        "frontend_conf.fs": "fs",
        "feats_extract_conf.fs": "fs",
        "tts_conf.sampling_rate": "fs",
        "svs_conf.sampling_rate": "fs",
    }
    harmless = ("seed", "shuffle_within_batch", "max_batch_size", "nll_batch_size", "audio_format")
    unsupported = ("multiple_iterator",)
    partial: ClassVar[Mapping[str, str]] = {
        "num_iters_per_epoch": "it makes an epoch so many batches; the preview is of one pass",
        "speed_perturb_factors": "the recipe adds a copy of each utterance at each speed; "
        "read the corpus from its _sp folder to have them",
    }
    sizes = ("batch_size", "batch_bins")
    config_keys = ("config", "asr_config", "st_config", "mt_config", "train_config")
    syntax = Syntax(appending=("fold_length", "train_shape_file"))

    def config_named(self, found: Found) -> Any:
        if not found.words and found.top("batch_type"):
            return None  # a run's saved config names the one that it began from
        flags = list(self.config_keys)
        if found.script.suffix == ".sh":
            names = (place[0] for place in found.written if _is_for_trainer(place[0], found))
            flags += [name for name in names if name.endswith("_config")]
        name = next(filter(None, map(found.top, flags)), None)
        if not name and found.script.suffix == ".sh" and found.script.name not in _RECIPES:
            return f"the config that {found.script.name} passes on"
        return name

    def prepare(self, found: Found) -> None:
        if found.script.suffix == ".sh" and (key := found.written.pop(("batch_size",), None)):
            why = f"{found.script.name} decodes with it, and trains by its config"
            found.leave(key, why)
            found.not_previewed("--batch_size", why)
            found.dealt_with.remove(key.place)  # the config's key of that name still counts
        for key in list(found.written.values()):
            if key.name.endswith("_args") and _is_for_trainer(key.name, found) and key.value:
                try:
                    inner = arguments(shlex.split(str(key.value)), self.syntax)
                except ValueError as error:
                    raise WorkbenchError(f"cannot read {key.name}: {error}") from error
                found.written = overridden(found.written, flat(inner.keys, key.name))
                found.dealt_with.add(key.place)
                if hidden := [word for word in inner.others if word.startswith("$")]:
                    found.cautions.append(
                        f"the text does not set {hidden[0]}, so any flags in {key.name} that it "
                        "holds are not in the preview; write them out"
                    )

    def settle(self, found: Found) -> None:
        if (kind := found.get("iterator_type", "sequence")) != "sequence":
            raise WorkbenchError(
                f"iterator_type={kind!r} cuts or draws the items by a rule that is not previewed; "
                'pass iterator_type="sequence" to preview batches of whole items'
            )
        if (kind := found.get("feats_type")) in ("fbank", "fbank_pitch", "stft", "raw_copy"):
            found.change("feats_type", "raw" if kind == "raw_copy" else "extracted")
        if match := re.fullmatch(r"(\d+(\.\d+)?)[kK]", str(found.get("fs"))):
            found.change("fs", round(float(match[1]) * 1000))
        if (given := found.get("fold_length")) is not None:
            found.change("fold_length", [given] if _is_single(given) else list(given) or None)
        self._read_token_list(found)
        self._read_shape_files(found)
        script = self._script(found)
        if script == "lm.sh" or (not script and _has_model(found, "lm")):
            for name, value in ("feats_type", "extracted"), ("streams", 1), ("sort_by", "target"):
                found.default(name, value, "a language model has only text")
        elif found.get("frontend") == "embed" or (script and _RECIPES[script].is_text):
            found.default("feats_type", "extracted", "the source is text")
        elif found.get("input_size"):
            if found.get("frontend") or found.has_section("frontend_conf"):
                found.default("feats_type", "extracted", "input_size implies it")
        elif found.get("frontend") or found.has_section("frontend_conf", "feats_extract_conf"):
            found.default("feats_type", "raw", "the config has a frontend")
        if script:
            self._as_recipe(found, script)
        elif _has_model(found, "tts", "svs"):
            found.default("sort_by", "target", "tts.sh's")
            found.default("feats_type", "raw", "tts.sh's")
            self._check_rate(found)
        elif _has_model(found, "separator") and not found.get("streams"):
            found.default("feats_type", "raw", "enh.sh's")
            found.default("streams", 1, "enh.sh's")
            self._check_rate(found)
            if found.get("batch_type") in ("length", "numel"):
                self._uncounted(found, "each reference signal")
        elif found.get("frontend") == "embed" and not found.get("sort_by"):
            found.cautions.append(
                "the config does not say which shape file comes first, so items are sorted by "
                'their source; pass sort_by="target" if the recipe is mt.sh, or else "input"'
            )
        if not script and found.script.suffix == ".sh":
            if not found.get("input_size"):
                found.default("feats_type", "raw", "asr.sh's")
            found.cautions.append(
                f"what {found.script.name} puts in the shape files and leaves out is not known, so "
                "the preview may differ; pass the run's saved config.yaml instead"
            )
        if (pieces := found.get("nbpe")) and not script:
            found.imply("vocab_size", found.take("nbpe"), f"nbpe={pieces}")
        if found.get("batch_type") != "numel" and "$" in str(found.get("vocab_size")):
            found.drop("vocab_size", "only numel counts it")
        splits = "num_splits" if script == "lm.sh" else "num_splits(?!_lm)"
        for name in [name for name in found.keys if re.match(splits, name)]:
            found.drop(name, _SPLIT, caution=found.get(name) != 1)
        if not found.keys.keys() & {*self.sizes, "batch_type"} and found.top("optim"):
            found.default("batch_size", Espnet.batch_size, "ESPnet2's")
            found.cautions.append(
                "the config gives no batch_size or batch_bins, so ESPnet2's default stands in; "
                "pass batch_size= if the recipe sets one"
            )
        self._check_unit(found)
        if found.get("dist_world_size"):
            found.drop("world_size", "dist_world_size overrides it")
            found.drop("num_nodes", "dist_world_size overrides it")
            found.keys["world_size"] = found.keys.pop("dist_world_size")

    def _script(self, found: Found) -> str | None:
        """The recipe's script, by its name or else by its flags."""
        if found.script.name in _RECIPES:
            return found.script.name
        names = {place[0] for place in found.written} | set(found.keys)
        for script in ("asr.sh", "st.sh", "mt.sh", "tts.sh"):
            recipe = _RECIPES[script]
            own = {f"{recipe.prefix}_config", f"{recipe.prefix}_args"} - {"train_config"}
            if names & {*own, *recipe.folds} and found.script.name in ("", "run.sh"):
                return script
        return None

    def _check_rate(self, found: Found) -> None:
        """Recipes of synthesis and separation often have another rate than 16 kHz."""
        counted = found.get("batch_type") not in ("sorted", "unsorted")
        if counted and found.get("feats_type") == "raw" and not found.get("fs"):
            found.cautions.append(
                "the batches count samples, and the config leaves their rate to run.sh, so 16,000 "
                "a second is taken; pass fs= with the recipe's, such as 22050"
            )

    def _as_recipe(self, found: Found, script: str) -> None:
        recipe, whose = _RECIPES[script], f"{script}'s"
        if found.script.name not in ("", script):
            found.cautions.append(
                f"{found.script.name} passes flags of its own to {script}, which are not in the "
                "preview; pass that file as the setting to read them"
            )
        found.default("sort_by", recipe.sort_by, whose)
        found.default("world_size", 1, whose)
        if recipe.is_text:
            if "feats_type" in found.keys and found.keys["feats_type"].source != KEYWORD:
                found.drop("feats_type", f"{script} trains on tokens")
        else:
            found.default("feats_type", "raw", whose)
            if found.words:  # its first stages ran too
                found.default("fs", 16_000, whose)
                found.default("min_wav_duration", 0.1, whose)
                found.default("max_wav_duration", 20, whose)
        hop = found.take_number("n_shift", TTS_HOP) if script == "tts.sh" else 100
        hop = hop if found.get("feats_type") == "raw" else 1
        given = [name for name in recipe.folds if found.get(name) is not None]
        folds = [
            found.take_number(name, usual) * (hop if "speech" in name else 1)
            for name, usual in recipe.folds.items()
        ]
        folds *= 2 // len(folds)
        if given:
            found.imply("fold_length", folds, " and ".join(given))
        elif found.get("batch_type", "folded") == "folded" and recipe.sort_by == "target":
            found.default("fold_length", folds, whose)
        sides = {"vocab_size": recipe.tokens}
        is_joint = found.take("token_joint")
        if script in ("mt.sh", "asr2.sh") and not is_joint:
            sides["input_size"] = "src_"
        for name, side in sides.items():
            if side is None or found.get(name) or found.get(f"{side}token_type", "bpe") != "bpe":
                continue
            if found.get(f"{side}nbpe") is not None:
                found.keys[name] = found.keys.pop(f"{side}nbpe")
            elif found.get("batch_type") == "numel" and found.script.name == script:
                found.default(name, 30, whose)
        if recipe.is_text and is_joint and found.get("vocab_size"):
            found.imply("input_size", found.get("vocab_size"), "token_joint")
        if script == "st.sh" and found.get("use_src_lang", True):
            self._uncounted(found, "st.sh's shape file of source transcripts")
        if found.get("num_ref", 1) != 1:
            self._uncounted(found, "the text of each further speaker of num_ref")
        if script == "tts.sh":
            why = "a teacher's features may take the place of the audio in the shape files"
            found.drop("teacher_dumpdir", why, caution=True)

    def _read_token_list(self, found: Found) -> None:
        for name, size in ("token_list", "vocab_size"), ("src_token_list", "input_size"):
            tokens = found.get(name)
            if isinstance(tokens, str) and (path := found.locate(tokens)):
                tokens = path.read_bytes().splitlines()
            is_source = name == "token_list" or found.get("frontend") == "embed"
            if isinstance(tokens, list) and is_source:
                found.dealt_with.add(found.keys.pop(name).place)
                found.imply(size, len(tokens), f"the length of {name}")

    def _read_shape_files(self, found: Found) -> None:
        """Their names tell which is which, and their first lines what they count."""
        files = found.take("train_shape_file") or []
        files = [str(file) for file in ([files] if _is_single(files) else files)]
        sides: dict[str, str] = {}
        for file in files:
            name = posixpath.basename(file)
            side = "target" if name.startswith("text") else "input"
            if not (name.startswith("text") or _INPUT_SHAPE.match(name)) and "input" in sides:
                side = "target"
            if side in sides:
                self._uncounted(found, f"the shape file {name}")
            sides.setdefault(side, file)
        if not sides:
            return
        found.imply("streams", len(sides), "train_shape_file")
        found.imply("sort_by", next(iter(sides)), "the first train_shape_file")
        for side, file in sides.items():
            if (path := found.locate(file)) is None:
                continue
            with path.open(errors="replace") as lines:
                match = re.fullmatch(r"\S+\s+\d+(?:,(\d+))?\s*", next(lines, ""))
            if match and side == "input" and "speech" in path.name and int(match[1] or 1) == 1:
                found.imply("feats_type", "raw", path.name)
            elif match and match[1]:
                found.imply(
                    "input_size" if side == "input" else "vocab_size", int(match[1]), path.name
                )
            elif match and side == "target" and found.get("batch_type") == "numel":
                found.imply("vocab_size", 1, path.name)

    def _uncounted(self, found: Found, what: str) -> None:
        if found.get("batch_type") not in ("sorted", "unsorted"):
            found.cautions.append(
                f"{what} counts towards a batch too, and is not in the preview, which has inputs "
                "and targets only; real batches are smaller"
            )
        folds = found.keys.get("fold_length")
        if folds and folds.value and folds.source != KEYWORD:
            found.change("fold_length", folds.value[:2])

    def _check_unit(self, found: Found) -> None:
        """A recipe's config leaves the unit of the shape files to the recipe's script."""
        whole = any(found.top(name) or found.has_section(name) for name in _OF_A_MODEL)
        open_ = not (found.get("feats_type") or found.get("input_size"))
        whole = whole or "speech_shape" in str(found.top("train_shape_file"))
        if whole and open_ and found.get("batch_type", "folded") in ("folded", "length"):
            found.cautions.append(
                "the config does not say what its shape files count, so lengths are taken as "
                'frames or tokens; pass feats_type="raw" if the recipe reads audio, as asr.sh does '
                'by default, or else feats_type="extracted"'
            )


def _is_for_trainer(flag: str, found: Found) -> bool:
    """Whether a script's flag gives the config or the arguments of its main model's trainer."""
    if found.script.name == "lm.sh":
        return flag in ("lm_config", "lm_args")
    return bool(_CONFIG_FLAG.fullmatch(flag))


def _has_model(found: Found, *kinds: str) -> bool:
    sections = {place[0] for place in found.written}
    return any(found.top(kind) or f"{kind}_conf" in sections for kind in kinds)


def _is_single(value: Any) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__")
