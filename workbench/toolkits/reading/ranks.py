"""The number of ranks, from a launcher's flags or from the toolkit's own keys."""

import re
from typing import Any

from workbench.toolkits.reading.configs import Key, read_config
from workbench.toolkits.reading.found import KEYWORD, Found

#: The keys for the processes on a node and for the nodes: torchrun's, then DeepSpeed's.
_LAUNCHERS = (("nproc_per_node", "nnodes"), ("num_gpus", "num_nodes"))
LAUNCHER_KEYS = ("nproc_per_node", "nnodes", "num_processes")
_EVERY_GPU = ("gpu", "auto", -1, "-1")


def settle_ranks(found: Found, given: int | None) -> None:
    """Leave one whole number under "world_size", or none. A launcher overrides the config."""
    own = ("world_size", "num_nodes")
    if given is not None:
        for name in (*LAUNCHER_KEYS, *own):
            found.drop(name, "world_size= overrides it")
        found.imply("world_size", given, KEYWORD)
        return
    programs = {word.rpartition("/")[2] for word in found.others}
    if "accelerate" in programs:
        _read_accelerate_config(found)
    pairs = [("num_processes", ""), *_LAUNCHERS[: 1 + ("deepspeed" in programs)], own]
    each, nodes = next((pair for pair in pairs if found.get(pair[0]) is not None), own)
    if each == "world_size" and found.get("nnodes") is not None:
        nodes = "nnodes"
    if each not in found.keys or found.keys[each].value is None:
        if launcher := programs & {"accelerate", "deepspeed", "srun", "mpirun", "mpiexec"}:
            _unknown(found, f"{min(launcher)} decides the number of ranks")
        if found.get(nodes, 1) == 1:
            found.take(nodes)
            return
        found.keys.pop(each, None)
    for name in (*LAUNCHER_KEYS, *own):
        if name not in (each, nodes):
            found.drop(name, f"{each} overrides it")

    first = found.keys.pop(each, Key((each,), 1, "the setting"))
    second = found.keys.pop(nodes, Key((nodes,), 1, ""))
    counts = _count(first.value, found), _count(1 if second.value is None else second.value)
    for key, count in zip((first, second), counts, strict=True):
        if count is None:
            found.leave(key, "it names no number")
            _unknown(found, f"{key.name}={key.value} does not say how many ranks there are")
    if counts[0] and counts[1]:
        found.dealt_with |= {first.place, second.place, *first.needs, *second.needs}
        said = " × ".join(f"{k.name}={k.value}" for k in (first, second) if k.source)
        plain = first.name == "world_size" and not second.source
        found.imply("world_size", counts[0] * counts[1], first.source if plain else said)


def visible_gpus(found: Found) -> int | None:
    listed = found.variables.get("CUDA_VISIBLE_DEVICES", "")
    return listed.count(",") + 1 if re.fullmatch(r"\d+(, ?\d+)*", listed) else None


def is_launched(found: Found) -> bool:
    """Whether a launcher starts the processes, rather than the script itself."""
    pattern = r"(^|/)(torchrun|accelerate|deepspeed|srun|mpirun|torch\.distributed\.\w+)$"
    return any(re.search(pattern, word) for word in found.words)


def _count(value: Any, devices_of: Found | None = None) -> int | None:
    """A number, a range of one number or, for devices, a list of them."""
    if devices_of and value in _EVERY_GPU:
        return visible_gpus(devices_of)
    if devices_of and isinstance(value, list):
        return len(value) or None
    if devices_of and re.fullmatch(r"(\d+, *)+\d*", str(value)):
        return len(re.findall(r"\d+", value))
    match = re.fullmatch(r"(\d+)(?:\.0|:\1)?", str(value).strip())
    return max(1, int(match[1])) if match else None  # no GPU is one process


def _read_accelerate_config(found: Found) -> None:
    if path := found.locate(found.get("config_file", "")):
        found.take("config_file")
        if key := read_config(path).get(("num_processes",)):
            found.imply("num_processes", key.value, key.source)


def _unknown(found: Found, cause: str) -> None:
    found.cautions.append(f"{cause}, so the preview is of 1 rank; pass world_size=")
