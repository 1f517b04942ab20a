"""Telling a setting of another toolkit, whose keys of the same names mean something else."""

from workbench.errors import WorkbenchError
from workbench.toolkits.reading.setting import Setting

#: Keys and sections that only one toolkit has.
_MARKS = {
    "nemo": ("train_ds", "batch_duration", "bucket_duration_bins"),
    "espnet2": ("batch_bins", "fold_length", "train_shape_file", "asr_config", "asr_args"),
    "speechbrain": ("max_batch_length", "train_dataloader_opts", "dataloader_options"),
    "fairseq": ("required_batch_size_multiple", "max_sentences"),
    "transformers": ("per_device_train_batch_size",),
    "lhotse": ("max_cuts", "bucketing_sampler"),
}
#: Toolkits that are not previewed, and share key names with ESPnet2: their marks, and the
#: strategy that is nearest to their rule.
_RELATIVES = {
    "WeNet": (
        ("max_frames_in_batch", "filter_conf", "sort_conf", "shuffle_conf", "collate_conf"),
        "wb.TokenBudget for its dynamic batches, or wb.FixedSize for its static ones",
    ),
    "FunASR": (
        ("dataset_conf.batch_sampler", "dataset_conf.index_ds", "train_data_set_list"),
        "wb.TokenBudget for its batches by length, or wb.FixedSize for those by example",
    ),
    "WeNet or FunASR": (("dataset_conf",), "wb.TokenBudget or wb.FixedSize"),
    "ESPnet1": (
        (
            *("maxlen_in", "maxlen_out", "sortagrad", "batch_count", "batch_sort_key", "backend"),
            *("batch_frames_in", "batch_frames_out", "batch_frames_inout", "model_module"),
            *("mtlalpha", "elayers", "n_iter_processes"),
        ),
        "wb.Adaptive for maxlen-in and maxlen-out, or wb.FrameSum for batch-frames",
    ),
}


def require_previewed(toolkit: str) -> None:
    for other, (_, nearest) in _RELATIVES.items():
        if other.lower() == toolkit:
            raise WorkbenchError(_not_read(other, nearest))


def _not_read(toolkit: str, nearest: str) -> str:
    return (
        f"{toolkit} batches by rules of its own, which from_toolkit does not read; "
        f"the nearest is {nearest}"
    )


def require_own_keys(setting: Setting, toolkit: str) -> None:
    names = {".".join(path[:depth]) for path in setting.written for depth in (1, 2)}
    names |= {name for path in setting.written if path[0] == "dataset_conf" for name in path}
    if setting.has_section("train_ds"):
        names.add("train_ds")
    has_own_marks = not names.isdisjoint(_MARKS[toolkit])
    suspects = []
    for other, (marks, nearest) in _RELATIVES.items():
        # Some marks are ordinary words, which tell only among ESPnet2's keys.
        if toolkit == "espnet2" or (not has_own_marks and other in ("WeNet", "FunASR")):
            suspects.append((other, marks, f". {_not_read(other, nearest)}"))
    if not has_own_marks:
        suspects += [(other, m, f"; pass {other!r} as the toolkit") for other, m in _MARKS.items()]
    for other, marks, fix in suspects:
        for mark in marks:
            if mark in names:
                raise WorkbenchError(
                    f"{mark} shows this to be a setting of {other}, not of {toolkit}{fix}"
                )
