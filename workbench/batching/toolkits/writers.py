"""For each toolkit, the setting that keeps a strategy's limits, and how it is written down."""

import dataclasses
import json
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workbench.batching.packing import Dice
from workbench.batching.toolkits.caps import Caps
from workbench.batching.toolkits.espnet import Espnet
from workbench.batching.toolkits.imported import FRAMES_A_SECOND
from workbench.corpus.columns import Ints
from workbench.errors import WorkbenchError

#: An utterance lasts up to one window longer than its frames say.
_SLACK_FRAMES = 3
_TOKEN_BINS = 4


class Written(NamedTuple):
    setting: dict[str, Any]
    snippet: str
    notes: list[str]


def lhotse(caps: Caps, *, hard_cap: bool = True) -> Written:
    _require_speech(caps, "Lhotse")
    edges, sizes, most = _seconds(caps.edges), caps.sizes(), caps.cap("max_items")
    sampler, notes = "DynamicBucketingSampler", []
    setting: dict[str, Any]
    if caps.only_counts:
        sampler = "DynamicCutSampler"
        setting = {"sampler": sampler, "max_cuts": most}
    elif hard_cap:
        setting = {"max_seq_len_buckets": edges, "batch_sizes": sizes.tolist()}
        setting["duration_bins"] = edges[:-1]
        notes.append(
            "Sizes by bucket are Lhotse's only hard cap with buckets, but with them its sampler "
            "has no state_dict() and fails on a cut beyond the last edge. hard_cap=False writes "
            "max_duration instead, which can overshoot."
        )
    else:
        setting = {"max_duration": caps.padded_budget(caps.edges, sizes) / FRAMES_A_SECOND}
        setting |= ({"max_cuts": most} if most else {}) | {"duration_bins": edges[:-1]}
        notes.append("max_duration is not a cap: the cut that fills a batch stays in it.")
    setting["shuffle"] = True

    lines = [f"from lhotse.dataset import {sampler}"]
    arguments = {key: f"{key}={value!r}," for key, value in setting.items() if key != "sampler"}
    body = ["    cuts,"]
    if "batch_sizes" in setting:
        constraint = "FixedBucketBatchSizeConstraint"
        lines.append(f"from lhotse.dataset.sampling.dynamic_bucketing import {constraint}")
        inner = [_wrapped(arguments.pop(key), 8) for key in ("max_seq_len_buckets", "batch_sizes")]
        body += [f"    constraint={constraint}(", *inner, "    ),"]
    body += [_wrapped(argument, 4) for argument in arguments.values()]
    return Written(setting, "\n".join([*lines, "", f"sampler = {sampler}(", *body, ")"]), notes)


def nemo(caps: Caps) -> Written:
    _require_speech(caps, "NeMo")
    setting: dict[str, Any] = {"use_lhotse": True, "shuffle": True}
    notes = []
    if caps.only_counts:
        setting["batch_size"] = caps.cap("max_items")
    else:
        bins, sizes = _seconds(caps.edges), caps.sizes().tolist()
        setting |= {"use_bucketing": True, "batch_size": None, "max_duration": bins[-1]}
        if caps.counts_targets:
            bins, sizes = _bins_2d(caps)
            notes.append(
                f"The second number of a bin counts the corpus's {caps.corpus.target_unit}. NeMo "
                "counts its model's tokens, so read the corpus with that tokenizer."
            )
        setting |= {"bucket_duration_bins": bins, "bucket_batch_size": sizes}
        notes.append("NeMo leaves out, without an error, an utterance that fits no bucket.")
    lines = ["model:", "  train_ds:", *_yaml(setting, 4), "trainer:"]
    return Written(setting, "\n".join([*lines, "  use_distributed_sampler: false"]), notes)


def _bins_2d(caps: Caps) -> tuple[list[Any], list[int]]:
    inputs, bins, sizes = caps.items.input_widths, [], []
    for edge, seconds, lower in zip(
        caps.edges, _seconds(caps.edges), [-1, *caps.edges], strict=False
    ):
        # An utterance near an edge may fall on either side of it.
        near = (inputs > lower - _SLACK_FRAMES) & (inputs <= edge + _SLACK_FRAMES)
        if not near.any():
            continue
        shares = np.arange(1, _TOKEN_BINS + 1) / _TOKEN_BINS
        tokens = np.unique(np.quantile(caps.items.target_widths[near], shares, method="higher"))
        bins += [[seconds, int(most)] for most in tokens]
        sizes += caps.room(np.full(len(tokens), edge), tokens).tolist()
    return bins, sizes


def speechbrain(caps: Caps) -> Written:
    most = caps.cap("max_items")
    if caps.only_counts:
        plain = {"dynamic_batching": False, "batch_size": most, "sorting": "random"}
        return Written(plain, "\n".join(_yaml(plain, 0)), [])
    text = caps.corpus.unit == "tokens"
    budget = caps.padded_budget(caps.edges, caps.sizes())
    sampler: dict[str, Any] = {
        "max_batch_length": budget if text else budget / FRAMES_A_SECOND,
        "bucket_boundaries": caps.edges.tolist() if text else _seconds(caps.edges),
        **({"max_batch_ex": most} if most else {}),
        "shuffle": True,
        "batch_ordering": "random",
    }
    setting: dict[str, Any] = {"dynamic_batching": True}
    notes = ["SpeechBrain repeats some batches so that all ranks take as many steps."]
    notes *= caps.world_size > 1
    if text:
        setting["length_unit"] = "tokens"
        notes.append("Give the sampler a length_func that counts source tokens with the end mark.")
    lines = [*_yaml(setting, 0), "dynamic_batch_sampler_train:", *_yaml(sampler, 2)]
    return Written(setting | sampler, "\n".join(lines), notes)


