"""Parts of `calibration.py`: filling gaps in gridded fields, and downscaling them.

`--data` is a NetCDF file with one variable over time and two axes of space.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from scipy.ndimage import gaussian_filter
from torch.nn.functional import interpolate

import undiffuse
from undiffuse.ensembles import Coverage, covered, crps, spread_and_error

FACTOR, MEMBERS = 4, 19  # The range of 19 members is a 90% interval.


def rms(error: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(error))))


def read(path: Path) -> xr.DataArray:
    """Read the one variable of a NetCDF file that has three dimensions."""
    variables = (each.squeeze() for each in xr.load_dataset(path).data_vars.values())
    (field,) = (each for each in variables if each.ndim == 3)
    return field


def trained(given: argparse.Namespace, field: xr.DataArray, **settings: object) -> undiffuse.Model:
    """Train on a field for the iterations or minutes given, or else for two minutes."""
    length = (
        {"iterations": given.iterations} if given.iterations else {"minutes": given.minutes or 2}
    )
    return undiffuse.train(field, given.out, force=True, **length, **settings)


def ensemble_figures(members: np.ndarray, truth: np.ndarray) -> dict:
    """Score members, (K, N, ...), against N fields that have NaN where nothing is tested."""
    spread, error = spread_and_error(members, truth)
    coverage = Coverage.of(covered(members, truth, 0.9), 0.9)
    return {
        "crps": float(np.nanmean(crps(members, truth))),
        "spread": spread,
        "error": error,
        "spread over error": spread / error,
        "90% intervals cover": coverage.share,
        "give or take": coverage.margin,
    }


def roughness(fields: np.ndarray, where: np.ndarray) -> float:
    """Return the RMS difference between last-axis neighbours that both lie in the mask `where`."""
    return rms(np.diff(fields)[..., where[..., 1:] & where[..., :-1]])


def clouds(sea: np.ndarray, width: float) -> np.ndarray:
    """Return a mask of random blobs that cover a third of the valid cells in each frame."""
    noise = np.random.default_rng(0).standard_normal(sea.shape)
    smooth = np.where(sea, gaussian_filter(noise, (0, width, width)), np.nan)
    return smooth < np.nanquantile(smooth, 1 / 3, (1, 2), keepdims=True)


def dineof(values: np.ndarray, hidden: np.ndarray, truth: np.ndarray) -> dict[int, float]:
    """Return DINEOF's RMS error at each rank (Beckers and Rixen 2003).

    Each rank starts from the result of the last. The data is centred on the overall mean, as
    published, and on each cell's own mean: the better result counts.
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


def fill(given: argparse.Namespace) -> dict:
    """Hide blobs in every frame, from training too, and fill them."""
    field = read(given.data)
    hidden = clouds(field.notnull().values, given.blobs)
    cloudy, truth = field.where(~hidden), field.values
    model = trained(given, cloudy)
    filled, members = (
        model.fill(cloudy).values,
        model.fill(cloudy, draws=MEMBERS).values.swapaxes(0, 1),
    )
    errors, usual = dineof(cloudy.values, hidden, truth), np.nanmean(filled, 0)
    return {
        "updates": model.info()["training"]["iterations"],
        "the mean's error": rms((filled - truth)[hidden]),
        "DINEOF's error": min(errors.values()),
        **ensemble_figures(members, np.where(hidden, truth, np.nan)),
        "roughness over the truth's": roughness(members - usual, hidden)
        / roughness(truth - usual, hidden),
    }


def downscaling(given: argparse.Namespace) -> dict:
    """Downscale block means of the field, and score the last tenth of the times, held out."""
    field = read(given.data)
    blocks = dict.fromkeys(field.dims[1:], FACTOR)
    field = field[:, *(slice(side - side % FACTOR) for side in field.shape[1:])]
    coarse, tested = field.coarsen(blocks).mean(), len(field) // 10
    model = trained(given, field[:-tested], condition=coarse[:-tested], crop=32)
    started = time.perf_counter()
    members = model.sample(condition=coarse[-tested:], draws=MEMBERS).values.swapaxes(0, 1)
    seconds, truth = time.perf_counter() - started, field.values[-tested:]
    small = torch.from_numpy(coarse.values[-tested:, None])
    bicubic = interpolate(small, scale_factor=FACTOR, mode="bicubic")[:, 0].numpy()
    return {
        "updates": model.info()["training"]["iterations"],
        **ensemble_figures(members, truth),
        "bicubic's absolute error": float(np.abs(bicubic - truth).mean()),
        "inflation": model.info()["inflation"],
        "sampling seconds": seconds,
    }
