"""A run folder: what it holds, who may write to it, and whether a job belongs in it."""

import contextlib
import importlib.metadata
import json
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import msgspec

from workbench import __version__
from workbench.config.load import load_config
from workbench.config.schema import Config
from workbench.costs.model import CostModel
from workbench.errors import WorkbenchError, some
from workbench.features.cmvn import CMVN
from workbench.files import PathLike, require_version, write_whole
from workbench.messages import Option

#: Of the folder as a whole: its file names, run.json, status.json and metrics.jsonl.
VERSION = 1
_LONGER = (
    ". The OneCycle schedule is shaped by epochs; to train on, launch wb.load_model(folder) anew"
)


class RunIdentity(NamedTuple):
    """What a training writes to its folder, and is compared by when it resumes."""

    config: Config
    settings: dict[str, str]
    #: In padded input. Evaluation's batches are no larger, so they fit too.
    largest_batch: int
    files: dict[Path, bytes | CMVN | CostModel]


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self.record, self.config = self.path / "run.json", self.path / "config.json"
        self.tokenizer = self.path / "tokenizer.model"
        self.source_tokenizer = self.path / "source_tokenizer.model"
        self.cmvn, self.average = self.path / "cmvn.mat", self.path / "average.pt"
        self.metrics, self.status = self.path / "metrics.jsonl", self.path / "status.json"
        self.log, self.stop = self.path / "run.log", self.path / "stop"
        self.cost = self.path / "batching-cost.json"
        self.warnings = self.path / "warnings.jsonl"
        self._lock = self.path / "run.lock"

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:09}.pt"

    def epoch(self, number: int) -> Path:
        return self.path / "epochs" / f"epoch-{number:04}.pt"

    def checkpoints(self) -> dict[int, Path]:
        """By update, oldest first."""
        return _numbered(self.path / "checkpoints", "step")

    def epochs(self) -> dict[int, Path]:
        """The weights after so many epochs, oldest first."""
        return _numbered(self.path / "epochs", "epoch")

    @property
    def started(self) -> bool:
        """Whether any training has been done here."""
        logged = self.metrics.is_file() and self.metrics.stat().st_size > 0
        return self.record.is_file() and (logged or bool(self.checkpoints()))

    def read_record(self) -> dict[str, Any]:
        if not self.record.is_file():
            raise WorkbenchError(
                f"{self.path} is not a run folder: it has no run.json; "
                "name the folder that a training wrote"
            )
        record = _read_json(self.record)
        require_version(self.record, record.get("version"), VERSION)
        return record

    def read_config(self, overrides: Mapping[str, Any] | None = None) -> Config:
        self.read_record()
        return load_config(_read_json(self.config), overrides)

    def read_status(self) -> dict[str, Any]:
        return _read_json(self.status) if self.status.is_file() else {}

    def write_status(self, **status: Any) -> None:
        write_whole(self.status, json.dumps(status, indent=1))

    def read_metrics(self) -> list[dict[str, Any]]:
        lines = self.metrics.read_bytes().split(b"\n") if self.metrics.is_file() else []
        rows = []
        for line in lines[:-1]:  # what follows the last newline is still being written
            with contextlib.suppress(msgspec.DecodeError):
                rows.append(msgspec.json.decode(line))
        return rows

    @contextlib.contextmanager
    def locked(self, patience: float = 1.0) -> Iterator[None]:
        """The system frees the lock when its holder dies, however it dies."""
        lock = filelock.FileLock(self._lock)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(patience)
        except filelock.Timeout:
            raise _InUse(
                f"{self.path} is in use by another run; stop that one, or choose another ",
                Option("out"),
            ) from None
        except OSError as error:
            raise WorkbenchError(f"cannot use {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()

    @property
    def in_use(self) -> bool:
        try:
            if self._lock.exists():
                with self.locked(0.05):  # long enough to outlast another reader's look
                    pass
        except WorkbenchError as error:
            return isinstance(error, _InUse)
        return False

    def require_room_for(self, identity: RunIdentity) -> None:
        """Refuse a folder that holds a different run, or someone's own files under our names."""
        if not self.record.is_file():
            ours = self.config, self.tokenizer, self.metrics, self.status, self.stop, self.cmvn
            taken = [*ours, self.source_tokenizer, self.cost, self.warnings]
            taken += self.checkpoints().values()
            if names := [path.name for path in taken if path.exists()]:
                raise WorkbenchError(
                    f"{self.path} is not a run folder, and training would overwrite its "
                    f"{some(names)}; choose another ",
                    Option("out"),
                )
        elif self.started:
            then, now = self.read_record()["identity"], identity.settings
            changes = [f"{k} was {v}, now {now.get(k)}" for k, v in then.items() if now.get(k) != v]
            if changes:
                more = f" (and {len(changes) - 3} more changes)" if len(changes) > 3 else ""
                raise WorkbenchError(
                    f"{self.path} holds a different run: {'; '.join(changes[:3])}{more}. "
                    "Resume it with the same settings, or choose another ",
                    Option("out"),
                    _LONGER if changes[0].startswith("epochs ") else "",
                )

    def take(self, identity: RunIdentity) -> None:
        """Write what describes the job. The caller holds the lock."""
        self.require_room_for(identity)
        if not self.started:
            record = {
                "version": VERSION,
                "identity": identity.settings,
                "largest_batch": identity.largest_batch,
                "versions": {"python": platform.python_version(), "batch-workbench": __version__}
                | {name: importlib.metadata.version(name) for name in ("torch", "numpy")},
            }
            write_whole(self.record, json.dumps(record, indent=1, ensure_ascii=False))
            for path, content in identity.files.items():
                if isinstance(content, bytes):
                    write_whole(path, content)
                else:
                    content.save(path)
        config = msgspec.json.encode(identity.config)
        write_whole(self.config, msgspec.json.format(config, indent=1))
        for leftover in [self.stop, *self.path.glob(".*.partial"), *self.path.glob("*/.*.partial")]:
            leftover.unlink(missing_ok=True)


class _InUse(WorkbenchError):
    pass


def _numbered(folder: Path, prefix: str) -> dict[int, Path]:
    found = ((re.fullmatch(rf"{prefix}-(\d+)\.pt", p.name), p) for p in folder.glob("*.pt"))
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except (OSError, msgspec.DecodeError) as error:
        raise WorkbenchError(f"cannot read {path}: {error}") from error
