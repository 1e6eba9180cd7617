"""The errors that a user's mistake raises.

A message names a setting as Python spells it, in backticks: `seed`, or `labels="none"`. The command
line respells those as flags.
"""

import difflib
import importlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeVar

T = TypeVar("T")
# PyTorch raises a RuntimeError when memory runs out, and NumPy a ValueError for an absurd size.
EXHAUSTED = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|Invalid buffer size"
    r"|_ALLOC_FAILED|array is too big|Storage size calculation overflowed",
    re.IGNORECASE,
)
# The settings that decide how much memory a job needs.
SIZES = ("batch_size", "draws", "n", "size", "crop", "width", "horizon", "context")


class InputError(ValueError):
    """A mistake in the caller's input. The message names the cause and how to fix it."""


class UnknownKeyword(InputError, TypeError):
    """A function was called with a keyword that it does not have."""


class DiskFull(InputError, OSError):
    """A disk has no room for what is being written. The message names the place."""


class OutOfMemory(InputError, RuntimeError):
    """The memory of the machine or of its GPU ran out. The message names the settings to lower."""


class Interrupted(KeyboardInterrupt):
    """A signal ended a run, which was saved first."""

    def __init__(self, signal: int, iteration: int, folder: object) -> None:
        super().__init__(
            f"Stopped after iteration {iteration:,}. {folder} holds the model so far, and the same "
            "command with `resume=True` goes on."
        )
        self.signal = signal


@contextmanager
def naming_sizes(settings: Mapping[str, Any]) -> Iterator[None]:
    """Turn running out of memory into a message that names which of a job's `settings` to lower."""
    try:
        yield
    except InputError:
        raise
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not EXHAUSTED.search(str(error)):
            raise
        given = [f"`{name}={settings[name]!r}`" for name in SIZES if settings.get(name)]
        remedies = [f"lower {' or '.join(given)}"] if given else []
        if "batch_size" in settings and not settings["batch_size"]:
            remedies.append("give a small `batch_size`")
        if "accumulate" in settings:
            remedies.append("split each batch with `accumulate`")
        device = re.search("CUDA|CUBLAS|CUDNN|HIP|MPS|XPU", str(error))
        place = f"The GPU ({device[0]} out of memory)" if device else "This machine"
        remedy = ", or ".join(remedies) or "use less data, or a smaller model"
        raise OutOfMemory(f"{place} has too little memory for this: {remedy}.") from error


def closest(name: str, names: Iterable[str]) -> str | None:
    """Return the entry of `names` that `name` is most likely a misspelling of, or None."""
    return next(iter(difflib.get_close_matches(name, list(names), n=1)), None)


def choose(table: Mapping[str, T], name: str, what: str) -> T:
    """Return `table[name]`, or raise an InputError that lists the valid names."""
    if name not in table:
        raise InputError(f"Unknown {what} {name!r}: choose from {', '.join(table)}.")
    return table[name]


def optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an InputError that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        mend = f'run pip install "undiffuse[{extra}]", or in its checkout pip install ".[{extra}]"'
        raise InputError(f"This needs {module}: {mend}.") from error
