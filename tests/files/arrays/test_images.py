"""Every band and bit of an image comes back, or a notice says what did not."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import undiffuse
from undiffuse import InputError
from undiffuse.files.sources import read

BRIEFLY = {"iterations": 1, "batch_size": 4, "width": 8}


def noise(shape, dtype="u1", top=None):
    return np.random.default_rng(0).integers(0, top or np.iinfo(dtype).max + 1, shape).astype(dtype)


def pngs(folder, images):
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(images):
        imagecodecs.imwrite(folder / f"{number:02}.png", image)
    return folder


def same(items, expected):
    np.testing.assert_array_equal(items.arrays, expected, strict=True)


def test_every_pair_of_value_and_alpha_lies_over_white_as_in_pillow(tmp_path):
    image = np.stack(np.mgrid[:256, :256], -1).astype("u1")
    white = Image.new("RGBA", (256, 256), "white")
    expected = Image.alpha_composite(white, Image.fromarray(image).convert("RGBA"))
    same(read(pngs(tmp_path, [image])), np.asarray(expected)[None, ..., 0])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("channels", [2, 4])
def test_transparency_is_kept_or_told_of(tmp_path, dtype, channels):
    images, top = noise((3, 6, 8, channels), dtype), np.iinfo(dtype).max
    images[0, ..., -1] = top
    items = read(pngs(tmp_path, images), alpha=True)
    same(items, images)
    same(read(tmp_path / "01.png", alpha=True), images[1:2])
    assert items.notices == read(tmp_path / "00.png").notices == ()
    items, alpha = read(tmp_path), images[..., -1:] / top
    expected = (images[..., :-1] * alpha + top * (1 - alpha)).squeeze()
    np.testing.assert_allclose(items.arrays, expected, atol=0.501)
    (notice,) = items.notices
    assert "2 images" in notice and "01.png" in notice and "`alpha=True`" in notice


def test_with_alpha_all_pictures_join_rgba(tmp_path):
    grey = noise((6, 8), top=200)
    for mode in "L", "LA", "P", "RGB", "RGBA":
        Image.fromarray(grey).convert(mode).save(tmp_path / f"{mode}.png")
    tifffile.imwrite(tmp_path / "a.tif", grey)
    Image.fromarray(grey).convert("P").save(tmp_path / "z.png", transparency=int(grey[0, 0]))
    expected = np.stack([np.dstack([grey, grey, grey, np.full_like(grey, 255)])] * 7)
    expected[-1, grey == grey[0, 0], 3] = 0
    same(read(tmp_path, alpha=True), expected)
    with pytest.raises(InputError, match="H x W x 4"):
        read(noise((3, 6, 8, 3)), alpha=True)


def test_resizing_never_brings_hidden_colours_out(tmp_path):
    image = np.zeros((8, 8, 4), "u1")
    image[:, ::2], image[:, 1::2] = (200, 0, 0, 255), (0, 255, 0, 0)
    (small,) = read(pngs(tmp_path, [image]), size=4, alpha=True).arrays
    np.testing.assert_allclose(small[:, 1:3], np.full((4, 2, 4), (200, 0, 0, 127.5)), atol=0.5)


def test_a_model_remembers_alpha_and_writes_it(command):
    images = noise((16, 8, 8, 4))
    pngs(Path("sprites"), images)
    briefly = "--iterations 1 --batch-size 4 --width 8"
    assert "keeps it with --alpha" in command(f"train sprites -o flat {briefly}")[2]
    assert "white" not in command(f"train sprites -o model --alpha {briefly}")[2]
    for output in "out", "grid.png", "film.gif", "stack.tif":
        assert command(f"sample model -n 2 --steps 2 -o {output}")[0] == 0
    samples = undiffuse.load("model").sample(2, steps=2)
    same(read("out", alpha=True), samples)
    same(read("stack.tif"), samples)
    np.testing.assert_array_equal(np.asarray(Image.open("grid.png"))[1:33:4, 1:33:4], samples[0])
    assert {Image.open(path).mode for path in Path("model/previews").iterdir()} == {"RGBA"}
    np.save("mask.npy", mask := np.eye(8, dtype=bool))
    assert command("fill model sprites --mask mask.npy --steps 2 -o filled")[0] == 0
    np.testing.assert_array_equal(read("filled", alpha=True).arrays[:, ~mask], images[:, ~mask])
    assert "laid over white" in command("fill flat sprites --mask mask.npy --steps 2 -o lost")[2]
    with pytest.warns(UserWarning, match="laid over white"):
        undiffuse.load("flat").likelihood("sprites/00.png", steps=2)
    tuned = undiffuse.train("sprites", init="model", iterations=1, batch_size=4)
    assert len(tuned.likelihood("sprites/00.png", steps=2)) == 1


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("bands", [2, 3, 4, 5])
def test_a_tiff_is_one_item_with_all_its_bands(tmp_path, bands, planar, dtype):
    image = noise((6, 8, bands), dtype, 10**6)
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.moveaxis(image, -1, 0) if planar else image,
        photometric="rgb" if bands in (3, 4) else "minisblack",
        planarconfig="separate" if planar else "contig",
    )
    for source in tmp_path, tmp_path / "a.tif":
        same(items := read(source), image[None])
        assert items.notices == ()


def test_a_tiff_with_alpha_among_plain_pictures_lies_over_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((6, 8, 4), "u1"), photometric="rgb")
    Image.new("RGB", (8, 6), "white").save(tmp_path / "b.png")
    same(items := read(tmp_path), np.full((2, 6, 8, 3), 255, "u1"))
    assert "a.tif" in items.notices[0]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("greatest", [15, 255, 4095, 65535])
def test_netpbm_keeps_its_values(tmp_path, greatest, colour, plain):
    image = noise((6, 8, 3) if colour else (6, 8), "u2" if greatest > 255 else "u1", greatest + 1)
    header = f"P{5 + colour - 3 * plain}\n# A comment\n8 6\n{greatest}\n".encode()
    binary = image.astype(image.dtype.newbyteorder(">")).tobytes()
    path = tmp_path / ("a.ppm" if colour else "a.pgm")
    path.write_bytes(header + (" ".join(map(str, image.flat)).encode() if plain else binary))
    same(read(path), image[None])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_of_any_depth_stand_as_pillow_turns_them(tmp_path, orientation):
    image, exif = noise((6, 8)), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(image).save(tmp_path / "a.png", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))
    Image.fromarray(image).save(tmp_path / "b.tif", exif=exif)
    Image.fromarray(image).convert("P").save(tmp_path / "c.tif", exif=exif)
    same(read(tmp_path), np.stack([np.dstack([expected] * 3)] * 3))
    Image.fromarray(image.astype("u2")).save(tmp_path / "a.png", exif=exif)
    same(read(tmp_path / "a.png"), expected[None].astype("u2"))


def test_what_is_changed_or_dropped_is_named(tmp_path):
    red, blue = (Image.new("RGB", (8, 6), colour) for colour in ("red", "blue"))
    red.convert("CMYK").save(tmp_path / "a.jpg")
    red.convert("CMYK").save(tmp_path / "b.tif")
    red.save(tmp_path / "c.gif", save_all=True, append_images=[blue])
    red.save(tmp_path / "d.tif", save_all=True, append_images=[blue.resize((5, 5))])
    red.convert("P").save(tmp_path / "e.tif")
    items = read(tmp_path)
    np.testing.assert_allclose(items.arrays, [np.asarray(red)] * 5, atol=2)
    cmyk, frames, pages = items.notices
    assert "CMYK" in cmyk and "2 images" in cmyk
    assert "first frame" in frames and "c.gif" in frames
    assert "another size" in pages and "d.tif" in pages
    assert "palette" in read(tmp_path / "e.tif").notices[0]
