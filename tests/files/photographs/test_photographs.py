import os
import shutil

import numpy as np
import pytest
import skimage.data
from PIL import ExifTags, Image

from undiffuse import InputError
from undiffuse.files.arrays import images
from undiffuse.files.disk import cache
from undiffuse.files.photographs.folder import (
    Framing,
    read_8_bit,
    read_photographs,
    summarise_headers,
)
from undiffuse.files.sources import read as read_any
from undiffuse.runtime.progress import untracked


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDIFFUSE_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def folder(album, tmp_path):
    return shutil.copytree(album, tmp_path / "album")


def read(folder, side=16):
    return read_photographs(folder, Framing((side, side)), untracked)


def test_every_way_of_saving_a_photograph_gives_its_central_square(tmp_path):
    ramp = np.indices((60, 100)).T.swapaxes(0, 1) @ [[4, 0, 1], [0, 2, 1]]
    image, exif = Image.fromarray(ramp.astype(np.uint8)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save(tmp_path / "plain.png")
    image.convert("RGBA").save(tmp_path / "opaque.png")
    image.convert("CMYK").save(tmp_path / "print.jpg", quality=98)
    image.rotate(90, expand=True).save(tmp_path / "turned.JPG", exif=exif, quality=98)
    image.resize((1500, 900), Image.Resampling.BILINEAR).save(tmp_path / "large.jpeg", quality=98)
    images.write_png(tmp_path / "deep.png", (257 * ramp).astype(np.uint16))
    expected = ramp[:, 20:80].reshape(20, 3, 20, 3, 3).mean((1, 3))
    items = read(tmp_path, 20)
    assert len(items) == 6 and np.abs(items.arrays - expected).max() < 4
    assert "deep.png" in " ".join(items.notices) and "print.jpg" in " ".join(items.notices)


def test_a_damaged_photograph_is_named_and_skipped_with_its_label(folder):
    whole, damaged = read(folder), folder / "blue" / "03.jpg"
    damaged.write_bytes(damaged.read_bytes()[:700])
    for items in (read(folder), read(folder)):
        assert f"cannot be read: {damaged}." in items.notices[-1]
        np.testing.assert_array_equal(items.arrays, np.delete(whole.arrays, 1, 0))
        assert items.labels.tolist() == ["blue"] * 11 + ["red"] * 12
        assert read_any(items, np.arange(24)).labels[:3].tolist() == [0, 2, 3]
    for path in [*(folder / "red").iterdir()][:5]:
        path.write_bytes(b"")
    with pytest.raises(InputError, match="Too many files are damaged"):
        read(folder)


def test_photographs_are_decoded_again_only_if_they_or_the_size_changed(folder, monkeypatch):
    first, calls, decode = read(folder), [], read_8_bit
    monkeypatch.setattr(
        "undiffuse.files.photographs.folder.read_8_bit",
        lambda *how: calls.append(1) or decode(*how),
    )
    np.testing.assert_array_equal(read(folder).arrays, first.arrays)
    assert not calls and read(folder, 8).arrays.shape == (24, 8, 8, 3) and len(calls) == 24
    Image.new("RGB", (50, 50), "white").save(folder / "blue" / "01.jpg")
    assert read(folder).arrays[0].min() == 255


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_nothing(folder, monkeypatch):
    first = np.array(read(folder).arrays)
    for entry in cache.location().glob("*.arrays"):
        os.truncate(entry, 100)
    np.testing.assert_array_equal(read(folder).arrays, first)
    monkeypatch.setenv("UNDIFFUSE_CACHE", str(folder / "red" / "00.jpg"))
    np.testing.assert_array_equal(read(folder).arrays, first)


def test_the_entry_used_longest_ago_gives_way(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    made = []

    def get(key):
        for entry in cache.location().glob("*.arrays"):  # A clock may be coarser than the calls.
            os.utime(entry, (0, entry.stat().st_mtime - 5))
        cache.cached(key, lambda notes: made.append(key) or iter([np.zeros(100, np.uint8)]))

    for key in "abacab":
        get(key)
    assert made == [*"abcb"]


@pytest.mark.parametrize(
    ("sizes", "mode", "ending", "expected"),
    [
        ([64, 80], "RGB", "png", True),
        ([64, 64], "RGB", "jpg", True),
        ([64, 80], "L", "jpg", True),
        ([64, 64], "L", "png", False),
        ([32, 32], "RGB", "png", False),
        ([64, 80], "RGB", "tif", False),
        ([64, 80], "I;16", "png", False),
    ],
)
def test_measurements_and_thumbnails_are_not_photographs(sizes, mode, ending, expected, tmp_path):
    for number, side in enumerate(sizes):
        Image.new(mode, (side, side)).save(tmp_path / f"{number}.{ending}")
    assert bool((found := summarise_headers(tmp_path)) and found.photographs) == expected


@pytest.mark.parametrize(
    ("sort", "expected"),
    [
        ("photograph", True),
        ("sprite", False),
        ("noise", False),
        ("cut-out", False),
        ("tiny", False),
    ],
)
def test_small_images_are_told_apart_by_their_pixels(sort, expected, tmp_path, rng):
    photograph = Image.fromarray(skimage.data.astronaut()).resize((32, 32))
    image = {
        "photograph": photograph,
        "sprite": photograph.quantize(4, dither=Image.Dither.NONE),
        "noise": Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)),
        "cut-out": Image.merge("RGBA", [*photograph.split(), photograph.convert("L")]),
        "tiny": photograph.resize((16, 16)),
    }[sort]
    image.save(tmp_path / "0.png")
    assert summarise_headers(tmp_path).photographs == expected


def test_a_fault_that_has_passed_is_not_remembered(folder, monkeypatch):
    decode = images._decode

    def locked(path, side):
        if path.stem == "00":
            raise PermissionError("It is locked.")
        return decode(path, side)

    with monkeypatch.context() as patch:
        patch.setattr(images, "_decode", locked)
        assert len(read(folder)) == 23
    assert len(read(folder)) == 24


@pytest.mark.parametrize("ending", ["arrays", "json"])
def test_an_entry_that_is_half_zeros_is_made_again(folder, ending):
    first = np.array(read(folder).arrays)
    cache.keep("key", b"reference")
    for entry in cache.location().glob(f"*.{ending}"):
        with entry.open("r+b") as file:
            file.write(bytes(entry.stat().st_size - file.seek(entry.stat().st_size // 2)))
    np.testing.assert_array_equal(read(folder).arrays, first)
    assert cache.recall("key") is None


@pytest.mark.parametrize("shapes", [[(2, 3), (2, 3)], [(2, 3), (4,)]])
def test_a_mended_entry_is_used_again(shapes):
    made = []

    def make(notes):
        made.append(notes.update(size=(1, 2)))
        return (np.ones(shape, np.float16).T for shape in shapes)

    cache.cached("key", make)
    (entry,) = cache.location().glob("*.arrays")
    with entry.open("r+b") as file:
        file.write(bytes(2))
    for _ in range(2):
        assert all((array == 1).all() for array in cache.cached("key", make)[0])
    assert len(made) == 2
