"""Fixtures for the tests of scientific files: data to read, and a job that copies its input."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from undiffuse.files.arrays import stacks
from undiffuse.files.arrays.base import Contents
from undiffuse.files.geometry import channel_axis
from undiffuse.kinds.grids.outputs import write_results


@pytest.fixture(params=["loaded", "lazy"])
def loaded_or_lazy(request, monkeypatch):
    """Run a test twice: with its files loaded, and read lazily as if too large for memory."""
    if request.param == "lazy":
        monkeypatch.setattr(stacks, "MOST_LOADED", 0)


@pytest.fixture
def copy_to():
    """Return a function that writes items as a job's results. Draw d is the item plus d."""

    def write(items, path, draws=1, name="samples", change=lambda batch: batch):
        shape = items.shape_of(0)
        axis = channel_axis(shape, items.channel_axis)
        blank = Contents([], 0, shape, items.dtype.name, axis, [0], [1])
        codec = SimpleNamespace(
            contents=lambda batches, count: replace(blank, count=count),
            channel_axis=axis,
            shape=shape,
            layout=SimpleNamespace(shape=(2, 1, 1)),
        )
        step = 2 if items.alike else 1
        batches = [change(items.take(range(r, r + step))) for r in range(0, len(items), step)]
        if name == "samples":
            batches = [np.stack([batch + d for d in range(draws)], 1) for batch in batches]
        write_results({name: Path(path)}, ({name: b} for b in batches), items, codec, draws)
        return path

    return write


@pytest.fixture
def weather(rng):
    """Return a packed and a masked field in a 360-day calendar, with bounds and a grid mapping."""
    import xarray as xr

    dims, days = ("time", "lat", "lon"), 30.0 * np.arange(5)
    clock = {"units": "days since 1860-01-01", "calendar": "360_day", "bounds": "time_bnds"}
    rain = rng.integers(0, 900, (5, 6, 8)) * 0.1
    heat = rng.normal(280, 5, (5, 6, 8)).astype("f4")
    rain[1, 2, 3] = heat[:, 0, 0] = np.nan
    packed = {"dtype": "int16", "scale_factor": 0.1, "_FillValue": -30, "zlib": True}
    return xr.Dataset(
        {
            "rain": (dims, rain, {"units": "mm h-1", "grid_mapping": "crs"}, packed),
            "heat": (dims, heat, {"units": "K", "grid_mapping": "crs"}, {"_FillValue": 1e20}),
            "time_bnds": (("time", "bnds"), np.stack([days, days + 30], 1)),
            "crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
        },
        {
            "time": ("time", days + 15, clock),
            "lat": ("lat", np.linspace(10, 0, 6, dtype="f4"), {"units": "degrees_north"}),
            "lon": ("lon", 2.0 * np.arange(8), {"units": "degrees_east"}),
            "lead": ("time", np.arange(5) * 6),
            "height": ((), 1.5, {"units": "m"}),
        },
        {"Conventions": "CF-1.8"},
    )
