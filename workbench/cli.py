"""The `workbench` command: its arguments, and how it ends."""

import argparse
import functools
import importlib
import io
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from workbench import __version__
from workbench.errors import RankError, WorkbenchError, warnings_to
from workbench.messages import for_command
from workbench.progress import say, silence

#: Of a flag that takes several values, and may be repeated.
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 2 for a mistake in the input, 1 for a crash, and 128 + N after signal N."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a console that lacks a character shows its code
            stream.reconfigure(errors="backslashreplace")
    flags: set[str] = set()

    def tell(level: str, message: object) -> None:
        text = for_command(message, flags)
        text = text if isinstance(message, RankError) else " ".join(text.split("\n"))
        say(f"{level}: {text}", sys.stderr)

    try:
        args = _parser().parse_args(arguments)
        flags.update(vars(args))
        module = importlib.import_module(f"workbench.commands.{args.module}")
        with warnings_to(functools.partial(tell, "warning")):
            return int(getattr(module, args.command)(args) or 0)
    except WorkbenchError as error:
        tell("error", error)
        return 1 if isinstance(error, RankError) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as with `| head`
        silence(sys.stdout)
        return 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise WorkbenchError(f"{message}; see {self.prog} --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="workbench",
        description="See, tune and train with the batches of a speech or translation corpus.",
    )
    parser.add_argument("--version", action="version", version=f"batch-workbench {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, module: str, text: str) -> Callable[..., object]:
        """Add a command that a function of its name carries out. Returns its `add_argument`."""
        one = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        one.set_defaults(module=module)
        return one.add_argument

    add = command("demo", "start", "compare, plot and train on the demo corpus")
    add("--out", metavar="DIR", default="workbench-demo", help="default: %(default)s")

    add = command("lab", "start", "open the notebooks in JupyterLab")
    add("dir", metavar="DIR", nargs="?", default="notebooks", help="gets the missing notebooks")
    add("--no-browser", action="store_true", help="only print the address")
    add("--port", type=int, help="default: the first free one from 8888")

    add = inspect = command("inspect", "inspection", "summarise, check and plan a corpus")
    add("path", metavar="PATH", help="a folder, manifest, shard, glob, text file or demo:speech")
    add("more", metavar="PATH", nargs="*", default=[], help="further files of the same corpus")
    add("--split", metavar="NAME", help="of a folder of shards that has several")
    add("--target", metavar="PATH", help="the second file of parallel text")
    add("--budget", metavar="N", type=number, help="padded frames or tokens a batch, per rank")
    add("--world-size", metavar="W", type=int, default=1, help="the number of ranks")
    add("--json", action="store_true", help="print the same as data")
    add("--html", metavar="FILE", help="also write a self-contained report")
    add("--format", help="if it is misjudged, such as kaldi, json, table, audio or text")
    add("--unit", help="of the lengths: frames, samples, seconds, milliseconds or tokens")
    add("--sample-rate", metavar="HZ", type=int, help="for lengths in samples")
    add("--root", metavar="DIR", help="the folder that the manifest's paths start from")
    add("--tokenizer", metavar="FILE", help="count this tokenizer's tokens")
    add("--model", metavar="NAME", help="a pretrained model, preset or config to advise for")
    add("--length-column", metavar="NAME", help="the column of lengths, if its name is unusual")
    add("--text-column", metavar="NAME", help="likewise for transcripts")
    add("--input-column", metavar="NAME", help="likewise for audio or source sentences")
    add("--channel", help='of every recording, from 0; or "mean", "from 0" or "from 1"')
    add("--time-columns", metavar="START,END", help='of segments, if unusual; or "none"')
    add("--frame-shift", metavar="SECONDS", type=float, help="of stored frames, if not 0.01")
    add("--lfr", metavar=("M", "N"), type=int, nargs=2, default=(1, 1), help="stack M, advance N")
    add("--subsampling", metavar="K", type=int, default=1, help="the encoder's, to check CTC")
    add("--no-files", action="store_true", help="do not open each item's file")
    add("--decode", action="store_true", help="also decode every item, as a loader would")
    add("--allow-commands", action="store_true", help="run the 'command |' entries of a wav.scp")

    add = command("cache", "start", "show the folder of indexes and unpacked shards")
    add("--clear", action="store_true", help="remove them; they are made again when needed")

    add = train = command("train", "models", "train a model; the same command again resumes it")
    add("config", metavar="CONFIG", help="a config file, or a preset such as tiny-ctc")
    add("--train", metavar="PATH", help="the training corpus, in place of the config's")
    add("--train-target", metavar="PATH", help="its second file, for parallel text")
    add("--valid", metavar="PATH", help="a corpus to score on while training")
    add("--valid-target", metavar="PATH", help="its second file, for parallel text")
    add("--out", metavar="DIR", required=True, help="the run folder")
    add("--max-steps", metavar="N", type=int, help="the total number of updates of the run")
    add("--mode", default="training", help="training (default), training-clean, or one that scores")

    add = evaluate = command("evaluate", "models", "decode and score a corpus with a run's model")
    add("dir", metavar="DIR", help="the run folder")
    add("--data", metavar="PATH", help="the corpus; by default the config's test or valid data")
    add("--target", metavar="PATH", help="reference translations")
    add("--out", metavar="FILE", help="write id<TAB>hypothesis, a line an item, in corpus order")
    add("--mode", help="a LibriSpeech split such as test-clean, or eval_time[_encoder|_decoder]")
    add("--errors", action="store_true", help="also print the worst items and commonest errors")
    add("--by", metavar="COLUMN", action="append", default=[], help="also score by it, or 'length'")
    add("--against", metavar="DIR", help="a baseline's run folder, to compare with")
    add("--resample-by", metavar="COLUMN", help="for --against: whole groups, such as speaker")
    add("--normalize", choices=["basic"], help="for --against: normalise both runs' texts alike")
    add("--html", metavar="FILE", help="also write a report of the errors, with audio")

    add = predict = command("predict", "models", "transcribe or translate, or write subtitles")
    add("dir", metavar="DIR", help="the run folder")
    add("inputs", metavar="INPUT", nargs="+", help="audio files, or sentences for a text model")
    add("--timestamps", action="store_true", help="give start<TAB>end<TAB>text, a line a segment")
    add("--format", choices=["txt", "srt", "vtt"], help="by default that of --out, or txt")
    add("--out", metavar="PATH", help="a new .txt, .srt or .vtt file, or a folder for one an input")
    add("--language", help="of the speech, for Whisper")

    add = versus = command("versus", "models", "score a fine-tuned run against its original model")
    add("dir", metavar="DIR", help="the run folder")
    add("--data", metavar="PATH", required=True, help="the test set")
    add("--other", metavar="PATH", action="append", default=[], help="another corpus to score on")
    add("--blend", metavar="SHARE", type=float, help="also score these", **_SEVERAL)

    add = command("runs", "models", "list the runs in a folder, with their scores")
    add("dir", metavar="DIR", nargs="?", default="runs", help="default: %(default)s")

    add = export = command("export", "models", "write a fine-tuned model for transformers")
    add("dir", metavar="DIR", help="the run folder")
    add("--out", metavar="DIR", required=True, help="a new folder")
    add("--adapter", action="store_true", help="write a LoRA adapter alone, not merged weights")
    add("--trust-remote-code", action="store_true", help="run the code that comes with the model")

    add = average = command("average", "models", "average the weights of a run's last epochs")
    add("dir", metavar="DIR", help="the run folder")
    add("--epochs", metavar="LIST", help="as in 76-80 or 70,75,80; by default the last keep_epochs")
    add("--exponential", action="store_true", help="0.9 of each newer epoch, not equal shares")

    for add in train, evaluate, versus:
        add("--nproc", metavar="N", type=int, default=1, help="ranks on this machine")
    for add in train, evaluate, predict:
        meaning = "the first argument is a model's name or folder"
        add("--pretrained", action="store_true", help=meaning)
    for add in evaluate, predict, versus, export:
        add("--checkpoint", metavar="FILE", help="or 'best' or 'average'; by default the newest")
    for add in evaluate, predict, export:
        add("--blend", metavar="SHARE", type=float, default=1, help="of the way from the original")
    for add in inspect, train, evaluate, predict, versus, export, average:
        meaning = "override config keys, as in batching.budget=8000 or model.language=de"
        add("--set", metavar="KEY=VALUE", help=meaning, **_SEVERAL)
    return parser


def number(text: str) -> float:
    """argparse names this function in its error."""
    return float(text.replace(",", ""))
