"""Each writer's file reads back as it was written, and none is begun that the disk cannot hold."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import undiffuse
from undiffuse import InputError
from undiffuse.files.arrays import formats
from undiffuse.files.arrays.base import Contents
from undiffuse.files.geometry import channel_axis
from undiffuse.files.sources import read

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
TYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]


def batches(least, most, types=TYPES):
    shapes = array_shapes(min_dims=least, max_dims=most, max_side=5)
    return arrays(st.sampled_from(types), shapes)


def there_and_back(name, batch, axis="auto", alpha=False):
    axis = channel_axis(batch.shape[1:], axis)
    parts = [part for part in (batch[:2], batch[2:]) if len(part)]
    contents = Contents(
        parts, len(batch), batch.shape[1:], batch.dtype.name, axis, [0], [1], None, alpha
    )
    with TemporaryDirectory() as folder:
        formats.write(Path(folder, name), contents)
        return np.array(read(Path(folder, name), axis=axis or "none", alpha=alpha).arrays)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("a.npy", 1), ("a.tif", 3), ("folder", 1)])
@seeded
@given(data=st.data())
def test_any_array_comes_back(name, least, data):
    batch = data.draw(batches(least, 5))
    assume(batch.shape != (1,) * 5)  # tifffile cannot read that one back.
    axis = data.draw(st.sampled_from(["auto", 1, -1] if batch.ndim > 1 else ["auto"]))
    np.testing.assert_array_equal(there_and_back(name, batch, axis), batch, strict=True)


@pytest.mark.parametrize("name", ["a.tif", "folder"])
@seeded
@given(batches(3, 3, ["u1", "u2"]), st.integers(0, 4), st.booleans())
def test_images_come_back(name, grey, channels, alpha):
    batch = np.stack([grey // (n + 1) for n in range(channels)], -1) if channels else grey
    back = there_and_back(name, batch, -1 if channels else "none", alpha and channels in (2, 4))
    np.testing.assert_array_equal(back, batch, strict=True)


@seeded
@given(batches(1, 2))
@example(np.array([2**53 + 1, 2**64 - 1], "u8"))
def test_vectors_come_back_from_a_csv_which_has_no_types(batch):
    back = there_and_back("a.csv", batch).astype(batch.dtype)
    np.testing.assert_array_equal(back, batch.reshape(len(batch), -1))


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.csv", "folder"])
def test_an_output_is_refused_if_the_disk_has_half_its_size(tmp_path, monkeypatch, rng, name):
    shape = (4096,) if name == "a.csv" else (64, 64)
    batch = rng.normal(size=(8, *shape)).astype("f4")
    contents = Contents([batch], 8, shape, "float32", None, [0], [1])
    formats.write(tmp_path / name, contents)
    size = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size))
    formats.check(tmp_path / "new" / name, contents)
    size //= 2
    with pytest.raises(InputError, match=f"room for {size / 1024:.1f} KiB"):
        formats.write(tmp_path / "new" / name, contents)
    assert not (tmp_path / "new").exists()


def test_commands_refuse_such_an_output_before_any_work(command, monkeypatch, rng):
    vectors = rng.normal(size=(32, 256)).astype("f4")
    undiffuse.train(vectors, "model", iterations=1, batch_size=4, width=8)
    np.save("x.npy", np.where(np.eye(32, 256), np.nan, vectors))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**27))
    for line, size in {
        f"sample model -n {2**33} -o o.npy": "8.0 TiB",
        f"fill model x.npy --draws {2**13} -o o.npy": "256.0 MiB",
    }.items():
        status, _, errors = command(line)
        assert status == 2 and f"about {size}, but its disk has room for 128.0 MiB" in errors
