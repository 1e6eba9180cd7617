"""Fields with gaps, and downscaling.

    python benchmarks/fields.py sea ostia_monthly.nc
    python benchmarks/fields.py downscaling A1B_north_america.nc

Each takes a NetCDF file with one variable over time and two axes of space. Both files are
in PyPI's iris-sample-data.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from torch.nn.functional import interpolate

import undiffuse

FACTOR, MEMBERS = 4, 16


def rms(error: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(error))))


def clouds(sea: np.ndarray, width: float) -> np.ndarray:
    """Blobs over a third of the sea in each frame."""
    noise = np.random.default_rng(0).standard_normal(sea.shape)
    smooth = np.where(sea, gaussian_filter(noise, (0, width, width)), np.nan)
    return smooth < np.nanquantile(smooth, 1 / 3, (1, 2), keepdims=True)


def dineof(values: np.ndarray, hidden: np.ndarray, truth: np.ndarray) -> dict[int, float]:
    """The RMS error at each rank of Beckers and Rixen 2003, each rank starting from the last.

    It runs around the overall mean, as published, and around each place's: the better one counts.
    """
    sea = np.isfinite(truth).all(0)
    values, hidden, truth = (each[:, sea] for each in (values, hidden, truth))
    errors: dict[int, float] = {}
    for mean in np.nanmean(values), np.nanmean(values, 0):
        matrix = np.where(hidden, 0, values - mean).astype(float)
        for rank in range(1, min(25, len(values))):
            for _ in range(100):
                basis = np.linalg.eigh(matrix @ matrix.T)[1][:, -rank:]
                change = np.where(hidden, basis @ (basis.T @ matrix) - matrix, 0)
                matrix += change
                if rms(change[hidden]) < 1e-3 * matrix.std():
                    break
            errors[rank] = min(errors.get(rank, np.inf), rms((matrix + mean - truth)[hidden]))
    return errors


def sea(field: xr.DataArray, settings: dict) -> dict:
    truth = field.values
    hidden = clouds(np.isfinite(truth), settings.pop("blobs"))
    cloudy = field.where(~hidden)
    model = undiffuse.train(cloudy, **settings)
    filled, draws = model.fill(cloudy).values, model.fill(cloudy[-6:], draws=8).values
    errors, last = dineof(cloudy.values, hidden, truth), hidden[-6:]
    rank = min(errors, key=errors.get)
    return {
        "updates": model.info()["training"]["iterations"],
        "fill": rms((filled - truth)[hidden]),
        "dineof": errors[rank],
        "its rank": rank,
        "last six, fill": rms((filled - truth)[-6:][last]),
        "last six, mean of 8 draws": rms((draws.mean(1) - truth[-6:])[last]),
        "last six, spread": rms(draws.std(1, ddof=1)[last]) * (1 + 1 / 8) ** 0.5,
        "land stays missing": bool((np.isnan(model.sample(2)) == np.isnan(truth[:2])).all()),
    }


def downscaling(field: xr.DataArray, settings: dict) -> dict:
    """The coarse field is the mean over blocks. The last tenth of the times is for testing."""
    blocks = dict.fromkeys(field.dims[1:], FACTOR)
    field = field[:, *(slice(side - side % FACTOR) for side in field.shape[1:])]
    coarse, tested = field.coarsen(blocks).mean(), len(field) // 10
    model = undiffuse.train(field[:-tested], condition=coarse[:-tested], crop=32, **settings)
    started = time.perf_counter()
    members = model.sample(condition=coarse[-tested:], draws=MEMBERS).values.swapaxes(0, 1)
    seconds, truth = time.perf_counter() - started, field.values[-tested:]
    small = torch.from_numpy(coarse.values[-tested:, None])
    bicubic = interpolate(small, scale_factor=FACTOR, mode="bicubic")[:, 0].numpy()
    apart = sum(np.abs(members - member).mean() for member in members) / (MEMBERS - 1)
    return {
        "updates": model.info()["training"]["iterations"],
        "crps": float(np.abs(members - truth).mean() - apart / 2),
        "bicubic's absolute error": float(np.abs(bicubic - truth).mean()),
        "spread": rms(members.std(0, ddof=1)) * (1 + 1 / MEMBERS) ** 0.5,
        "error": rms(members.mean(0) - truth),
        "inflation": model.info()["inflation"],
        "sampling seconds": seconds,
    }


def main() -> None:
    parts = {"sea": sea, "downscaling": downscaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("file", type=Path)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--iterations", type=int, help="In place of --minutes.")
    parser.add_argument("--blobs", type=float, default=4, help="For sea: their width in cells.")
    parser.add_argument("--out", type=Path, help="A folder to keep the model in.")
    given = parser.parse_args()
    (field,) = (each for each in xr.load_dataset(given.file).data_vars.values() if each.ndim == 3)
    settings = {"iterations": given.iterations} if given.iterations else {"minutes": given.minutes}
    settings |= {"output": given.out, "force": True}
    if given.part == "sea":
        settings["blobs"] = given.blobs
    print(json.dumps(parts[given.part](field, settings), indent=2))


if __name__ == "__main__":
    main()
