"""A run's output folder: whether it may be written, its lock, and its checkpoint."""

from pathlib import Path
from typing import Any, NamedTuple

from filelock import BaseFileLock
from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.files.disk.output import INFO, LOCK
from undiffuse.storage import atomic
from undiffuse.storage.folder import (
    METRICS,
    STATE,
    check_destination,
    read_checkpoint,
    read_report,
)

BEFORE_A_CHECKPOINT = (LOCK, INFO, METRICS, "previews", "tensorboard", ".partial-")


class Checkpoint(NamedTuple):
    """A checkpoint is what a folder holds of a run.

    Attributes:
        tensors: The weights and the optimisers' state. A finished run has none.
        about: The "settings", "inputs" and "plan", and for an unfinished run its other state.
    """

    tensors: dict[str, Tensor]
    about: dict[str, Any]


class RunFolder:
    """A run folder is written by one run at a time, and overwritten only with `force`."""

    def __init__(self, path: Path, force: bool, resume: bool) -> None:
        self.path, self._force, self._resume = path, force, resume
        self._lock: BaseFileLock | None = None

    def open(self) -> Checkpoint | None:
        """Return the checkpoint to resume from, or None. Refuse a folder that is taken."""
        if not (self.path / LOCK).exists():  # No run holds it, and a refusal leaves no lock.
            return self._checkpoint()
        held = atomic.lock(self.path)
        try:
            return self._checkpoint()
        finally:
            held.release()

    def _checkpoint(self) -> Checkpoint | None:
        path, unfinished = self.path, (self.path / STATE).exists()
        if self._resume and unfinished:
            return Checkpoint(*read_checkpoint(path))
        if unfinished and not self._force:
            raise InputError(
                f"{path} holds an unfinished run: pass `resume=True`, or `force=True`."
            )
        if self._resume and (report := read_report(path)).get("finished"):
            return Checkpoint({}, report)
        names = (entry.name for entry in path.iterdir()) if path.is_dir() else ()
        barely_begun = self._resume and all(name.startswith(BEFORE_A_CHECKPOINT) for name in names)
        check_destination(path, self._force or barely_begun)
        return None

    def lock(self, fresh: bool) -> None:
        """Lock the folder. Call this once the inputs are checked, so a refusal leaves nothing."""
        self._lock = atomic.lock(self.path)
        if fresh and self._checkpoint():
            raise InputError(f"Another run has written {self.path} meanwhile.")
        if fresh:
            self.drop_checkpoint()

    def drop_checkpoint(self) -> None:
        """Delete the checkpoint, if there is one."""
        (self.path / STATE).unlink(missing_ok=True)

    def unlock(self) -> None:
        """Release the lock, if this run holds it."""
        if self._lock:
            self._lock.release()
