"""Finding the lengths in a batch of anyone's making. What is taken for them is always said."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from workbench.arrays import Ints
from workbench.errors import WorkbenchError, cause_of, some
from workbench.features.fbank import HOP

#: A batch's tensors, by the code that reaches each, such as "['labels']".
Fields = dict[str, Tensor]
#: A key of the batch; or a function of it that gives the inputs' lengths, or (inputs', targets').
Lengths = str | int | Callable[[Any], Any]
_DEEPEST = 3
#: A longer last axis holds samples.
_MOST_BANDS = 2048
_LENGTH_WORD = re.compile(r"lens?|lengths?|sizes?|num|n|frames|samples")
_TARGET_NAME = re.compile(r"label|target|tgt|trg|decoder|transcript")
#: They hold no items of their own.
_HELPER_NAME = re.compile(r"mask|position|token_type|segment|supervisions")


class Measured(NamedTuple):
    """One side of a batch, in frames or tokens."""

    lengths: Ints
    width: int


class Side(NamedTuple):
    """How to measure the inputs of a batch, or its targets."""

    #: The padded tensor, and its axis of time.
    name: str
    axis: int
    #: Where the lengths are from, in words.
    source: str
    #: Each row's length; None where only an item that is collated alone shows it.
    rows: Callable[[Any, Fields], Any] | None
    #: "frames", "samples" or "tokens".
    unit: str

    def measure(self, batch: Any, fields: Fields) -> Measured:
        """Samples count as frames of 160, which at 16 kHz is 10 ms."""
        width = fields[self.name].shape[self.axis] if self.name else 0
        found = [width] if self.rows is None else self.rows(batch, fields)
        lengths = torch.as_tensor(found).cpu().numpy().astype(np.int64)
        width, step = max(width, lengths.max(initial=0)), HOP if self.unit == "samples" else 1
        return Measured(-(-lengths // step), int(-(-width // step)))


class Example(NamedTuple):
    batch: Any
    fields: Fields
    #: The fields of each of its items when collated alone, if that is possible.
    alone: list[Fields]


def fields_of(value: Any, name: str = "", depth: int = 0) -> Fields:
    if (isinstance(value, np.ndarray) and value.dtype.kind in "biuf") or (
        isinstance(value, list | tuple) and value and all(type(x) is int for x in value)
    ):
        value = torch.tensor(value)
    if isinstance(value, Tensor):
        return {name: value}
    if depth == _DEEPEST:
        return {}
    if isinstance(value, Mapping):
        members = {f"[{key!r}]": one for key, one in value.items()}
    elif isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
        members = {f"[{k}]": one for k, one in enumerate(value)}
    else:
        held = value._asdict() if hasattr(value, "_asdict") else getattr(value, "__dict__", {})
        members = {f".{key}": one for key, one in held.items() if not key.startswith("_")}
    parts = (fields_of(one, name + key, depth + 1) for key, one in members.items())
    return {key: tensor for part in parts for key, tensor in part.items()}


def find_sides(examples: Sequence[Example], lengths: Lengths | None) -> list[Side]:
    """That of the inputs, then any of the targets. Each must hold for all the examples."""
    first = examples[0].fields
    names = [
        name
        for name, tensor in first.items()
        if tensor.ndim >= 2
        and tensor.dtype != torch.bool
        and not _HELPER_NAME.search(name.lower())
        and all(name in one.fields for one in examples)
    ]
    # Audio comes before text, and what is named a target last.
    names.sort(key=lambda x: (_is_of_target(x), not first[x].is_floating_point()))
    if lengths is not None:
        return _given(examples, names, lengths)
    sides = [side for name in names if (side := next(_ways(examples, name), None))]
    if not sides or sides[0].name != names[0]:
        shapes = [f"batch{name} {tuple(tensor.shape)}" for name, tensor in first.items()]
        raise WorkbenchError(
            f"cannot tell how much of {'batch' + names[0] if names else 'a batch'} is padding: no "
            f"mask or lengths fit it among {some(shapes, most=12) or 'its fields, none a tensor'}. "
            "Have the batch hold them (a feature extractor needs return_attention_mask=True), or "
            "pass lengths=, a function from a batch to its items' lengths"
        )
    inputs = sides[0]
    others = [side for side in sides[1:] if not _same_widths(examples, side, inputs)]
    if rivals := [side.name for side in others if side.unit != "tokens"]:
        raise WorkbenchError(
            f"both batch{inputs.name} and batch{rivals[0]} could be the input; choose with "
            "lengths=, a function from a batch to its inputs' lengths, or to (inputs', targets')"
        )
    return [inputs, *others[-1:]]


def _same_widths(examples: Sequence[Example], side: Side, other: Side) -> bool:
    """As a language model's labels have those of its inputs."""
    pairs = [(x.fields[side.name], x.fields[other.name]) for x in examples]
    return all(a.shape[side.axis] == b.shape[other.axis] for a, b in pairs)


