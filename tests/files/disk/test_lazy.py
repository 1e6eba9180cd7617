"""Large files are read in parts, and give what loading them would."""

import numpy as np
import pytest
import xarray as xr

from undiffuse.files import items as items_module
from undiffuse.files.arrays import stacks
from undiffuse.files.disk import chunk_cache, mapped
from undiffuse.files.disk.lazy import LazyItems
from undiffuse.files.sources import read, read_to_learn


class Counted:
    """An array that counts the values that are read from it."""

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.read = values, values.shape, values.dtype, 0

    def __getitem__(self, index):
        self.read += self.values[index].size
        return self.values[index]


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(chunk_cache, "BLOCK", 30)
    monkeypatch.setattr(chunk_cache, "SPARE", 0)
    monkeypatch.setattr(mapped, "MOST_MAPPED", 100)
    monkeypatch.setattr(items_module, "CHUNK", 100)


@pytest.mark.parametrize("encoding", [{}, {"zlib": True, "chunksizes": (4, 3, 5)}])
def test_a_lazy_file_gives_the_loaded_items(tmp_path, monkeypatch, rng, small_limits, encoding):
    source = xr.DataArray(rng.normal(size=(6, 7, 9)), dims=("y", "x", "time"), name="v")
    source.to_netcdf(tmp_path / "a.nc", encoding={"v": encoding})
    loaded = read(tmp_path / "a.nc")
    monkeypatch.setattr(stacks, "MOST_LOADED", 0)
    lazy = read_to_learn(tmp_path / "a.nc")
    assert isinstance(lazy.arrays, LazyItems) and lazy.digest() == loaded.digest()
    for key in -1, slice(2, 30), slice(None, None, 4), np.array([5, 0, 5]):
        np.testing.assert_array_equal(lazy.arrays[key], loaded.arrays[key], strict=True)
    window = slice(1, 4), slice(-3, None, 2)
    np.testing.assert_array_equal(lazy.window(3, window), loaded.arrays[3][window])
    monkeypatch.setattr(items_module, "MOST_IN_A_CHUNK", 100)
    slabs = [slab for _, slab in read(tmp_path / "a.nc", rank=3).chunks()]
    assert max(slab.size for slab in slabs) <= 100
    np.testing.assert_array_equal(np.concatenate(slabs, 1)[0], loaded.arrays)


def test_only_what_is_asked_for_is_read(monkeypatch, rng):
    monkeypatch.setattr(stacks, "MOST_LOADED", 0)
    values = Counted(rng.normal(size=(5, 6, 7)))
    items = read(stacks.to_items([stacks.Stack.plain(values, "x")], stacks.AxisOptions("TYX")))
    assert list(items.shapes()) == [(0, (6, 7))] and items.alike and values.read == 0
    items.window(2, (slice(1, 3), slice(0, 4)))
    assert values.read == 8
    read_to_learn(items).digest()
    assert values.read == 8 + 5 * 6 * 7


def test_a_chunk_is_decoded_once_if_the_disk_has_room(monkeypatch, rng, small_limits):
    values, whole = Counted(rng.normal(size=(8, 6, 7))), (slice(0, 8), slice(0, 6), slice(0, 7))
    copy = chunk_cache.ChunkCache(values, (4, 3, 3), (2, 0, 1), mapped.ScratchFile())
    with monkeypatch.context() as patch:
        patch.setattr(mapped.ScratchFile, "free", lambda self: 0)
        np.testing.assert_array_equal(copy[whole], values.values)
    for row in [*range(8)] * 2:
        np.testing.assert_array_equal(copy[slice(row, row + 1), *whole[1:]][0], values.values[row])
    assert values.read == 2 * values.values.size