def fairseq(caps: Caps) -> Written:
    inputs, targets = caps.items.input_widths, caps.items.target_widths
    text, setting, notes = caps.corpus.unit == "tokens", {}, []
    if not caps.only_counts:
        widths = np.maximum(inputs, targets) if text else inputs
        order = np.argsort(widths, kind="stable")
        last = np.flatnonzero(np.diff(widths[order], append=-1))
        t, u = (np.maximum.accumulate(side[order])[last] for side in (inputs, targets))
        setting["max_tokens"] = caps.padded_budget(widths[order][last], caps.room(t, u))
        if text:
            notes.append("max_tokens counts the longer side of each pair, so it caps both sides.")
        else:
            notes.append("max_tokens counts frames, as in speech_to_text; wav2vec counts samples.")
    if most := caps.cap("max_items"):
        setting["batch_size"] = most
    setting["required_batch_size_multiple"] = 1
    if inputs.max() > (1024 if text else 6000):
        setting["max_source_positions"] = int(inputs.max())
    if caps.items.target_lengths.max() >= 1024:
        setting["max_target_positions"] = int(caps.items.target_lengths.max()) + 1
    notes.append("fairseq makes its batches once, so every epoch has the same ones.")
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in setting.items())
    return Written(setting, flags, notes)


def espnet2(caps: Caps, *, feats_type: str | None = None, fs: int = 16_000) -> Written:
    world = caps.world_size
    kind: Any = feats_type or ("raw" if caps.corpus.has_audio else "extracted")
    base = Espnet(batch_type="length", feats_type=kind, fs=fs, world_size=world)
    key, scale = "batch_bins", world * base._rows_a_frame
    if caps.only_counts:
        base, key = dataclasses.replace(base, batch_type="unsorted"), "batch_size"
        low, high = world, world * (caps.cap("max_items") or 1)
    else:
        # Beyond this, even the longest items would be too many.
        inputs, targets = caps.items.input_widths.max(), caps.items.target_widths.max()
        room = caps.room(np.array([inputs]), np.array([1]))[0]
        low, high = 1, int((room + 1) * (inputs * scale + targets * world))

    def holds(value: int, skip: int = 0) -> bool:
        rule = dataclasses.replace(base, **{key: value})  # type: ignore[arg-type]
        if kind == "raw" and not _holds_anywhere(caps, rule):
            return False
        return caps.hold(rule._form(caps.items, Dice(0, 0)).shapes[skip:])

    # The leftovers swell the longest batches or not, as it happens. So bisect without those, and
    # then step down to a value that suits them too.
    least = low
    while high - low > high // 200:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if holds(middle, world * (world - 1)) else (low, middle - 1)
    lower = np.unique((low * np.cumprod([1] + [0.99] * 40 + [0.9] * 100)).astype(int))[::-1]
    value = next(filter(holds, lower[lower >= least].tolist()), low)
    setting = {"batch_type": base.batch_type, key: value}
    rows = f"samples at {fs:,} Hz" if kind == "raw" else caps.corpus.unit
    notes = [
        f"{key} is global and no cap. It was lowered for every rank's part to fit, and suits "
        f"this corpus on {world} rank{'s' * (world > 1)} only.",
        "ESPnet2 makes its batches once, so every epoch has the same ones.",
    ]
    if not caps.only_counts:
        notes.insert(
            1,
            f"The shape files are taken to count {rows}"
            + f" and target {caps.corpus.target_unit}" * caps.items.has_targets
            + ('; pass feats_type="raw" if the recipe reads audio.' if rows == "frames" else "."),
        )
    lines = _yaml(setting, 0)
    context = {"feats_type": kind} | ({"fs": fs} if fs != 16_000 else {})
    lines.append(f"# for {world} rank{'s' * (world > 1)}, with inputs counted in {rows}")
    return Written(setting | context, "\n".join(lines), notes)


def _holds_anywhere(caps: Caps, rule: Espnet) -> bool:
    """Whether a batch fits wherever it ends, since true sample counts move the ends a little."""
    if not rule._by_bins:
        return True
    order = np.argsort(caps.items.input_lengths, kind="stable")
    t, u = caps.items.input_widths[order], caps.items.target_widths[order]
    n = np.minimum(rule.batch_bins // (t[:-1] * rule._rows_a_frame).clip(1), np.arange(1, len(t)))
    parts = -(-(n.astype(np.int64) + 1) // rule.world_size)
    return caps.hold(np.column_stack([parts, t[1:], u[1:]]))


WRITERS: dict[str, Callable[..., Written]] = {
    writer.__name__: writer for writer in (lhotse, nemo, espnet2, speechbrain, fairseq)
}


def _require_speech(caps: Caps, title: str) -> None:
    if caps.corpus.unit != "frames":
        raise WorkbenchError(
            f"{title} batches by seconds of audio, but {caps.corpus.name} is text; "
            "export to fairseq, espnet2 or speechbrain"
        )


def _seconds(edges: Ints) -> list[Any]:
    roomy = np.append(edges[:-1], edges[-1] + _SLACK_FRAMES)
    return list((roomy / FRAMES_A_SECOND).tolist())


def _wrapped(line: str, indent: int) -> str:
    margin = " " * indent
    return textwrap.fill(line, 92, initial_indent=margin, subsequent_indent=margin + "    ")


def _yaml(keys: dict[str, Any], indent: int) -> list[str]:
    return [
        _wrapped(f"{key}: {value if isinstance(value, str) else json.dumps(value)}", indent)
        for key, value in keys.items()
    ]
