"""Figures for `calibration.py`: the tails of sampled rain."""

import argparse

import numpy as np
import xarray as xr

import undiffuse


def rain(given: argparse.Namespace) -> dict:
    """Compare the quantiles of samples with those of the frames that were trained on."""
    (field,) = (each for each in xr.load_dataset(given.data).data_vars.values() if each.ndim == 3)
    budget = (
        {"iterations": given.iterations} if given.iterations else {"minutes": given.minutes or 2}
    )
    model = undiffuse.train(field, given.out, crop=32, force=True, **budget)
    real = field.values[: model.info()["training"]["items"]]

    def figures(values: np.ndarray) -> dict:
        quantiles = np.quantile(values, [0, 0.9, 0.99, 0.999]).round(2).tolist()
        return {"zeros": float((values == 0).mean()), "least and quantiles": quantiles}

    return {
        "updates": model.info()["training"]["iterations"],
        "transforms": model.info().get("transforms"),
        "real": figures(real),
        "samples": figures(model.sample(1000).values),
    }
