import gzip
import os
import struct

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from undiffuse import InputError
from undiffuse.files.sources import read
from undiffuse.parts.batches.labels import classes

RAMP = np.linspace(0, 4095, 5 * 6 * 8).astype(np.uint16).reshape(5, 6, 8)


def hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["scan/frames"], file["exposure"] = array, np.ones(5)


def idx(array):
    return struct.pack(">HBB3I", 0, 11, 3, *array.shape) + array.astype(">i2").tobytes()


def pages(path, array):
    for page in array:
        tifffile.imwrite(path, page, append=True)


SAVERS = {
    "a.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array.astype(">u2"))),
    "a.npz": lambda path, array: np.savez_compressed(path, x=array, y=np.arange(5)),
    "a.h5": hdf5,
    "a.TIF": tifffile.imwrite,
    "lzw.tiff": lambda path, array: tifffile.imwrite(path, array, compression="lzw"),
    "pages.tif": pages,
    "a-idx3-ubyte": lambda path, array: path.write_bytes(idx(array)),
    "a.idx.gz": lambda path, array: path.write_bytes(gzip.compress(idx(array))),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_values(tmp_path, name):
    SAVERS[name](tmp_path / name, RAMP)
    np.testing.assert_array_equal(read(tmp_path / name).arrays, RAMP)


@pytest.mark.parametrize("name", SAVERS)
def test_a_damaged_file_is_named(tmp_path, name):
    SAVERS[name](path := tmp_path / name, RAMP)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=name):
        read(path)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("colour", [False, True])
def test_sixteen_bit_images_are_not_clipped(tmp_path, suffix, colour):
    images = np.stack([RAMP, RAMP // 2, RAMP // 3], -1) if colour else RAMP
    for index, image in enumerate(images):
        (tifffile if suffix == "tif" else imagecodecs).imwrite(
            tmp_path / f"{index}.{suffix}", image
        )
    np.testing.assert_array_equal(np.stack(read(tmp_path).arrays), images, strict=True)


def test_a_mixed_folder_is_one_data_set(tmp_path):
    picture = Image.fromarray(np.kron([[0, 255]], np.ones((16, 16))).astype(np.uint8))
    for mode in ("L", "RGB", "RGBA", "P", "1"):
        picture.convert(mode).save(tmp_path / f"{mode}.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).convert("RGB").save(tmp_path / "phone.JPG", exif=exif)
    for stray in (".DS_Store", "notes.txt", "._L.png"):
        (tmp_path / stray).write_text("stray")
    items = read(tmp_path)
    assert (len(items), items.skipped, items.labels) == (6, 3, None)
    np.testing.assert_allclose(items.arrays, [np.asarray(picture.convert("RGB"))] * 6, atol=3)


def test_subfolders_are_labels(tmp_path):
    for name in ("cats/a.png", "cats/deep/b.png", "dogs/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4)).save(tmp_path / name)
    assert classes(read(tmp_path).labels)[0] == {"cats": 2, "dogs": 1}
    assert read(tmp_path, "none").labels is None


def test_folder_faults_are_named(tmp_path, rng):
    with pytest.raises(InputError, match="holds no images"):
        read(tmp_path)
    for name in "abc":
        Image.fromarray(rng.integers(0, 256, (30, 30), np.uint8)).save(tmp_path / f"{name}.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "b.png").read_bytes()[:400])
    with pytest.raises(InputError, match=r"b\.png"):
        read(tmp_path)
    Image.fromarray(RAMP[0]).save(tmp_path / "b.png")
    with pytest.raises(InputError, match=r"b\.png is uint16"):
        read(tmp_path)


def test_arrays_and_labels_are_chosen_by_name(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=RAMP, other=RAMP + 1, y=[3, 1, 3, 3, 1])
    with pytest.raises(InputError, match=r"`key`.*other"):
        read(path)
    items = read(path, "y", "other")
    np.testing.assert_array_equal(items.arrays, RAMP + 1)
    counts, indices = classes(items.labels)
    assert (counts, indices.tolist()) == ({"1": 2, "3": 3}, [1, 0, 1, 1, 0])
    with pytest.raises(InputError, match="one label for each of the 5"):
        read(RAMP, [1, 2])


def test_pickles_are_never_read(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match=r"a\.npy"):
        read(tmp_path / "a.npy")


def test_a_torch_dataset_brings_its_labels():
    x = torch.randn(4, 3)
    items = read(torch.utils.data.TensorDataset(x, torch.tensor([0, 1, 1, 0])))
    np.testing.assert_array_equal(items.arrays, x)
    assert items.labels.tolist() == [0, 1, 1, 0]


def test_resizing_averages_the_central_square():
    stripes = np.tile(np.array([0, 4000], np.uint16), (2, 16, 12))
    stripes[..., :4] = stripes[..., -4:] = 60000
    small = np.stack(read(stripes, size=4).arrays)
    assert (small.shape, small.dtype) == ((2, 4, 4), np.uint16)
    np.testing.assert_allclose(small, 2000, atol=150)


@pytest.mark.skipif(os.name != "posix", reason="links need a privilege on Windows")
def test_a_folder_keeps_linked_classes_and_every_page(tmp_path):
    for folder in ("data/near", "far"):
        (tmp_path / folder).mkdir(parents=True)
        pages(tmp_path / folder / "stack.tif", RAMP)
    (tmp_path / "data/linked").symlink_to(tmp_path / "far")
    items = read(tmp_path / "data")
    assert items.labels.tolist() == ["linked", "near"]
    np.testing.assert_array_equal(items.arrays, [RAMP, RAMP])


def test_resizing_never_moves_the_channels():
    bands = np.zeros((2, 9, 20, 20))
    with pytest.raises(InputError, match="`channel_axis`"):
        read(bands, size=4)
    assert read(bands, size=4, axis=1).arrays[0].shape == (9, 4, 4)
