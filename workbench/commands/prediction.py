"""The predict command."""

from argparse import Namespace
from pathlib import Path

from workbench.commands.evaluation import named, overrides_of
from workbench.commands.terminal import printable
from workbench.errors import WorkbenchError
from workbench.files import write_whole
from workbench.launching.predict import predict as predicted
from workbench.text.subtitles import Segments

_FORMATS = ("txt", "srt", "vtt")


def predict(args: Namespace) -> None:
    out = args.out and Path(args.out).expanduser()
    ending = out.suffix[1:].lower() if out and not out.is_dir() else ""
    kind = args.format or (ending if ending in _FORMATS else "txt")
    if ending and ending != kind:
        raise WorkbenchError(f"--out {args.out} is no .{kind} file, and no folder")
    paths = _paths(out, [*map(Path, args.inputs)], bool(ending), kind) if out else None
    if kind != "txt" and not paths and len(args.inputs) > 1:
        raise WorkbenchError("each recording has its own subtitles; name a folder with --out")
    results = predicted(
        named(args, args.dir),
        args.inputs,
        timestamps=args.timestamps or kind != "txt",
        language=args.language,
        blend=args.blend,
        checkpoint=args.checkpoint,
        set=overrides_of(args),
    )
    for number, result in enumerate(results):
        text = _written(result, kind)
        if paths:
            write_whole(paths[number], text)
            print(printable(f"wrote {paths[number]}"))
            continue
        name = f"{args.inputs[number]}\t" if len(results) > 1 else ""
        for line in text.splitlines():
            print("\t".join(map(printable, (name + line).split("\t"))))


def _written(result: str | Segments, kind: str) -> str:
    if isinstance(result, str):
        return f"{result}\n"
    if kind == "txt":
        return "".join(f"{start:.2f}\t{end:.2f}\t{text}\n" for start, end, text in result)
    return result.srt() if kind == "srt" else result.vtt()


def _paths(out: Path, inputs: list[Path], is_file: bool, kind: str) -> list[Path]:
    """Files that are there already may be someone's own transcripts."""
    paths = [out if is_file else out / f"{one.stem}.{kind}" for one in inputs]
    if len(set(paths)) < len(paths):
        fix = "name a folder with --out" if is_file else "predict inputs of one name separately"
        raise WorkbenchError(f"several results would be written to one file; {fix}")
    for path in paths:
        if path.exists():
            raise WorkbenchError(f"{path} exists already; remove it, or choose another --out")
    return paths
