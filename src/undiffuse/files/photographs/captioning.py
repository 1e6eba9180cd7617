"""Giving the images of a folder their captions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from undiffuse.errors import InputError
from undiffuse.files.arrays.folder import scan
from undiffuse.files.captions import METADATA, read_captions
from undiffuse.files.items import Items
from undiffuse.files.photographs.folder import summarise_headers
from undiffuse.settings import Training


def _read(source: Any, settings: Training) -> tuple[dict[str, str], Sequence[str]]:
    summary = None if settings.captions is False else summarise_headers(source)
    if not (summary and summary.captions):
        return {}, ()
    return read_captions(scan(Path(source)).paths, summary.captions)


def has_captions(source: Any, settings: Training) -> bool:
    """Return whether `source` is a folder of images of which some have captions to be used."""
    return bool(_read(source, settings)[0])


def with_captions(items: Items, source: Any, settings: Training) -> Items:
    """Return the items that were read from `source` with their captions, if any has one.

    The setting `prompt` is the caption of those that have none of their own.
    """
    found, notices = _read(source, settings)
    if settings.captions and not found:
        raise InputError(
            f"{items.origin} has no captions: put NAME.txt beside each NAME.jpg, or list them in "
            f"{METADATA}. {' '.join(notices)}".strip()
        )
    names = items.names or [""] * len(items)
    captions = [found.get(name, settings.prompt or "") for name in names]
    notices = (*items.notices, *notices)
    return replace(items, captions=captions if any(captions) else None, notices=notices)
