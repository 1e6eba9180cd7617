"""Writing results for the user's own items, with those items' size, type and file names."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from undiffuse.errors import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.arrays.base import Contents
from undiffuse.files.items import Items
from undiffuse.kinds.grids.reading import GridModel, has_alpha, lacks_channel
from undiffuse.kinds.results import Filled
from undiffuse.parts import ChannelCodec


def contents_of(model: GridModel, codec: ChannelCodec, count: int) -> Contents:
    """Describe `count` of the model's items for a file writer, at the shape that `codec` has."""
    return replace(codec.contents([], count), alpha=has_alpha(model))


def stems_of(items: Items, draws: int) -> list[str]:
    """Return a file name for each draw for each item, without an ending."""
    return [stem + f"-{draw}" * (draws > 1) for stem in items.stems() for draw in range(draws)]


def _contents_like(items: Items, codec: ChannelCodec, draws: int) -> Contents:
    """Describe `draws` results for each of `items`, with the first item's shape and type."""
    shape, several = items.shape_of(0), draws if draws > 1 else None
    endings = {Path(name).suffix.lower() for name in items.names or ()}
    return replace(
        codec.contents([], len(items) * draws),
        shape=shape,
        dtype=items.dtype.name,
        channel_axis=None if lacks_channel(shape, codec) else codec.channel_axis,
        alpha=items.alpha,
        metadata=items.metadata,
        draws=several,
        files=tuple((os.path.relpath(name, items.origin), own) for name, own in items.files),
        ending=endings.pop() if len(endings) == 1 else None,
        lone=items.lone,
        profiles={
            row * draws + draw: profile
            for row, profile in items.profiles.items()
            for draw in range(draws)
        },
    )


def _as_uncertainty(contents: Contents, greatest: float) -> Contents:
    """Describe maps of standard deviations in place of the values that `contents` describes."""
    metadata = contents.metadata and contents.metadata.for_deviations()
    files = tuple((name, own.for_deviations()) for name, own in contents.files)
    plain = replace(contents, black=[0.0], white=[greatest], alpha=False, profiles={})
    return replace(plain, metadata=metadata, files=files)


def _write_batches(
    path: Path,
    parts: Iterator[np.ndarray],
    items: Items,
    codec: ChannelCodec,
    greatest_deviation: float | None = None,
) -> None:
    """Write batches, (B, draws, ...). In an image of uncertainty, the greatest value is white."""
    first = next(parts)
    stems, draws = stems_of(items, first.shape[1]), first.shape[1]
    contents = replace(_contents_like(items, codec, draws), dtype=first.dtype.name, stems=stems)
    if greatest_deviation is not None:
        contents = _as_uncertainty(contents, greatest_deviation)
    parts = chain(iter([first]), parts)
    del first
    batches = (part.reshape(-1, *part.shape[2:]) for part in parts)
    formats.write(path, replace(contents, batches=batches))
    next(parts, None)  # Exhaust the generator, as a writer may stop at the last item.


def write_results(
    paths: dict[str, Path],
    batches: Iterable[Mapping[str, np.ndarray]],
    items: Items,
    codec: ChannelCodec,
    draws: int,
) -> None:
    """Write several named outputs in one pass over `batches`.

    The output "samples" has a second axis of length `draws`. The first output is written as it is
    made, and the others' batches wait on disk, so memory stays constant. The output "uncertainty"
    always waits, because its greatest value must be known first.
    """
    for name, path in paths.items():
        if formats.output_format(path) and not items.alike:
            raise InputError(f"The items differ in size, so {path} must be a folder.")
        formats.check(path, _contents_like(items, codec, draws if name == "samples" else 1))
    streamed = next((name for name in paths if name != "uncertainty"), None)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:  # Files may still be mapped.
        files: dict[str, list[Path]] = {name: [] for name in paths if name != streamed}

        def with_draws(batch: Mapping[str, np.ndarray], name: str) -> np.ndarray:
            return batch[name] if name == "samples" else batch[name][:, None]

        def set_aside(batch: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
            for name, kept in files.items():
                kept.append(Path(scratch, f"{name}{len(kept)}.npy"))
                np.save(kept[-1], with_draws(batch, name))
            return batch

        passing = map(set_aside, batches)
        if streamed:
            _write_batches(
                paths[streamed], (with_draws(b, streamed) for b in passing), items, codec
            )
        deque(passing, maxlen=0)
        for name, kept in files.items():
            peaks = (np.nan_to_num(np.fmax.reduce(np.load(file, "r"), None)) for file in kept)
            greatest = float(max(peaks)) if name == "uncertainty" else None
            _write_batches(
                paths[name], (np.load(file, "r") for file in kept), items, codec, greatest
            )


def write_filled(
    paths: dict[str, Path],
    batches: Iterable[Filled],
    items: Items,
    codec: ChannelCodec,
    draws: int | None,
) -> None:
    """Write each field of `Filled` that `paths` names. Its values have an axis of draws."""
    named = {"samples" if name == "values" else name: path for name, path in paths.items()}
    write_results(
        named, ({"samples": b.values} | vars(b) for b in batches), items, codec, draws or 1
    )


def gather_filled(batches: Sequence[Filled], items: Items, draws: int | None) -> Any:
    """Join batches in the form that `items` came in. Without an uncertainty, return the values."""
    joined = np.concatenate([batch.values for batch in batches])
    values = items.wrap(joined if draws else joined[:, 0], draws)
    deviations = [batch.uncertainty for batch in batches if batch.uncertainty is not None]
    if not deviations:
        return values
    return type(batches[0])(values, items.wrap_deviations(np.concatenate(deviations)))
