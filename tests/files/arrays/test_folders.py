"""Folders of pictures as people keep them: many formats, links, thumbnails and odd metadata."""

import os
import shutil
import struct
import sys
import warnings

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

import undiffuse
from undiffuse import InputError
from undiffuse.files.arrays.folder import scan
from undiffuse.files.photographs.folder import Framing, read_photographs, summarise_headers
from undiffuse.files.photographs.full_size import read_whole
from undiffuse.files.sources import read
from undiffuse.runtime.progress import untracked

RAMP = (np.indices((48, 64)).T.swapaxes(0, 1) @ [[4, 0, 1], [0, 3, 1]]).astype(np.uint8)
READERS = {
    "images": read,
    "photographs": lambda path: read_photographs(path, Framing((48, 64)), untracked),
    "whole": lambda path: read_whole(path, False, "`from_`"),
}
each_reader = pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
with_links = pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def save(folder, *names, **how):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RAMP).save(folder / name, **how)


def heard(function, *arguments, **keywords):
    """The result of a call, and all of its warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*arguments, **keywords)
    return result, "\n".join(str(each.message) for each in caught)


def turned():
    """A ramp as a camera that is held on its side stores it."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = Image.fromarray(RAMP).rotate(90, expand=True)
    image.info["exif"] = exif.tobytes()
    return image


@pytest.fixture(scope="module")
def many_formats(tmp_path_factory):
    path = tmp_path_factory.mktemp("formats")
    save(path, "a.jfif", "b.jpe", "c.avif", "d.jp2", "e.tga", "f.qoi", "g.pnm", quality=95)
    pillow_heif.from_pillow(Image.fromarray(RAMP)).save(path / "h.HEIC", quality=90)
    shutil.copy(path / "h.HEIC", path / "misnamed.jpg")
    side = turned()
    side.save(path / "side.avif", exif=side.info["exif"], quality=95)
    stored = pillow_heif.from_bytes("RGB", side.size, side.tobytes())
    stored.save(path / "side.heif", exif=side.info["exif"], quality=90)
    return path


@each_reader
def test_all_formats_give_the_same_upright_picture(many_formats, reader):
    items = reader(many_formats)
    assert len(items) == 11 and items.notices == ()
    assert np.abs(np.stack(items.arrays) - RAMP.astype(float)).mean((1, 2, 3)).max() < 2


def test_a_file_of_any_format_is_read_alone(many_formats):
    for name in "h.HEIC", "c.avif", "a.jfif":
        assert np.abs(read(many_formats / name)[0] - RAMP.astype(float)).mean() < 2


@each_reader
def test_heic_without_its_plugin_names_the_extra(many_formats, reader, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    for source in (many_formats, many_formats / "h.HEIC")[: 1 + (reader is read)]:
        with pytest.raises(InputError, match=r"h\.HEIC.*undiffuse\[heic\]"):
            reader(source)


@each_reader
def test_broken_or_large_metadata_does_not_spoil_the_pixels(tmp_path, reader):
    cut_short = b"Exif\0\0II*\0" + struct.pack("<IHHHII", 8, 3, 270, 2, 900, 4000)
    for ending in "png", "jpg", "webp":
        save(tmp_path, f"headless.{ending}", exif=b"Exif\0\0not a header", quality=95)
        save(tmp_path, f"short.{ending}", exif=cut_short, quality=95)
        save(tmp_path, f"profile.{ending}", icc_profile=bytes(2**21), quality=95)
    text = PngImagePlugin.PngInfo()
    text.add_text("workflow", "node " * 2**20, zip=True)
    save(tmp_path, "text.png", pnginfo=text)
    items = reader(tmp_path)
    assert len(items) == 10 and items.notices == ()
    assert np.abs(np.stack(items.arrays) - RAMP.astype(float)).mean((1, 2, 3)).max() < 2
    assert summarise_headers(tmp_path).common == (48, 64)


@each_reader
def test_what_is_skipped_is_named(tmp_path, reader):
    save(tmp_path, "a.png", "@eaDir/a.png/THUMB.jpg", "__MACOSX/a.png", ".trash/b.png")
    for name in [*(f"{n:02}.txt" for n in range(30)), "raw.cr2", "clip.mpg", "page.pdf", "x.h5"]:
        (tmp_path / name).write_text("other")
    items, said = heard(reader, tmp_path)
    assert items.names == [str(tmp_path / "a.png")]
    for name in "@eaDir", "__MACOSX", ".trash", "30 files like 00.txt", "raw.cr2", "page.pdf":
        assert said.count(name) == 1


def test_skipped_files_are_named_before_training(tmp_path):
    save(tmp_path / "data", "a.png", "b.png")
    (tmp_path / "data/c.cr2").write_text("raw")
    with pytest.raises(UserWarning, match=r"c\.cr2"):
        undiffuse.train(tmp_path / "data", tmp_path / "model", perceptual=False, iterations=1)
    assert not list(tmp_path.glob("model/*.safetensors"))


@with_links
def test_each_folder_is_read_once_under_its_own_name(tmp_path):
    data = tmp_path / "data"
    save(tmp_path, "data/cats/a.png", "data/dogs/b.png", "far/birds/c.png", "far/other/d.png")
    links = {"self": ".", "up": "..", "cats/up": "..", "cats/top": "../..", "best": "dogs"}
    links |= {"birds": "../far/birds", "more": "../far/birds", "birds/up": "..", "loop": "loop"}
    for name, target in links.items():
        (data / name).symlink_to(target)
    (tmp_path / "alias").symlink_to(data)
    for folder in data, tmp_path / "alias", data / "cats/..":
        items, said = heard(read, folder)
        assert items.labels.tolist() == ["birds", "cats", "dogs"]
        assert all(name in said for name in links.keys() - {"birds"})


def test_a_folder_that_cannot_be_opened_is_named(tmp_path, monkeypatch):
    save(tmp_path, "a.png", "private/b.png")
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scandir(path.replace("private", "absent")))
    assert "cannot be opened: private." in scan(tmp_path).notices[0]


def test_a_cover_does_not_cost_photographs_their_classes(tmp_path):
    save(tmp_path, "cats/a.jpg", "cats/b.jpg", "cover.jpg", "dogs/c.jpg")
    items, said = heard(READERS["photographs"], tmp_path)
    assert items.labels.tolist() == ["cats", "cats", "dogs"] and "cover.jpg" in said
    assert read(items, np.arange(4)).labels.tolist() == [0, 1, 3]
    assert len(READERS["whole"](tmp_path)) == 4


@pytest.mark.parametrize("reader", ["images", "photographs"])
def test_strays_that_are_kept_are_named_as_the_reason_for_no_classes(tmp_path, reader):
    save(tmp_path, "cats/a.jpg", "dogs/b.jpg", "one.jpg", "two.jpg")
    items, said = heard(READERS[reader], tmp_path)
    assert (len(items), items.labels) == (4, None)
    assert "not classes" in said and "one.jpg" in said and "two.jpg" in said


def test_a_folder_of_stacks_names_what_it_skips(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((6, 5, 5), "u2"), metadata={"axes": "TYX"})
    (tmp_path / "b.czi").write_text("other")
    assert "b.czi" in heard(read, tmp_path)[1]


def test_one_of_pillows_images_is_read_as_its_file_would_be():
    np.testing.assert_array_equal(read_whole(turned(), False, "`from_`")[0], RAMP)
