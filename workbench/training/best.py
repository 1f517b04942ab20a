"""The best validation so far, and how long ago it was."""

import math
from dataclasses import dataclass
from typing import Any

from workbench.errors import WorkbenchError, suggest, warn
from workbench.messages import Option
from workbench.training.job import Job

#: The names of each scorer's scores, the usual one first.
SCORES = {
    "error rates": ("wer", "cer"),
    "translation": ("bleu", "chrf"),
    "loss": ("loss",),
    "perplexity": ("perplexity",),
}
_HIGHER_IS_BETTER = SCORES["translation"]


@dataclass
class Best:
    #: Such as "valid/wer", and the digest of the set that it is measured on.
    name: str
    corpus: str
    value: float | None = None
    step: int = 0
    #: The validations since then.
    misses: int = 0

    @classmethod
    def of(cls, job: Job, scoring: str) -> "Best | None":
        config = job.config
        if not job.sets:
            if config.patience:
                raise WorkbenchError("patience needs data to score on; pass ", Option("valid"))
            return None
        names = [f"{one}/{score}" for one in job.sets for score in SCORES[scoring]]
        name = config.best_by or names[0]
        name = name if "/" in name else f"{next(iter(job.sets))}/{name}"
        if name not in names:
            raise WorkbenchError(f"best_by is {config.best_by!r}; {suggest(name, names)}")
        return cls(name, job.sets[name.rpartition("/")[0]].corpus.digest)

    def restore(self, state: dict[str, Any] | None) -> None:
        if state and (state["name"], state["corpus"]) == (self.name, self.corpus):
            vars(self).update(state)
        elif state and state["value"] is not None:
            warn(
                f"the best {state['name']} so far, {state['value']:.4g}, is of another score or "
                "other data, so the next validation replaces best.pt"
            )

    def beaten_by(self, scores: dict[str, float], step: int) -> bool:
        value = scores.get(self.name, math.nan)
        sign = -1 if self.name.endswith(_HIGHER_IS_BETTER) else 1
        better = math.isfinite(value) and (self.value is None or sign * value < sign * self.value)
        if better:
            self.value, self.step = value, step
        self.misses = 0 if better else self.misses + 1
        return better

    def __str__(self) -> str:
        return f"the best {self.name} was {self.value:.4g}, after update {self.step:,}"
