"""Notices of what reading changed in an image. Each has {} for the file's name."""

from collections.abc import Mapping
from pathlib import Path

from undiffuse.files.disk.output import note_unread

FLATTENED = "Transparency was laid over white in {}."
OVER_WHITE = "Transparency was laid over white in {}: a new model keeps it with `alpha=True`."
FIRST_FRAME = "Only the first frame was read of {}: save the others as images of their own."
OTHER_SIZES = "Pages of another size than the first were left out of {}."
INDICES = "The palette of {} was left out: its indices are read as the values."
CONVERTED = "The depth or the colours were converted, to 8 bits of the model's colours, in {}."
MADE_COLOUR = "Grey was made colour in {}, as other images are in colour."
ENLARGED = "Too few pixels were there for the size, and were interpolated, in {}."

# What a file would lose if a result took its place.
LOSSES = {
    FLATTENED: "transparency",
    OVER_WHITE: "transparency",
    FIRST_FRAME: "further frames",
    OTHER_SIZES: "pages of another size",
    INDICES: "a palette",
    CONVERTED: "another depth or other colours",
}


def report_changes(changes: Mapping[str, list[int]], paths: list[str]) -> tuple[str, ...]:
    """Return a notice for each change, and protect files that lost data from being overwritten.

    Args:
        changes: The indices into `paths` of the files that each change was made to.
    """
    notices = []
    for change, rows in changes.items():
        for row in rows if change in LOSSES else ():
            note_unread(Path(paths[row]), [LOSSES[change]])
        first = paths[rows[0]]
        subject = f"{len(rows):,} images, such as {first}" if rows[1:] else first
        notices.append(change.format(subject))
    return tuple(notices)
