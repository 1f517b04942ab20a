"""The best validation so far, and how long ago it was."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.corpus.corpus import Corpus
from workbench.errors import WorkbenchError, suggest, warn
from workbench.files import short_digest, write_whole
from workbench.messages import Option
from workbench.models.scores import SCORERS
from workbench.preparing.job import Job
from workbench.runs import checkpoints
from workbench.runs.folder import RunFolder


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
    def of(cls, job: Job, decodes: bool) -> "Best | None":
        config = job.config
        if not job.sets:
            if config.patience:
                raise WorkbenchError("patience needs data to score on; pass ", Option("valid"))
            return None
        corpora = _corpora_by_score(job, decodes)
        names = list(corpora)
        name = config.best_by or names[0]
        name = name if name in names else f"{next(iter(job.sets))}/{name}"
        if name not in names:
            raise WorkbenchError(
                f"best_by is {config.best_by!r}; {suggest(str(config.best_by), names)}"
            )
        corpus = corpora[name]
        columns = (one for one in (corpus.ids, corpus.sentences, corpus.texts) if one is not None)
        # Without lengths, which change when a clip is lost.
        return cls(name, short_digest("\n".join(text for one in columns for text in one.tolist())))

    def restore(self, state: dict[str, Any] | None, folder: RunFolder | None, step: int) -> None:
        """From the checkpoint of update `step`. Only rank 0 has the folder."""
        is_same_search = state and (state["name"], state["corpus"]) == (self.name, self.corpus)
        if state and is_same_search:
            vars(self).update(state)
        if not (folder and folder.best.exists()):
            return
        try:
            best = checkpoints.load(folder.best)
        except checkpoints.DamagedError:
            return
        if best["step"] > step:
            cause = "later than the checkpoint that the run goes on from"
        elif state and state["value"] is not None and not is_same_search:
            cause = "of another score or other data, so the search starts anew"
        else:
            return
        copy = folder.best.with_stem(f"best-{best['step']}")
        if not copy.exists():
            write_whole(copy, folder.best.read_bytes())
        warn(
            f"the best {best['score']} so far, {best['value']:.4g}, is {cause}; "
            f"those weights are kept as {copy.name}"
        )

    def beaten_by(self, scores: dict[str, float], step: int) -> bool:
        """A score that is not finite says nothing, and is no miss either."""
        value = scores.get(self.name, math.nan)
        if not math.isfinite(value):
            return False
        score = self.name.rpartition("/")[2]
        higher = any(one.higher_is_better and score in one.names for one in SCORERS.values())
        sign = -1 if higher else 1
        if self.value is None or sign * value < sign * self.value:
            self.value, self.step, self.misses = value, step, 0
            return True
        self.misses += 1
        return False

    def __str__(self) -> str:
        return f"the best {self.name} was {self.value:.4g}, after update {self.step:,}"


def _corpora_by_score(job: Job, decodes: bool) -> dict[str, Corpus]:
    """The name of each score that a validation will give, and the set that it is measured on."""
    corpora: dict[str, Corpus] = {}
    for name, one in job.sets.items():
        groups = job.task.score_groups(one.corpus, decodes)
        parts = {f"{name}/{part}": items for part, items in one.named_parts(groups).items()}
        for part, items in ({name: np.arange(len(one.corpus))} | parts).items():
            scorers = (SCORERS[x.scoring] for x in groups if np.isin(x.items, items).any())
            corpora |= {f"{part}/{score}": one.corpus for x in scorers for score in x.names}
    return corpora
