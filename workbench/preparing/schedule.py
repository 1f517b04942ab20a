"""Learning rates, as pure functions of how far a run has come."""

import math
from typing import Any

from workbench.config.schema import Config, Schedule
from workbench.errors import WorkbenchError, warn


def learning_rate_at(schedule: Schedule, step: int, progress: float) -> float:
    """`step` counts updates from 1. `progress` is the share of the run's epochs that is done.

    OneCycle and Linear follow `progress`, which neither `max_steps` nor the rank count changes.
    """

    def need(key: str) -> Any:
        value = getattr(schedule, key)
        if value is None:
            raise WorkbenchError(f"the {schedule.kind} schedule needs schedule.{key}")
        return value

    warmup = schedule.warmup_steps
    if schedule.kind == "Constant":
        return float(need("lr_value"))
    if schedule.kind == "ConstantWithDecay":
        values, decays = need("lr_values"), need("decay_steps")
        if len(values) != len(decays) + 1:
            raise WorkbenchError("schedule.lr_values needs one more entry than decay_steps")
        return float(values[sum(decay < step - 1 for decay in decays)])
    if schedule.kind == "Transformer":
        shape = min(step**-0.5, step * warmup**-1.5 if warmup else math.inf)
        return float(need("K") * need("schedule_dim") ** -0.5 * shape)

    peak = schedule.lr_max
    if peak is None:
        if not (schedule.K and warmup):
            need("lr_max")
        peak = need("K") / math.sqrt(need("schedule_dim") * warmup)
    if schedule.kind == "OneCycle":
        rising = schedule.warmup_share
        if progress < rising:
            return peak * (0.04 + 0.96 * progress / rising)
        falling = (progress - rising) / max(1e-9, 1 - rising)
        return _cosine(peak, schedule.lr_min or peak / 200, falling)
    if schedule.kind == "Linear":
        low = schedule.lr_min or peak / 10
        return min(1, step / max(1, warmup)) * (peak + (low - peak) * min(1, progress))
    if need("end_step") <= warmup:
        raise WorkbenchError(f"schedule.end_step must come after the {warmup} warm-up steps")
    share = (step - warmup) / (need("end_step") - warmup)
    if schedule.kind == "ExpDecayTransformer":
        return float(peak * min(step / warmup if warmup else math.inf, need("alpha") ** share))
    return peak * step / warmup if step <= warmup else _cosine(peak, schedule.lr_min, share)


def peak_rate(schedule: Schedule) -> float:
    """The highest learning rate that it gives."""
    if schedule.kind in ("OneCycle", "Linear") and schedule.lr_max is not None:
        return schedule.lr_max
    steps = [max(1, schedule.warmup_steps), *(step + 2 for step in schedule.decay_steps or ())]
    progress = schedule.warmup_share if schedule.kind == "OneCycle" else 0
    return max(learning_rate_at(schedule, step, progress) for step in (1, *steps))


def warn_of_early_end(config: Config, steps_an_epoch: int) -> None:
    """In transformers `max_steps` shapes the schedule, so users may expect that here."""
    updates = math.ceil(steps_an_epoch / config.accumulate)
    shaped, most = updates * config.epochs, config.max_steps or 0
    if config.schedule.kind in ("OneCycle", "Linear") and most > shaped + updates:
        warn(
            f"the {config.schedule.kind} schedule follows epochs={config.epochs}, so about "
            f"{most - shaped:,} of the {most:,} updates take its lowest learning rate; to spread "
            f"it over all, start a run with epochs={math.ceil(most / updates)}"
        )


def _cosine(high: float, low: float, share: float) -> float:
    return low + (high - low) * (1 + math.cos(math.pi * min(1, share))) / 2
