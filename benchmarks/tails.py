"""A part of `calibration.py`: the tails of sampled rain, with and without quantile mapping."""

import argparse
from dataclasses import replace

import numpy as np
import xarray as xr
from fields import trained

SEEDS, SAMPLES = (0, 1, 2), 4000


def _figures(values: np.ndarray) -> dict:
    quantiles = np.quantile(values, [0, 0.9, 0.99, 0.999]).round(2).tolist()
    return {"zeros": round(float((values == 0).mean()), 3), "least and quantiles": quantiles}


def rain(given: argparse.Namespace) -> dict:
    """Compare the quantiles of several models' samples with those of the training frames."""
    (field,) = (each for each in xr.load_dataset(given.data).data_vars.values() if each.ndim == 3)
    rows = {}
    for seed in SEEDS:
        model = trained(given, field, crop=32, seed=seed)
        training, samples = model.info()["training"], model.sample(SAMPLES).values
        unmapped = [replace(each, knots=()) for each in model.codec.transforms]
        plain = replace(model.codec, transforms=unmapped).decode(model.codec.encode(samples))
        rows["data"] = _figures(field.values[: training["items"]])
        rows[f"seed {seed}"] = {
            "updates": training["iterations"],
            "samples": _figures(samples),
            "without the mapping": _figures(plain),
        }
    return rows
