import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from undiffuse import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.geometry import channel_axis
from undiffuse.files.items import Items
from undiffuse.files.sources import read
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.parts.batches.cropper import Cropper
from undiffuse.parts.batches.rows import batch_rows, split


def fit(array, axis="auto", clip=None):
    return ArrayCodec.fit(Items(array, "x.npy"), array, channel_axis(array.shape[1:], axis), clip)


def write(path, batches, count, codec):
    formats.write(path, codec.contents(batches, count))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "bool", "float16", "float64"])
@pytest.mark.parametrize(
    ("shape", "axis", "encoded"),
    [
        ((), "auto", (1,)),
        ((6,), "auto", (6,)),
        ((6,), "none", (1, 6)),
        ((4, 6), "auto", (1, 4, 6)),
        ((4, 6), "-1", (6, 4)),
        ((2, 4, 6), "auto", (2, 4, 6)),
        ((4, 6, 3), "auto", (3, 4, 6)),
        ((4, 6, 3), 1, (4, 6, 3)),
        ((5, 5, 5), "none", (1, 5, 5, 5)),
    ],
)
def test_round_trip(rng, shape, axis, encoded, dtype):
    array = rng.integers(0, 2 if dtype == "bool" else 200, (50, *shape)).astype(dtype)
    codec = fit(array, axis)
    x = codec.encode(array)
    assert x.shape[1:] == codec.layout.shape == encoded
    assert (x.mean().item(), x.square().mean().item()) == pytest.approx((0, 1), abs=1e-4)
    assert codec.decode(x).dtype == dtype
    np.testing.assert_allclose(codec.decode(x).astype(float), array, atol=1e-4)


def test_only_comparable_channels_share_a_scale(rng):
    noise = rng.normal(size=(4000, 2))
    assert fit(noise * [1, 2]).scale == pytest.approx([2.5**0.5] * 2, rel=0.03)
    assert fit(noise * [1e-6, 500] + 1e4).scale == pytest.approx([1e-6, 500], rel=0.03)


def test_signed_data_is_clipped_only_when_asked(rng):
    array, far = rng.normal(size=(100, 1)), torch.tensor([[-50.0], [50.0]])
    assert np.abs(fit(array).decode(far)).min() > 40
    assert fit(array, clip=True).decode(far)[:, 0].tolist() == [array.min(), array.max()]
    assert fit((30 * array).astype(np.int8)).decode(far)[:, 0].tolist() == [-128, 127]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_the_item_that_is_not_finite_is_named(bad):
    array = np.zeros((3000, 40, 40), np.float32)
    array[2345, 3, 4] = bad
    with pytest.raises(InputError, match=r"item 2345 of x\.npy"):
        fit(array)


def test_crops_are_windows_that_reach_every_corner(rng):
    image = np.arange(5 * 6 * 2).reshape(5, 6, 2)
    crops = Cropper(Items([image], "x"), 3, 4)(np.zeros(200, int), rng)
    assert set(crops[:, 0, 0, 0]) == set(image[:2, :3, 0].flat)
    assert (crops - crops[:, :1, :1, :1] == image[:4, :4]).all()


def test_an_epoch_shows_each_training_item_once():
    rows, held = split(100, 0.2, 0)
    assert (len(held), sorted([*rows, *held])) == (20, list(range(100)))
    first, second = ([*(batch_rows(rows, 16, 0, i + j) for j in range(5))] for i in (0, 5))
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == sorted(rows)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("shape", [(6, 8), (6, 8, 3), (2, 6, 8)])
@pytest.mark.parametrize(("name", "load"), [("x.npy", np.load), ("x.tif", tifffile.imread)])
def test_written_arrays_read_back(tmp_path, rng, shape, name, load):
    array = rng.integers(0, 4096, (3, *shape), np.uint16)
    write(tmp_path / name, [array[:2], array[2:]], 3, fit(array))
    np.testing.assert_array_equal(load(tmp_path / name), array, strict=True)


def test_folders_grids_and_csv(tmp_path, rng):
    array, vectors = rng.integers(0, 4096, (3, 30, 30, 3), np.uint16), rng.normal(size=(5, 2))
    write(tmp_path / "files", [array], 3, fit(array))
    np.testing.assert_array_equal(np.stack(read(tmp_path / "files").arrays), array, strict=True)
    write(tmp_path / "x.png", [array], 3, fit(array))
    second = np.asarray(Image.open(tmp_path / "x.png"))[1:31, 33:63]
    np.testing.assert_allclose(second, array[1] / 4095 * 255, atol=1)
    write(tmp_path / "x.csv", [vectors], 5, fit(vectors))
    np.testing.assert_array_equal(
        np.loadtxt(tmp_path / "x.csv", delimiter=",", skiprows=1), vectors
    )


def test_a_failed_write_leaves_the_old_file(tmp_path, rng):
    def batches():
        yield array
        raise KeyboardInterrupt

    array, path = rng.normal(size=(5, 2)), tmp_path / "x.npy"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write(path, batches(), 10, fit(array))
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])