def _unit_of(tensor: Tensor) -> str:
    if tensor.dtype in (torch.int32, torch.int64):
        return "tokens"
    is_mono = tensor.ndim == 2 or (tensor.shape[1] == 1 and tensor.shape[2] > _MOST_BANDS)
    return "samples" if is_mono and tensor.ndim <= 3 else "frames"


def _ways(examples: Sequence[Example], name: str) -> Iterator[Side]:
    """The surest first."""
    first = examples[0].fields
    tensor, unit = first[name], _unit_of(first[name])
    if unit == "tokens" and any((one.fields[name] < 0).any() for one in examples):
        ignored = _reader(name, lambda labels: (labels.flatten(1) >= 0).sum(1))
        yield Side(name, 1, f"the labels of batch{name} that are not negative", ignored, unit)
    for other in first:
        if not all(other in one.fields for one in examples):
            continue
        rows = _reader_of(other, first[other], name)
        if rows and (_is_of_target(name) or not _is_of_target(other)):
            axis = _axis(examples, name, rows, other, _names_lengths_of(other, name))
            if axis is not None:
                yield Side(name, axis, f"batch{other}", rows, unit)
    for axis in range(tensor.ndim):
        alone = [[fields[name].shape[axis] for fields in one.alone] for one in examples]
        widths = [one.fields[name].shape[axis] for one in examples]
        varies = len({width for own in alone for width in own}) > 1
        if varies and widths in ([*map(max, alone)], [*map(sum, alone)]):
            yield Side(name, axis, f"the width of batch{name} for each item alone", None, unit)


def _is_of_target(name: str) -> bool:
    return bool(_TARGET_NAME.search(name.lower()))


def _names_lengths_of(name: str, padded: str) -> bool:
    """As "feat_lens" does of "feats", and "lengths" of any input."""
    words = re.findall(r"[a-z]+", name.lower().replace("supervisions", ""))
    stems = [word[:3] for word in words if not _LENGTH_WORD.fullmatch(word)]
    if len(stems) == len(words):
        return False
    return stems[0] in padded.lower() if stems else not _is_of_target(padded)


def _reader(name: str, count: Callable[[Tensor], Tensor]) -> Callable[[Any, Fields], Tensor]:
    return lambda _, fields: count(fields[name])


def _reader_of(name: str, tensor: Tensor, padded: str) -> Callable[[Any, Fields], Tensor] | None:
    """What makes lengths of this field, if it may be a mask or hold lengths."""
    if "mask" in name.lower() or tensor.dtype == torch.bool:
        is_mask = tensor.ndim >= 2 and tensor[0].numel() == tensor.shape[-1]
        count = _attended if "attention_mask" in name else _unmasked
        return _reader(name, count) if is_mask else None
    if tensor.ndim != 1:
        return None
    if name.endswith(("['num_frames']", "['num_samples']")) and "supervisions" in name:
        return lambda _, fields: _supervised(fields, name, len(fields[padded]))
    if not tensor.is_floating_point():
        return _reader(name, torch.clone)
    is_beside = name.removesuffix(".lengths") == padded.removesuffix(".data")
    is_own = is_beside or _names_lengths_of(name, padded)
    if is_own and tensor.max() == 1:  # shares of the width, as SpeechBrain has them
        return lambda _, fields: (fields[name] * fields[padded].shape[1]).round()
    return None


