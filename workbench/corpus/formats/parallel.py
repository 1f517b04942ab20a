"""Two files, or two lists of files, as the sources and the targets of a translation corpus."""

from pathlib import Path

from workbench.corpus.corpus import Corpus
from workbench.corpus.formats import (
    arrow,
    binarized,
    listing,
    text,
)
from workbench.corpus.formats.guess.detect import UNKNOWN, by_content
from workbench.corpus.index import indexed
from workbench.corpus.joining import join_shards
from workbench.corpus.manifests.builder import short_name
from workbench.corpus.manifests.options import Options
from workbench.errors import (
    WorkbenchError,
    plural,
)
from workbench.messages import Option
from workbench.storage import tar
from workbench.storage.audio import SUFFIXES as AUDIO_SUFFIXES


def read_parallel(source: object, target: object, format: str | None, options: Options) -> Corpus:
    (name, sources), (_, targets) = (
        listing.named_files("path", source),
        listing.named_files("target", target),
    )
    read_pair = text.read_text if format else text.read_unknown
    if format in (None, "idx") and binarized.is_binarized(sources[0]):
        read_pair = binarized.read_index
    elif format != "text" and (format or not _is_text(sources[0], options)):
        raise WorkbenchError(
            f"a target is for parallel text, but {name} is not a text file; to read several "
            "manifests or folders as one corpus, pass them as a list, and if these are sentences, "
            "pass ",
            Option("format", "text"),
        )
    if len(sources) != len(targets):
        raise WorkbenchError(
            f"{name} is {plural(len(sources), 'file')}, but the target is {len(targets):,}; "
            "parallel text needs one for each"
        )

    def read_all() -> Corpus:
        pairs = zip(sources, targets, strict=True)
        return join_shards([read_pair(a, options, b) for a, b in pairs], short_name(name))

    return indexed(str(name), [format, *map(str, targets)], read_all, files=[*map(str, sources)])


def _is_text(path: Path, options: Options) -> bool:
    """By its content, since its ending may be a language, as in ``train.pt``."""
    if path.is_dir() or path.name.lower().endswith(AUDIO_SUFFIXES + arrow.SUFFIXES + tar.SUFFIXES):
        return False
    try:
        return by_content(path, options) == UNKNOWN and path.suffix not in (".yaml", ".yml")
    except WorkbenchError:  # such as two columns of numbers, which may be token ids
        return True
