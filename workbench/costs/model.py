"""Time and memory of a training step as functions of its shape, fitted to measurements."""

import dataclasses
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from workbench.arrays import Ints, by_step, by_update
from workbench.corpus.corpus import Corpus
from workbench.corpus.counting import Template
from workbench.costs import fitting
from workbench.display import Displayed, show
from workbench.errors import WorkbenchError, require_choice
from workbench.features.lfr import checked_lfr
from workbench.files import PathLike, require_version, write_whole

if TYPE_CHECKING:
    import pandas as pd

FEWEST_SHAPES = 8

#: Version 1 lacks `packed`, and so loads as a model that measured no packed batch.
_VERSION = 2
_NCCL_BYTES = 2**29
_Coefficients = tuple[Annotated[float, msgspec.Meta(ge=0)], ...]
_TERMS = len(fitting.TERMS)
_Piece = Annotated[_Coefficients, msgspec.Meta(min_length=_TERMS, max_length=_TERMS)]
_Pieces = Annotated[tuple[_Piece, ...], msgspec.Meta(min_length=1, max_length=2)]


class Planned(Protocol):
    """What is asked of a `Plan`."""

    @property
    def corpus(self) -> Corpus: ...
    @property
    def world_size(self) -> int: ...
    @property
    def accumulate(self) -> int: ...
    @property
    def strategy(self) -> Any: ...
    @property
    def work_shapes(self) -> Ints: ...


class Measurement(NamedTuple):
    #: Whole numbers, except for a packed batch.
    n: int | float
    t: int | float
    u: int | float
    seconds: float
    bytes: int
    held_out: bool


