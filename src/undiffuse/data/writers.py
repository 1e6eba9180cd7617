"""Writers of decoded items. Each takes batches as they come, so that memory stays constant."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from undiffuse.data.codec import Codec
from undiffuse.data.pictures import MOST_PIXELS, picture
from undiffuse.errors import InputError, choose

LOCK = ".lock"  # In a model folder.
Batches = Iterable[np.ndarray]


def refuse_existing(path: Path, force: bool) -> None:
    """Nothing is overwritten unasked. An empty folder holds nothing to lose."""
    if (
        not force
        and path.exists()
        and (not path.is_dir() or any(f.name != LOCK for f in path.iterdir()))
    ):
        raise InputError(f"{path} already exists: choose another name, or pass --force.")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` only once it is complete.

    A folder's files are moved in one by one, so other files that `path` holds stay.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path if path.is_dir() else path.parent) as home:
        scratch = Path(home) / (path.name or "folder")
        yield scratch
        if scratch.is_dir() and path.is_dir():
            for file in [each for each in scratch.rglob("*") if each.is_file()]:
                target = path / file.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        else:
            scratch.replace(path)


def _npy(path: Path, batches: Batches, count: int, codec: Codec) -> None:
    header = {"descr": np.dtype(codec.dtype).str, "fortran_order": False}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *codec.shape)})
        for batch in batches:
            file.write(batch.tobytes())


def _is_colour(codec: Codec) -> bool:
    return len(codec.shape) == 3 and codec.shape[-1] == 3 and codec.channel_axis == 3


def _tiff(path: Path, batches: Batches, count: int, codec: Codec) -> None:
    import tifffile

    page = codec.shape if _is_colour(codec) else codec.shape[-2:]
    tifffile.imwrite(
        path,
        chain.from_iterable(batch.reshape(-1, *page) for batch in batches),
        shape=(count, *codec.shape),
        dtype=codec.dtype,
        photometric="rgb" if _is_colour(codec) else "minisblack",
        bigtiff=count * math.prod(codec.shape) * np.dtype(codec.dtype).itemsize > 2**31,
    )


def _csv(path: Path, batches: Batches, count: int, codec: Codec) -> None:
    with path.open("w") as file:
        print(*(f"x{column}" for column in range(math.prod(codec.shape))), sep=",", file=file)
        for batch in batches:
            np.savetxt(file, batch, fmt="%s", delimiter=",")


def _png(path: Path, batches: Batches, count: int, codec: Codec) -> None:
    picture(np.concatenate(list(batches)), codec).save(path)


def _fits_png(codec: Codec) -> bool:
    grey = len(codec.shape) == 2 and codec.channel_axis is None
    return codec.dtype in ("uint8", "uint16") and (grey or _is_colour(codec))


def _exact_png(path: Path, item: np.ndarray) -> None:
    import imagecodecs

    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(item)))


def _folder(path: Path, batches: Batches, stems: Iterable[str], codec: Codec) -> None:
    """A PNG for each item where that loses nothing, and otherwise a .npy."""
    ending, save = (".png", _exact_png) if _fits_png(codec) else (".npy", np.save)
    for stem, item in zip(stems, chain.from_iterable(batches), strict=True):
        (path / stem).parent.mkdir(parents=True, exist_ok=True)
        save(path / f"{stem}{ending}", item)


def write_film(path: Path, frames: np.ndarray, codec: Codec, force: bool = False) -> None:
    """A GIF of frames, (F, N, ...), that rests on the last."""
    refuse_existing(path, force)
    first, *rest = (picture(frame, codec) for frame in frames)
    with staged(path) as scratch:
        first.save(
            scratch, save_all=True, append_images=rest, loop=0, duration=[120] * len(rest) + [2000]
        )


def refuse_huge_picture(count: int, codec: Codec) -> None:
    if count * codec.layout.size > MOST_PIXELS:
        raise InputError("These are too many items to show in a picture: write .npy or a folder.")


WRITERS: dict[str, Callable[[Path, Batches, int, Codec], None]] = {
    ".npy": _npy,
    ".tif": _tiff,
    ".tiff": _tiff,
    ".csv": _csv,
    ".png": _png,
}


def file_writer(path: Path) -> Callable[[Path, Batches, int, Codec], None] | None:
    """The writer that the path's ending names. A path without one is a folder, and has none."""
    is_folder = path.is_dir() or not path.suffix
    return None if is_folder else choose(WRITERS, path.suffix.lower(), "output ending")


def refuse_unfit(path: Path, count: int, codec: Codec) -> None:
    """Refuse a format that cannot hold these items."""
    writer = file_writer(path)
    if writer is _tiff and len(codec.shape) < 2:
        raise InputError("A TIFF holds images, and these items are vectors: write .npy or .csv.")
    if writer is _csv and len(codec.shape) > 1:
        raise InputError(f"A CSV holds vectors, not items of shape {codec.shape}: write .npy.")
    if writer is _png and count > 1:
        refuse_huge_picture(count, codec)


def write(
    path: Path,
    batches: Batches,
    count: int,
    codec: Codec,
    force: bool = False,
    stems: list[str] | None = None,
) -> None:
    """Write `count` items. `stems` name a folder's files; a single named item is not a grid."""
    writer, batches = file_writer(path), (b.astype(codec.dtype, copy=False) for b in batches)
    refuse_existing(path, force)
    refuse_unfit(path, count, codec)
    with staged(path) as scratch:
        if writer is None:
            _folder(scratch, batches, stems or (f"{i:06}" for i in range(count)), codec)
        elif writer is _png and stems and count == 1 and _fits_png(codec):
            _exact_png(scratch, next(iter(batches))[0])
        else:
            writer(scratch, batches, count, codec)
