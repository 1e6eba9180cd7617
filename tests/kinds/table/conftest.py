"""Fixtures for the tests of tables: a codec without a network, and a table full of rules."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from undiffuse.kinds.table.frames import frame
from undiffuse.kinds.table.training_set import TableSet
from undiffuse.settings import Training


class Fitted:
    """A codec fitted to a table, stored as JSON and read back. No network is trained.

    Rare values are kept, unless `pool=None` asks for the default pooling.
    """

    def __init__(self, source, **settings):
        training = Training(**{"holdout": 0, "pool": 1} | settings)
        data = TableSet(source, training, torch.device("cpu"), None)
        self.values, self.notices, self.split = data.items.arrays, data.notices, data.split
        stored = json.dumps(data.codec.to_json(), allow_nan=False)
        self.codec = type(data.codec).from_json(json.loads(stored))
        self.kinds = list(self.codec.describe()["columns"].values())

    def again(self, style="typed"):
        """Return the table's own rows, encoded and decoded."""
        return frame(self.codec, self.codec.decode(self.codec.encode(self.values)), 0, style)

    def drawn(self, style="typed", count=2000):
        """Return rows whose columns are drawn independently from their marginals."""
        rng, codec = np.random.default_rng(0), self.codec
        columns = []
        for each in codec.partitions[: codec.ruleset.shown]:
            atoms = rng.choice(
                len(each.indices), count, p=each.atoms.share / each.atoms.share.sum()
            )
            columns.append(each.decode(each.indices[atoms], rng.random(count)))
        return frame(codec, np.stack(columns, 1), 0, style)


@pytest.fixture(scope="session")
def fitted():
    return Fitted


@pytest.fixture
def from_csv(tmp_path):
    """Return a function that writes cells as a column of a CSV file, and fits a codec to it."""

    def fit(cells, name="x", **settings):
        table = pd.DataFrame({name: list(cells), "other": np.resize(["a", "b"], len(cells))})
        table.to_csv(tmp_path / "t.csv", index=False)
        return Fitted(tmp_path / "t.csv", person="none", **settings)

    return fit


CITIES = {"Paris": "FR", "Lyon": "FR", "Nice": "FR", "Bonn": "DE", "Kiel": "DE", "Rome": "IT"}


def _orders(count, seed=0):
    """Return a table of orders that has a rule of every sort."""
    rng = np.random.default_rng(seed)
    city, code = rng.choice(list(CITIES), count), rng.integers(101, 107, count)
    quantity, price = rng.integers(1, 9, count), rng.lognormal(3, 0.6, count).round(2)
    shipping = np.where(rng.random(count) < 0.5, 0, rng.integers(300, 1200, count) / 100)
    ordered = pd.Timestamp(2022, 1, 1) + pd.to_timedelta(rng.integers(0, 900, count), "D")
    status = rng.choice(["done", "cancelled", "returned"], count, p=[0.7, 0.2, 0.1])
    delivered = ordered + pd.to_timedelta(rng.integers(1, 10, count), "D")
    age = np.where(status == "returned", rng.integers(55, 90, count), rng.integers(18, 75, count))
    return pd.DataFrame(
        {
            "city": city,
            "country": [CITIES[name] for name in city],
            "code": code,
            "product": [chr(number - 36) for number in code],
            "quantity": quantity,
            "price": price,
            "net": (quantity * price).round(2),
            "shipping": shipping,
            "total": (quantity * price + shipping).round(2),
            "ordered": ordered,
            "weekday": ordered.day_name(),
            "delivered": delivered.where(status != "cancelled"),
            "status": status,
            "age": age,
            "band": np.where(age < 30, "young", np.where(age < 65, "adult", "old")),
        }
    )


def _faults(rows):
    """Return the names of the rules of `_orders` that some row breaks, without the library."""
    kept = {
        "country": rows.city.map(CITIES) == rows.country,
        "product": rows.code.map(lambda code: chr(int(code) - 36)) == rows["product"],
        "net": (rows.quantity * rows.price - rows.net).abs() < 0.0051,
        "total": (rows.net + rows.shipping - rows.total).abs() < 0.0051,
        "weekday": rows.ordered.dt.day_name() == rows.weekday,
        "order": ~(rows.delivered <= rows.ordered),
        "gap": rows.delivered.isna() == (rows.status == "cancelled"),
        "band": pd.cut(rows.age, [0, 29, 64, 200], labels=["young", "adult", "old"]).astype(str)
        == rows.band,
    }
    return [name for name, each in kept.items() if not each.all()]


@pytest.fixture(scope="session")
def orders():
    return _orders


@pytest.fixture(scope="session")
def faults():
    return _faults
