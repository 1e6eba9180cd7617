"""A condition's columns are matched by the names that they had in training."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import undiffuse
from undiffuse import InputError

QUICK = {"iterations": 8, "width": 8, "batch_size": 8, "holdout": 0}


@pytest.mark.parametrize("shape", [(2,), (8, 8)])
def test_columns_in_another_order_give_the_same_and_others_are_refused(tmp_path, rng, shape):
    items = rng.normal(size=(24, *shape))
    table = pd.DataFrame(rng.normal(size=(24, 3)).round(4), columns=["p", "q", "r"])
    table.to_csv(path := tmp_path / "x.csv", index=False)
    undiffuse.train(items, tmp_path / "model", condition=path, **QUICK)
    model, observed = undiffuse.load(tmp_path / "model"), table[:2]
    observed[["q", "p", "r"]].to_csv(path, index=False)
    gapped = np.where(np.arange(shape[-1]) == 0, np.nan, items[:2])
    calls = [
        lambda given: model.sample(condition=given, steps=2),
        lambda given: model.fill(gapped, condition=given, steps=2),
        lambda given: model.denoise(items[:2], condition=given, noise_std=0.1),
    ]
    for call in calls:
        expected = call(observed.to_numpy())
        assert (call(observed[["q", "p", "r"]].to_numpy()) != expected).any()
        np.testing.assert_array_equal(call(path), expected)
        np.testing.assert_array_equal(call(observed[["r", "q", "p"]]), expected)
    shuffled, expected = observed[["r", "q", "p"]], calls[0](observed)
    shuffled.to_parquet(tmp_path / "x.parquet")
    for given in tmp_path / "x.parquet", xr.DataArray(shuffled):
        np.testing.assert_array_equal(calls[0](given), expected)
    np.testing.assert_array_equal(calls[0](dict(shuffled.iloc[0])), calls[0](observed[:1]))
    foreign = observed.set_axis(["foo", "bar", "baz"], axis=1)
    with pytest.raises(InputError, match="lacks the column 'p'"):
        model.likelihood(items[:2], condition=foreign)
    first, second = (
        undiffuse.train(items, init=model, condition=given, iterations=1, batch_size=8)
        for given in (table.to_numpy(), table[["r", "p", "q"]])
    )
    assert first.digest() == second.digest()
    assert first.config.origin["condition_columns"] == ["p", "q", "r"]