@dataclass(frozen=True, repr=False, kw_only=True)
class CostModel(Displayed):
    """What a step of shape (n, T, U) costs on one rank. Get one from `profile`, `load` or `fit`.

    Shapes are a plan's: T in frames before LFR, or in tokens with the BOS or EOS token.

    Attributes:
        name: the model or step that was measured.
        device: what it ran on.
        memory_source: how memory was measured.
        out_of_memory: the shapes that did not fit the device.
        context_bytes: what a process holds of the GPU besides tensors; 0 on a CPU or if unknown.
        gradient_bytes: the size of the weights that are trained; 0 if unknown.
        counted_for: the pretrained model, if its shapes are those of `Corpus.for_model`.
        lfr: the (m, n) of the model that was measured; None if unknown.
        packed: the same for packed batches, by `Plan.work_shapes`; None if none was measured.
            The methods that take a plan use it for a packed one.
    """

    name: str
    device: str
    memory_source: str
    unit: str
    measurements: Annotated[tuple[Measurement, ...], msgspec.Meta(min_length=FEWEST_SHAPES)]
    out_of_memory: tuple[tuple[int, int, int], ...]
    time_pieces: _Pieces
    memory_pieces: _Pieces
    context_bytes: int = 0
    gradient_bytes: int = 0
    counted_for: str = ""
    lfr: tuple[int, int] | None = None
    packed: "CostModel | None" = None

    @classmethod
    def fit(
        cls,
        shapes: ArrayLike,
        seconds: ArrayLike,
        peak_bytes: ArrayLike,
        *,
        unit: str = "frames",
        name: str = "step",
        device: str = "an unnamed device",
        memory_source: str = "given measurements",
        out_of_memory: ArrayLike = (),
        packed: bool = False,
    ) -> "CostModel":
        """Fit steps measured at these (n, T, U). Every fourth is held out, to tell the error.

        Memory errs high: the fit is raised until it covers each of the larger fitted shapes.
        If `packed`, the shapes are the `Plan.work_shapes` of packed batches.
        """
        require_choice("unit", unit, ("frames", "tokens"))
        table = _table(shapes, seconds, peak_bytes)
        sizes, times, peaks = table[:, :3], table[:, 3], table[:, 4]
        if not packed:
            sizes = sizes.astype(np.int64)
        # From the second largest down, so that the fit keeps both ends of the range.
        held = np.zeros(len(table), bool)
        held[np.lexsort((times, peaks))[-2:0:-4]] = True
        memory = fitting.fit(sizes[~held], peaks[~held], packed)
        large = ~held & (peaks >= peaks.max() / 2) & (peaks > 0)
        lift = (peaks[large] / fitting.evaluate(memory, *sizes[large].T)).max(initial=1)
        rows = zip(sizes.tolist(), times.tolist(), peaks.tolist(), held.tolist(), strict=True)
        return cls(
            name=name,
            device=device,
            memory_source=memory_source,
            unit=unit,
            measurements=tuple(
                Measurement(n, t, u, time, int(peak), out) for (n, t, u), time, peak, out in rows
            ),
            out_of_memory=tuple(map(tuple, np.reshape(out_of_memory, (-1, 3)).tolist())),
            time_pieces=fitting.fit(sizes[~held], times[~held], packed),
            memory_pieces=tuple(tuple(float(lift * c) for c in piece) for piece in memory),
        )

    def seconds_at(self, n: Any, t: Any, u: Any = 0) -> Any:
        """A step's seconds, for numbers or arrays. It never falls as n, T or U grows."""
        return fitting.evaluate(self.time_pieces, n, t, u)

    def bytes_at(self, n: Any, t: Any, u: Any = 0) -> Any:
        """A step's peak memory with weights, gradients and optimiser state; as `seconds_at`."""
        return fitting.evaluate(self.memory_pieces, n, t, u)

    def seconds(self, plan: Planned) -> float:
        """An epoch, each update as slow as its slowest rank, without loading or communication."""
        times = self._for(plan).seconds_at(*plan.work_shapes.T)
        updates = by_update(by_step(times, plan.world_size), plan.accumulate)
        return float(updates.max(axis=1, initial=0).sum())

    def peak_bytes(self, plan: Planned) -> int:
        """The most memory that any rank needs in the epoch."""
        return math.ceil(float(self._for(plan).bytes_at(*plan.work_shapes.T).max(initial=0)))

    def overhead_bytes(self, world_size: int = 1) -> int:
        """What a rank's device needs besides `peak_bytes`.

        That is the CUDA contexts of the rank and of the process that profiled; and with several
        ranks, DDP's copy of the gradients and an allowance for NCCL's buffers.
        """
        exchange = self.gradient_bytes + (_NCCL_BYTES if self.context_bytes else 0)
        return 2 * self.context_bytes + (exchange if world_size > 1 else 0)

    def at_lfr(
        self, lfr: tuple[int, int], measured_at: tuple[int, int] | None = None
    ) -> "CostModel":
        """An estimate for the same model at another LFR, which errs high.

        `measured_at` is needed only if the cost model does not record its own LFR.
        """
        own = self.lfr or measured_at
        if own is None:
            raise WorkbenchError(f"{self!r} does not record its LFR; give it as measured_at=(m, n)")
        own, lfr = checked_lfr(*own)[:2], checked_lfr(*lfr)[:2]
        if lfr == own or self.unit != "frames" or self.counted_for:
            return self
        _, most = length_factors(own, lfr)
        return dataclasses.replace(self.scaled(most), name=f"{self.name} at LFR {lfr}", lfr=lfr)

    def scaled(self, factor: float) -> "CostModel":
        """The costs if every input were so many times as long."""
        shorter = (one._replace(t=max(1, round(one.t / factor))) for one in self.measurements)
        return dataclasses.replace(
            self,
            measurements=tuple(shorter),
            time_pieces=fitting.scaled(self.time_pieces, factor),
            memory_pieces=fitting.scaled(self.memory_pieces, factor),
            packed=self.packed and self.packed.scaled(factor),
        )

    def reach(self, plan: Planned) -> float:
        """How far the plan's n, T, U or n·T goes beyond what was measured; up to 1 is within."""
        measured = np.array([one[:3] for one in self._for(plan).measurements])
        planned_most, measured_most = (
            np.column_stack([shapes, shapes[:, 0] * shapes[:, 1]]).max(axis=0, initial=1)
            for shapes in (plan.work_shapes, measured)
        )
        return float((planned_most / measured_most).max())

    @property
    def error(self) -> dict[str, float]:
        """Relative errors on held-out shapes.

        "seconds" and "bytes" are the means, and "worst_seconds" and "worst_bytes" the largest.
        """
        n, t, u, seconds, peaks, _ = np.array([m for m in self.measurements if m.held_out]).T
        errors: dict[str, float] = {}
        for key, real, at in (
            ("seconds", seconds, self.seconds_at),
            ("bytes", peaks, self.bytes_at),
        ):
            off = np.abs(at(n, t, u) - real) / real.clip(1e-12)
            errors |= {key: float(off.mean()), f"worst_{key}": float(off.max())}
        return errors

    def to_frame(self) -> "pd.DataFrame":
        """A row a shape: n, T, U, seconds, predicted_seconds, bytes, predicted_bytes, held_out."""
        import pandas as pd

        table = pd.DataFrame(self.measurements, columns=[*"nTU", "seconds", "bytes", "held_out"])
        shape = [table[column].to_numpy() for column in "nTU"]
        table.insert(4, "predicted_seconds", self.seconds_at(*shape))
        table.insert(6, "predicted_bytes", self.bytes_at(*shape))
        return table

    def plot(self, **options: Any) -> Any:
        """Predicted against measured, with the held-out shapes marked."""
        return show(self, "plot", **options)

    def save(self, path: PathLike) -> None:
        """Write it as JSON."""
        write_whole(path, json.dumps({"version": _VERSION, **msgspec.to_builtins(self)}) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "CostModel":
        try:
            stored = msgspec.json.decode(Path(path).read_bytes(), type=dict[str, Any])
            require_version(path, stored.get("version"), _VERSION)
            return msgspec.convert(stored, cls)
        except OSError as error:
            raise WorkbenchError(f"cannot read {path}: {error.strerror or error}") from error
        except msgspec.DecodeError as error:
            raise WorkbenchError(
                f"{path} is not a saved cost model ({error}); write one with cost.save(path)"
            ) from error

    def __repr__(self) -> str:
        return f"<CostModel of {self.name} on {self.device}>"

    def _for(self, plan: Planned) -> "CostModel":
        """The measurements of the plan's kind of batch, or else those of padded ones."""
        if not hasattr(plan, "batches"):
            raise WorkbenchError(f"expected wb.plan(corpus, strategy), got {plan!r}")
        self.require_unit(plan.corpus)
        return self.packed if self.packed and plan.strategy.packs else self

    def require_unit(self, corpus: Corpus) -> None:
        if corpus.unit != self.unit:
            raise WorkbenchError(
                f"{self!r} was measured on {self.unit}, but {corpus.name} counts {corpus.unit}; "
                "profile with a corpus of that kind"
            )
        if self.counted_for and not corpus.model:
            raise WorkbenchError(
                f"{self!r} goes by the shapes that {self.counted_for} is given, and {corpus.name} "
                "was not counted for it; plan corpus.for_model(model)"
            )

    def counted(self, corpus: Corpus) -> Corpus:
        """The corpus as the profiled model counts it, unless this was loaded from a file."""
        model: Template | None = vars(self).get("_model")
        return corpus if model is None or corpus.model else model.count(corpus)

    def of_model(self, model: Template) -> "CostModel":
        own = dataclasses.replace(self, counted_for=model.name)
        vars(own)["_model"] = model  # beside its fields, since it is not stored
        return own


def length_factors(measured: tuple[int, int], lfr: tuple[int, int]) -> tuple[float, float]:
    """The least and the most times as long that an input counts at `lfr` as at `measured`.

    A model's work goes with the rows that it gets, so another step n is another length. Stacking
    more frames m widens its first layers alone, by a share that a profile cannot tell. That cost
    lies between none and that of as many more rows.
    """
    rows, width = measured[1] / lfr[1], lfr[0] / measured[0]
    return rows * min(1, width), rows * max(1, width)


def _table(shapes: ArrayLike, seconds: ArrayLike, peak_bytes: ArrayLike) -> fitting.Doubles:
    try:
        table = np.column_stack([shapes, seconds, peak_bytes]).astype(float)
    except (TypeError, ValueError) as error:
        raise WorkbenchError(f"give seconds and bytes for each shape (n, T, U): {error}") from error
    if table.shape[1] != 5 or len(table) < FEWEST_SHAPES:
        raise WorkbenchError(
            f"a cost model needs at least {FEWEST_SHAPES} shapes (n, T, U), "
            f"got an array of {np.shape(shapes)}"
        )
    valid = (np.isfinite(table) & (table >= [1, 1, 0, 0, 0])).all(axis=1)
    if not valid.all():
        raise WorkbenchError(
            f"measurement {valid.argmin()} is {table[valid.argmin()].tolist()}; n and T must be at "
            "least 1, and U, seconds and bytes at least 0"
        )
    return table
