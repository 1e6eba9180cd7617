"""Writing what was made from the user's own items, in their size and type and under their names."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from undiffuse.data import writers
from undiffuse.data.codec import Codec
from undiffuse.data.items import Items
from undiffuse.errors import InputError


class Results:
    """Several outputs of one pass. That of "samples" has a second axis, of draws."""

    def __init__(self, paths: dict[str, Path], force: bool) -> None:
        if len({path.resolve() for path in paths.values()}) < len(paths):
            raise InputError("Each output needs a name of its own.")
        for path in paths.values():
            writers.refuse_existing(path, force)
            writers.file_writer(path)
        self.paths = paths

    def write(self, batches: Iterable[dict[str, np.ndarray]], items: Items, codec: Codec) -> None:
        """Batches wait on disk until all are done, so memory stays constant."""
        alike = len({chunk.shape[1:] for _, chunk in items.chunks()}) == 1
        for path in self.paths.values():
            if not alike and writers.file_writer(path):
                raise InputError(f"The items differ in size, so {path} must be a folder.")
            writers.refuse_unfit(path, len(items), replace(codec, shape=items.arrays[0].shape))
        with TemporaryDirectory() as scratch:
            files: dict[str, list[Path]] = {name: [] for name in self.paths}
            for number, batch in enumerate(batches):
                for name, kept in files.items():
                    kept.append(Path(scratch, f"{name}{number}.npy"))
                    np.save(kept[-1], batch[name] if name == "samples" else batch[name][:, None])
                del batch
            for name, kept in files.items():
                self._deliver(self.paths[name], kept, items, codec, name != "uncertainty")

    def _deliver(
        self, path: Path, kept: list[Path], items: Items, codec: Codec, like: bool
    ) -> None:
        first = np.load(kept[0], "r")
        draws, channels = first.shape[1], len(codec.low)
        codec = replace(codec, shape=first.shape[2:], dtype=first.dtype.name)
        if not like:
            codec = replace(codec, low=[0.0] * channels, high=[float(first.max())] * channels)
        stems = items.stems()
        if draws > 1:
            stems = [f"{stem}-{draw}" for stem in stems for draw in range(draws)]
        batches = (part.reshape(-1, *part.shape[2:]) for part in (np.load(f, "r") for f in kept))
        writers.write(path, batches, len(stems), codec, force=True, stems=stems)
