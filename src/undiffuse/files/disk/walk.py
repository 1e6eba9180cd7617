"""Listing the files under a folder, with each subfolder visited once despite any links."""

import os
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from undiffuse.files.disk.output import LOCK, is_output

# Operating systems, archivers and network drives keep thumbnails and deleted files in these.
SYSTEM_FOLDERS = frozenset(
    {"@eadir", "@recycle", "@recently-snapshot", "@__thumb", "#recycle", "#snapshot", "__macosx"}
    | {"$recycle.bin", "recycler", "system volume information", "lost+found"}
)
HIDDEN = "hidden, or made by the system"
REPEATED = "links to a folder that is read already, or to one above it"
RESULTS = "folders of models or of this command's results"
LOCKED = "folders that cannot be opened"
MOST_NAMED = 10


class Walk(NamedTuple):
    """The files under a folder. Paths are strings, as a million `Path`s would take a gigabyte.

    Attributes:
        files: The paths of the files, sorted.
        skipped: The paths of the files and folders that were left out, by the reason.
    """

    files: list[str]
    skipped: dict[str, list[str]]


def _holds_results(folder: Path, top: Path, names: set[str]) -> bool:
    """Return whether a subfolder is a model's, or is about to be written by the job."""
    return names >= {LOCK, "previews"} or (is_output(folder) and not is_output(top))


def walk(folder: Path) -> Walk:
    """List the visible files at any depth.

    Links are followed last, so a folder goes by its own name rather than by a link's. A link to a
    folder above is never followed, as it would bring in the neighbours too.
    """
    files: list[str] = []
    skipped: defaultdict[str, list[str]] = defaultdict(list)
    seen: set[Path] = set()
    top, waiting = folder.resolve(), deque([str(folder)])
    while waiting:
        parent = waiting.popleft()
        real = Path(parent).resolve()
        above = real in top.parents or real in Path(parent).absolute().parent.resolve().parents
        if real in seen or (seen and above):
            skipped[REPEATED].append(parent)
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError:
            skipped[LOCKED].append(parent)
            continue
        if real != top and _holds_results(real, top, {entry.name for entry in entries}):
            skipped[RESULTS].append(parent)
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in SYSTEM_FOLDERS:
                skipped[HIDDEN].append(entry.path)
            elif entry.is_symlink() and os.path.isdir(entry):
                waiting.append(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                waiting.appendleft(entry.path)
            else:
                files.append(entry.path)
    return Walk(sorted(files, key=lambda path: path.replace(os.sep, "\0")), dict(skipped))


def some_of(names: Sequence[str]) -> str:
    """Join the first few names for a message, and count the rest."""
    rest = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")
