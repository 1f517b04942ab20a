"""Calls into transformers that read a hub or a folder: quiet, and with errors that name a fix."""

import contextlib
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError, from_extra
from workbench.messages import Message, Settings


def library() -> Any:
    return from_extra("transformers", "pretrained")


def option(name: str, value: Any = True) -> Message:
    """How to give one of `pretrained`'s options, for a message."""
    return Message(
        f"pass {name}={value!r} to wb.pretrained, or ", Settings({f"model.{name}": value})
    )


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Its load reports and generation hints are about choices that are made here."""
    logging = library().utils.logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda make, args, keys: make(*args, **keys | {"disable": True}))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(peft|transformers)\.")
            yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


@contextlib.contextmanager
def reading(what: str, name: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except (WorkbenchError, MemoryError):
        raise
    except Exception as error:  # the hub's client, safetensors and tokenizers each have their own
        cause = " ".join(str(error).split())
        if "trust_remote_code" in cause:
            raise WorkbenchError(
                f"{name} needs code of its own, which is not run unasked; if you trust its "
                "authors, ",
                option("trust_remote_code"),
            ) from None
        if Path(name).is_absolute() and not Path(name).exists():
            raise WorkbenchError(
                f"cannot get {what} of {name}, which is gone; if it has moved, pass ",
                Settings({"model.pretrained": "NEW_FOLDER"}),
            ) from error
        if isinstance(error, OSError) and not Path(name).is_dir():
            raise WorkbenchError(
                f"cannot get {what} of {name}: it is no folder, and the Hugging Face hub cannot be "
                "reached or does not give it out. Check the name, the network and your login, or "
                "name a folder that holds the model. HF_HUB_OFFLINE=1 will do only if all its "
                f"files are downloaded. ({cause:.200})"
            ) from error
        raise WorkbenchError(f"cannot load {what} of {name}: {cause:.300}") from error


def commit_of(name: str, revision: str | None) -> str:
    """The commit that a revision of a model on the hub stands for."""
    hub = from_extra("huggingface_hub", "pretrained")
    with reading("the config", name):
        return Path(hub.hf_hub_download(name, "config.json", revision=revision)).parent.name


def fetch_optional(
    place: str, revision: str | None, files: Iterable[str], *, vital: bool = False
) -> None:
    """Download those of these files that a model on the hub has.

    transformers takes any failure to get an optional file for its absence. Here only the hub's own
    "not found" means that, unless the user has asked to work offline and the files are not `vital`.
    """
    hub = from_extra("huggingface_hub", "pretrained")
    if Path(place).exists() or (hub.is_offline_mode() and not vital):
        return
    for file in files:
        if hub.try_to_load_from_cache(place, file, revision=revision) is not None:
            continue  # it is there, or is known to be absent
        with reading(file, place):
            try:
                hub.hf_hub_download(place, file, revision=revision)
            except hub.errors.EntryNotFoundError as error:
                answers = (getattr(one, "response", None) for one in (error, error.__cause__))
                if not any(getattr(answer, "status_code", None) == 404 for answer in answers):
                    raise


def checksum_of_weights(folder: Path) -> str | None:
    """None if the folder has no weights, or is gone."""
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
    checksum = 0
    with reading("the weights", str(folder)):
        for path in files:
            with path.open("rb") as file:
                while block := file.read(2**24):
                    checksum = zlib.crc32(block, checksum)
    return f"checksum {checksum:08x}" if files else None


def located(name: str) -> str:
    """A folder's absolute path, or a hub name as it is."""
    path = Path(name).expanduser()
    if (path / "run.json").is_file():
        raise WorkbenchError(
            f"{name} is a run folder; give it to wb.evaluate or wb.predict as it is, or make a "
            "model of it with wb.Run(folder).export(path)"
        )
    if (path / "adapter_config.json").is_file():
        raise WorkbenchError(
            f"{name} holds an adapter; load it with peft.PeftModel.from_pretrained(base, folder, "
            "is_trainable=True), and pass that model"
        )
    if (path / "config.json").is_file():
        return str(path.absolute())
    if not name or path.exists() or name.startswith(("/", ".", "~")):
        state = "has no config.json" if path.exists() else "does not exist"
        raise WorkbenchError(
            f"{name!r} {state}; name a model on the hub, or a folder that save_pretrained wrote"
        )
    return name
