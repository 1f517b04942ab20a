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


_RECIPES = {
    "asr.sh": _Recipe("asr", {"asr_speech_fold_length": 800, "asr_text_fold_length": 150}),
    "st.sh": _Recipe("st", {"st_speech_fold_length": 800, "st_text_fold_length": 150}, "tgt_"),
    "mt.sh": _Recipe("mt", {"mt_text_fold_length": 150}, "tgt_", "target"),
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
    }
    harmless = ("seed", "shuffle_within_batch", "max_batch_size", "nll_batch_size")
    unsupported = ("multiple_iterator",)
    partial: ClassVar[Mapping[str, str]] = {
        "num_iters_per_epoch": "it makes an epoch so many batches; the preview is of one pass",
        "speed_perturb_factors": "the recipe adds a copy of each utterance at each speed; "
        "read the corpus from its _sp folder to have them",
    }
    sizes = ("batch_size", "batch_bins")
    config_keys = ("config", *(f"{recipe.prefix}_config" for recipe in _RECIPES.values()))
    syntax = Syntax(appending=("fold_length", "train_shape_file"))

    def config_named(self, found: Found) -> Any:
        if not found.words and found.top("batch_type"):
            return None  # a run's saved config names the one that it began from
        flags = list(self.config_keys)
        if found.script.suffix == ".sh":
            names = (place[0] for place in found.written if _CONFIG_FLAG.fullmatch(place[0]))
            flags += [name for name in names if name.endswith("_config")]
        name = next(filter(None, map(found.top, flags)), None)
        if not name and found.script.suffix == ".sh" and found.script.name not in _RECIPES:
            return f"the config that {found.script.name} passes on"
        return name

    def prepare(self, found: Found) -> None:
        if found.script.suffix == ".sh" and (key := found.written.pop(("batch_size",), None)):
            why = f"{found.script.name} decodes with it, and trains by its config"
            found.leave(key, why)
            found.cautions.append(f"--batch_size is not in the preview: {why}")
            found.dealt_with.remove(key.place)  # the config's key of that name still counts
        for key in list(found.written.values()):
            if key.name.endswith("_args") and _CONFIG_FLAG.fullmatch(key.name) and key.value:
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
        if (kind := found.get("feats_type")) in ("fbank", "fbank_pitch", "stft", "raw_copy"):
            found.change("feats_type", "raw" if kind == "raw_copy" else "extracted")
        if match := re.fullmatch(r"(\d+(\.\d+)?)[kK]", str(found.get("fs"))):
            found.change("fs", round(float(match[1]) * 1000))
        if (given := found.get("fold_length")) is not None:
            found.change("fold_length", [given] if _is_single(given) else list(given) or None)
        self._read_token_list(found)
        self._read_shape_files(found)
        script = self._script(found)
        if found.get("frontend") == "embed" or script == "mt.sh":
            found.default("feats_type", "extracted", "the source is text")
        elif found.get("input_size"):
            if found.get("frontend") or found.has_section("frontend_conf"):
                found.default("feats_type", "extracted", "input_size implies it")
        elif found.get("frontend") or found.has_section("frontend_conf", "feats_extract_conf"):
            found.default("feats_type", "raw", "the config has a frontend")
        if script:
            self._as_recipe(found, script)
        elif found.get("tts") or found.has_section("tts_conf"):
            found.default("sort_by", "target", "tts.sh's")
            found.default("feats_type", "raw", "tts.sh's")
        elif found.get("frontend") == "embed" and not found.get("sort_by"):
            found.cautions.append(
                "the config does not say which shape file comes first, so items are sorted by "
                'their source; pass sort_by="target" if the recipe is mt.sh, or else "input"'
            )
        elif found.script.suffix == ".sh":
            found.cautions.append(
                f"what {found.script.name} puts in the shape files is not known, so they are taken "
                "to be as in asr.sh; pass the run's saved config.yaml instead"
            )
        if (pieces := found.get("nbpe")) and not script:
            found.imply("vocab_size", found.take("nbpe"), f"nbpe={pieces}")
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
        for script, recipe in _RECIPES.items():
            own = {f"{recipe.prefix}_config", f"{recipe.prefix}_args"} - {"train_config"}
            if names & {*own, *recipe.folds} and found.script.name in ("", "run.sh"):
                return script
        return None

    def _as_recipe(self, found: Found, script: str) -> None:
        recipe, whose = _RECIPES[script], f"{script}'s"
        if found.script.name not in ("", script):
            found.cautions.append(
                f"{found.script.name} passes flags of its own to {script}, which are not in the "
                "preview; pass that file as the setting to read them"
            )
        found.default("sort_by", recipe.sort_by, whose)
        found.default("world_size", 1, whose)
        if script != "mt.sh":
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
        sides = {"vocab_size": recipe.tokens} | (
            {"input_size": "src_"} if script == "mt.sh" else {}
        )
        for name, side in sides.items():
            if side is None or found.get(name) or found.get(f"{side}token_type", "bpe") != "bpe":
                continue
            if found.get(f"{side}nbpe") is not None:
                found.keys[name] = found.keys.pop(f"{side}nbpe")
            elif found.get("batch_type") == "numel" and found.script.name == script:
                found.default(name, 30, whose)
        for name in [name for name in found.keys if re.fullmatch(r"num_splits(?!_lm)\w*", name)]:
            found.drop(name, _SPLIT, caution=found.get(name) != 1)
        if script == "st.sh" and found.get("use_src_lang", True):
            self._uncounted(found, "st.sh's shape file of source transcripts")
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
        folds = found.get("fold_length")
        if folds and found.keys["fold_length"].source != KEYWORD:
            found.change("fold_length", folds[:2])

    def _check_unit(self, found: Found) -> None:
        """A recipe's config leaves the unit of the shape files to the recipe's script."""
        whole = any(found.top(name) or found.has_section(name) for name in _OF_A_MODEL)
        open_ = not (found.get("feats_type") or found.get("input_size"))
        if whole and open_ and found.get("batch_type", "folded") in ("folded", "length"):
            found.cautions.append(
                "the config does not say what its shape files count, so lengths are taken as "
                'frames or tokens; pass feats_type="raw" if the recipe reads audio, as asr.sh does '
                'by default, or else feats_type="extracted"'
            )


def _is_single(value: Any) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__")
