"""The folder that a run writes: its lock, its checkpoint, and what may be resumed from it."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from filelock import BaseFileLock
from torch import Tensor

from undiffuse.data.writers import LOCK
from undiffuse.errors import InputError
from undiffuse.storage import files
from undiffuse.storage.folder import FORMAT, STATE, check_destination, check_format, read_report

BEFORE_A_CHECKPOINT = (LOCK, "metrics.jsonl", "previews", "tensorboard", ".partial-")
# These change how a run is carried out and not what it computes, or are told by their digests.
INCIDENTAL = {
    "device",
    "checkpoint_seconds",
    "accumulate",
    "compile",
    "tensorboard",
    "condition",
}


class Saved(NamedTuple):
    """`about` holds "settings", "inputs" and "plan", and for an unfinished run the rest."""

    tensors: dict[str, Tensor]
    about: dict[str, Any]


class Home:
    def __init__(self, folder: Path, force: bool, resume: bool) -> None:
        self.folder, self.force, self.resume = folder, force, resume
        self._lock: BaseFileLock | None = None

    def open(self) -> Saved | None:
        """Refuse a folder that is taken, and give what it holds of the run to resume."""
        if not self.folder.is_dir():
            return self._saved()
        held = files.lock(self.folder)
        try:
            return self._saved()
        finally:
            held.release()

    def _saved(self) -> Saved | None:
        folder, unfinished = self.folder, (self.folder / STATE).exists()
        if self.resume and unfinished:
            saved = Saved(*files.read_tensors(folder / STATE))
            check_format((saved.about or {}).get("format"), folder / STATE)
            return saved
        if unfinished and not self.force:
            raise InputError(f"{folder} holds an unfinished run: pass --resume, or --force.")
        if self.resume and (report := read_report(folder)).get("finished"):
            return Saved({}, report)
        own = folder.is_dir() and all(
            f.name.startswith(BEFORE_A_CHECKPOINT) for f in folder.iterdir()
        )
        check_destination(folder, self.force or (self.resume and own))
        return None

    def claim(self, fresh: bool) -> None:
        """Once the run is known to be able to start."""
        self._lock = files.lock(self.folder)
        if fresh and self._saved():
            raise InputError(f"Another run has written {self.folder} meanwhile.")
        if fresh:
            (self.folder / STATE).unlink(missing_ok=True)

    def checkpoint(self, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
        files.write_tensors(self.folder / STATE, tensors, {"format": FORMAT} | about)

    def close(self) -> None:
        """The run is complete."""
        (self.folder / STATE).unlink(missing_ok=True)

    def release(self) -> None:
        if self._lock:
            self._lock.release()


def refuse_changes(then: dict[str, Any], now: dict[str, Any], folder: Path) -> None:
    """`then` and `now` are both settings, or both digests of inputs under "the ..." names."""
    for name, value in json.loads(files.to_json(now)).items():
        if name not in INCIDENTAL and then.get(name, value) != value:
            flag = f"--{name.replace('_', '-')} was {then[name]}, and is now {value}"
            raise InputError(
                f"Cannot resume {folder}: {f'{name} changed' if ' ' in name else flag}. To go on "
                f"from its weights in a new run, use --init {folder}."
            )
