"""The number of ranks, from a launcher's flags or from the toolkit's own keys."""

import math
import re
from typing import Any

from workbench.toolkits.reading.configs import read_config
from workbench.toolkits.reading.setting import KEYWORD, Setting

_RANK_KEYS = ("nproc_per_node", "nnodes", "num_processes", "world_size", "num_nodes")
#: Without their flags, these take the number of ranks from somewhere that a command does not show.
_OPAQUE_LAUNCHERS = {"accelerate", "deepspeed", "srun", "mpirun", "mpiexec"}
_LAUNCHERS = {*_OPAQUE_LAUNCHERS, "torchrun", "torch.distributed.run", "torch.distributed.launch"}
_EVERY_GPU = ("gpu", "auto", "-1")


def count_ranks(setting: Setting, given: int | None, gpus_key: str | None) -> None:
    """Leave one whole number under "world_size", or none. A launcher overrides the config."""
    launchers = _LAUNCHERS & {word.rpartition("/")[2] for word in setting.command.positional}
    gpus = _visible_gpus(setting)
    if gpus_key and gpus and not launchers:
        setting.imply(gpus_key, gpus, "CUDA_VISIBLE_DEVICES")
    if given is not None:
        for name in _RANK_KEYS:
            setting.drop(name, "world_size= overrides it")
        setting.imply("world_size", given, KEYWORD)
        return
    if "accelerate" in launchers:
        _read_accelerate_config(setting)
    per_node, nodes = _deciding_keys(setting, launchers)
    if not setting.is_given(per_node) and launchers & _OPAQUE_LAUNCHERS:
        _warn(setting, f"{min(launchers & _OPAQUE_LAUNCHERS)} decides the number of ranks")

    factors, counts = [], []
    for name in (per_node, nodes):
        key = setting.keys.pop(name, None)
        if key is None or key.value is None:
            continue
        count = _device_count(key.value, gpus) if name == per_node else _count(key.value)
        if count is None:
            setting.leave_aside(key, "it names no number")
            _warn(setting, f"{key.name}={key.value} does not say how many ranks there are")
        factors.append(key)
        counts.append(count or 0)
    for name in _RANK_KEYS:
        setting.drop(name, f"{per_node} overrides it")
    if factors and all(counts):
        for key in factors:
            setting.account_for(key)
        source = " × ".join(f"{key.name}={key.value}" for key in factors)
        if [key.name for key in factors] == ["world_size"]:
            source = factors[0].source
        setting.imply("world_size", math.prod(counts), source)


def _deciding_keys(setting: Setting, launchers: set[str]) -> tuple[str, str]:
    """The keys for the processes on a node, and for the nodes."""
    if setting.is_given("num_processes"):  # Accelerate's counts those of all nodes
        return "num_processes", ""
    if setting.is_given("nproc_per_node"):
        return "nproc_per_node", "nnodes"
    if setting.is_given("num_gpus") and "deepspeed" in launchers:
        return "num_gpus", "num_nodes"
    return "world_size", "nnodes" if setting.is_given("nnodes") else "num_nodes"


def _visible_gpus(setting: Setting) -> int | None:
    listed = setting.command.variables.get("CUDA_VISIBLE_DEVICES", "")
    return listed.count(",") + 1 if re.fullmatch(r"\d+(, ?\d+)*", listed) else None


def _device_count(value: Any, visible_gpus: int | None) -> int | None:
    if str(value) in _EVERY_GPU:
        return visible_gpus
    if isinstance(value, list):
        return len(value) or None
    if re.fullmatch(r"(\d+, *)+\d*", str(value)):
        return len(re.findall(r"\d+", value))
    return _count(value)


def _count(value: Any) -> int | None:
    """A number, or a range of one number."""
    match = re.fullmatch(r"(\d+)(?:\.0|:\1)?", str(value).strip())
    return max(1, int(match[1])) if match else None  # no GPU is one process


def _read_accelerate_config(setting: Setting) -> None:
    if path := setting.locate(setting.get("config_file", "")):
        setting.take("config_file")
        if key := read_config(path).get(("num_processes",)):
            setting.imply("num_processes", key.value, key.source)


def _warn(setting: Setting, cause: str) -> None:
    setting.warnings.append(f"{cause}, so the preview is of 1 rank; pass world_size=")