def _attended(mask: Tensor) -> Tensor:
    return mask.flatten(1).count_nonzero(1)


def _unmasked(mask: Tensor) -> Tensor:
    """Some mark the padding, and some the rest. Rows begin alike, unless padded on the left."""
    rows = mask.flatten(1)
    real = rows[0, 0] if (rows[:, 0] == rows[0, 0]).all() else rows[0, -1]
    return (rows == real).sum(1)


def _supervised(fields: Fields, name: str, rows: int) -> Tensor:
    """Each of Lhotse's rows lasts to the end of its last supervision."""
    base, unit = name.rpartition("[")[0], "frame" if "num_frames" in name else "sample"
    ends = fields[f"{base}['start_{unit}']"] + fields[name]
    places = fields[f"{base}['sequence_idx']"].long()
    return ends.new_zeros(rows).scatter_reduce(0, places, ends, "amax")


def _axis(
    examples: Sequence[Example],
    name: str,
    rows: Callable[[Any, Fields], Any],
    source: str = "",
    is_named: bool = True,
) -> int | None:
    """The axis of a tensor that these lengths are of.

    Numbers without a telling name may be classes or ids, so they must vary with a width.
    """
    shapes = np.array([one.fields[name].shape for one in examples])
    found = [torch.as_tensor(rows(one.batch, one.fields)) for one in examples]
    counts, longest = np.array([(len(own), int(own.max())) for own in found]).T
    is_mask = bool(source) and examples[0].fields[source].ndim > 1
    excess = {}
    for axis, widths in enumerate(shapes.T[:3]):
        fits = (shapes[:, 0 if axis else 1] == counts) & (longest > 0) & (longest <= widths)
        varies = np.ptp(widths) > 0
        if is_mask:
            fits &= widths == [one.fields[source].shape[-1] for one in examples]
        elif not is_named:
            fits &= varies & (widths == longest)
        elif source and varies and (widths >= 1.95 * longest).all():  # they are after subsampling
            continue
        if fits.all():
            excess[axis] = (widths / longest).sum()
    return min(excess, key=lambda axis: (excess[axis], axis == 0), default=None)


def _given(examples: Sequence[Example], names: list[str], lengths: Lengths) -> list[Side]:
    def read(batch: Any) -> list[Tensor]:
        try:
            found = lengths(batch) if callable(lengths) else batch[lengths]
            is_pair = isinstance(found, tuple) and len(found) == 2 and hasattr(found[0], "__len__")
            sides = [torch.as_tensor(one) for one in (found if is_pair else [found])]
        except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise WorkbenchError(f"lengths= fails on a batch with {cause_of(error)}") from error
        for one in sides:
            if one.ndim != 1 or (one < 0).any() or (one != one.long()).any():
                raise WorkbenchError(
                    "lengths= must give a whole number of frames, samples or tokens for each "
                    f"item, but gave {one!r:.80}"
                )
        return sides

    sides: list[Side] = []
    for k in range(len(read(examples[0].batch))):

        def rows(batch: Any, _: Fields, k: int = k) -> Tensor:
            return read(batch)[k]

        free = (name for name in names if name not in [side.name for side in sides])
        axes = ((name, _axis(examples, name, rows)) for name in free)
        name, axis = next(((name, axis) for name, axis in axes if axis is not None), ("", 0))
        unit = _unit_of(examples[0].fields[name]) if name else "frames"
        sides.append(Side(name, axis, "lengths=", rows, unit))
    return sides
