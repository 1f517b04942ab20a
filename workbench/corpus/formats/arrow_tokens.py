"""The token ids of an Arrow table."""

from typing import Any

import numpy as np

from workbench.arrays import Ragged
from workbench.corpus.corpus import Corpus, changed
from workbench.corpus.formats import typed
from workbench.corpus.formats.arrow_fields import is_list
from workbench.corpus.formats.arrow_tables import Container
from workbench.corpus.formats.guess.small_fields import columns_of
from workbench.corpus.manifests.builder import assumed, short_name
from workbench.corpus.manifests.manifest import Manifest, column_key
from workbench.corpus.manifests.options import Options
from workbench.corpus.origin import Origin
from workbench.corpus.sources import TextSource
from workbench.corpus.token_ids import MAX_TOKEN_ID, Spelt
from workbench.errors import WorkbenchError
from workbench.storage.arrow import pyarrow

_INPUT_IDS = ("input_ids", "token_ids", "tokens", "src_ids", "source_ids", "ids")
TARGET_IDS = ("labels", "target_ids", "tgt_ids", "label_ids")
#: What transformers' losses ignore.
_IGNORED = -100


def read_token_ids(table: Container, manifest: Manifest, options: Options) -> Corpus | None:
    """None if the table has none, or if `text_column` names a column of text."""
    name, labels = (
        ids_column(table, _INPUT_IDS, None),
        ids_column(table, TARGET_IDS, options.text_column),
    )
    if name is None or (options.text_column and labels is None):
        return None
    inputs = ids_in(table, name, ids_column(table, ("attention_mask",), None))
    said = f"the text is the token ids in {name}"
    if labels and _repeats(_flat(table, name), _flat(table, labels)):
        said, labels = f"{said}, all of which are trained on, whatever {labels} masks", None
    key = typed.unique_ids(manifest)
    corpus = Corpus(
        input_lengths=inputs.lengths,
        unit="tokens",
        name=short_name(table.path),
        columns=columns_of(manifest, [key]),
        _ids=manifest.texts(key) if key else None,
        _source=TextSource(Spelt(inputs)),
        _origin=Origin(input=name, length="its token ids", target=labels or ""),
    )
    targets = ids_in(table, labels) if labels else None
    if labels and targets and len(targets.lengths) > 1 and not np.ptp(targets.lengths):
        targets, more = _unpadded(targets, _flat(table, name), inputs)
        corpus = changed(corpus, notes=(f"all {labels} are equally long, {more}",))
    return with_ids(corpus, inputs, targets, f"{said}, and the target {labels}" if labels else said)


def with_ids(corpus: Corpus, inputs: Ragged | None, targets: Ragged | None, note: str) -> Corpus:
    if targets is not None and inputs is None and len(corpus) > 1 and not np.ptp(targets.lengths):
        note += ", which are all equally long and taken whole, so mark any padding as -100"
    if targets is not None:
        corpus = changed(corpus, texts=Spelt(targets), target_lengths=targets.lengths)
    given: dict[str, Any] = {"_input_ids": inputs, "_target_ids": targets, "_given_ids": True}
    notes = (*corpus.notes, assumed(note, "text_column"))
    return changed(corpus, target_unit="tokens", notes=notes, **given)


def ids_column(table: Container, usual: tuple[str, ...], given: str | None) -> str | None:
    found = {column_key(f.name): f.name for f in table.schema if is_list(f.type, of_floats=False)}
    return next(
        (found[key] for key in ([column_key(given)] if given else usual) if key in found), None
    )


def ids_in(table: Container, column: str, mask: str | None = None) -> Ragged:
    """Without the padding that the mask, or −100, marks."""
    ids = _flat(table, column)
    kept = ids.values != _IGNORED
    if mask and np.array_equal((marks := _flat(table, mask)).offsets, ids.offsets):
        kept &= marks.values != 0
    if (wrong := kept & ((ids.values < 0) | (ids.values >= MAX_TOKEN_ID))).any():
        row = np.searchsorted(ids.offsets, at := wrong.argmax(), "right") - 1
        raise WorkbenchError(
            f"{table}, row {row}: {column} holds {ids.values[at]}; token ids run from 0 to "
            f"{MAX_TOKEN_ID - 1:,}"
        )
    return Ragged(ids.values[kept].astype(np.int32), np.append(0, np.cumsum(kept))[ids.offsets])


def _flat(table: Container, column: str) -> Ragged:
    compute, cells = pyarrow("compute"), table.cells(column)
    sizes = compute.list_value_length(cells).fill_null(0).to_numpy()
    values = compute.list_flatten(cells).cast(pyarrow().int64(), safe=False).fill_null(_IGNORED)
    return Ragged(values.to_numpy(), np.append(0, np.cumsum(sizes, dtype=np.int64)))


def _unpadded(targets: Ragged, padded: Ragged, inputs: Ragged) -> tuple[Ragged, str]:
    """Labels of one length, without the id that the inputs' mask shows to be padding."""
    (rows,) = np.nonzero(padded.lengths > inputs.lengths)
    if not len(rows):
        return targets, "and are taken whole; mark any padding as -100"
    row = padded[rows[0]]
    pad = row[-1] if np.array_equal(row[: inputs.lengths[rows[0]]], inputs[rows[0]]) else row[0]
    grid = targets.values.reshape(len(targets.lengths), -1)
    kept = np.logical_or.accumulate((grid != pad)[:, ::-1], axis=1)[:, ::-1]
    if pad in inputs[rows[0]][-1:]:  # it ends a sentence too, so the first one stays
        kept = np.column_stack([np.ones(len(grid), bool), kept[:, :-1]])
    unpadded = Ragged(grid[kept], np.append(0, np.cumsum(kept.sum(axis=1))))
    return unpadded, f"so the padding id {pad} was taken off their ends"


def _repeats(inputs: Ragged, labels: Ragged) -> bool:
    """Whether the labels are the inputs again, as a language model's are."""
    aligned = np.array_equal(inputs.offsets, labels.offsets)
    return aligned and bool(((labels.values == inputs.values) | (labels.values == _IGNORED)).all())
