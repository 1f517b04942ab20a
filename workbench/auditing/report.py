"""What an audit has found, in figures and in words."""

import textwrap
from dataclasses import dataclass
from typing import Any

from workbench.auditing.prediction import DATA, PADDING, RANKS, WORK
from workbench.batching.baseline import Baseline
from workbench.display import Displayed, show
from workbench.units import format_seconds

PARTS = (WORK, PADDING, DATA, RANKS)
_LINE = 88


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Baseline, Displayed):
    """Where a loader's time goes. Show it, print it, or pass it to `compare` or `tune`.

    Attributes:
        shares: of the loader's time, by "real work", "padding", "waiting for data" and "the
            slowest rank". Without a step they are estimates, and waiting for data is left out.
        planned: the same under `strategy`, as shares of the loader's time too.
        seconds: of the loader's epoch; None without a step, or if the epoch's length is unknown.
        strategy: the best setting whose batches are no larger than the loader's largest.
        code: the lines to paste; empty if no plan can take the loader's place.
        corpus: the lengths of the items that were sampled.
        notes: where the lengths were found, and what to know before pasting.
    """

    shares: dict[str, float]
    planned: dict[str, float]
    seconds: float | None
    code: str
    notes: tuple[str, ...]
    #: What was sampled, in a few words.
    about: str

    @property
    def gain(self) -> float:
        """How many times as fast an epoch is predicted to be."""
        return 1 / sum(self.planned.values())

    @property
    def is_worthwhile(self) -> bool:
        """Whether the gain is a tenth or more. Less is within the noise of a short trial."""
        return self.gain >= 1.1

    @property
    def largest_loss(self) -> str:
        """The key of `shares`, other than real work, that has the most."""
        return max((part for part in self.shares if part != WORK), key=self.shares.__getitem__)

    @property
    def verdict(self) -> str:
        """The largest loss and the gain, in words."""
        loss = f"The largest loss is {self.largest_loss}: {self.shares[self.largest_loss]:.0%}"
        kind = "predicted" if DATA in self.shares else "estimated"
        if not self.is_worthwhile:
            return (
                f"{loss} of the time. There is little to gain from another sampler: the best plan "
                f"at the same peak size is {kind} to be {self.gain:.2f} times as fast."
            )
        times = ""
        if self.seconds:
            before, after = format_seconds(self.seconds), format_seconds(self.seconds / self.gain)
            times = f", with an epoch of {after} in place of {before}"
        return (
            f"{loss} of the time. At the same peak size, the best plan is {kind} to be "
            f"{self.gain:.2f} times as fast{times}."
        )

    def plot(self, **options: Any) -> Any:
        """The loader's time and the plan's, as two bars. `ax` is where to draw."""
        return show(self, "plot", **options)

    def __repr__(self) -> str:
        lines = [f"Your loader: {self.about}", "", f"{'':18}{'yours':>7}{'planned':>9}"]
        for part in (part for part in PARTS if part in self.shares):
            bar = "█" * round(40 * self.shares[part])
            lines.append(f"{part:18}{self.shares[part]:7.0%}{self.planned[part]:9.0%}  {bar}")
        lines += ["", textwrap.fill(self.verdict, _LINE)]
        if self.code and self.is_worthwhile:
            lines += ["", self.code]
        notes = [textwrap.fill(f"- {note}", _LINE, subsequent_indent="  ") for note in self.notes]
        return "\n".join(line.rstrip() for line in (*lines, "", *notes))
