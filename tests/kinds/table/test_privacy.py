import json

import numpy as np
import pandas as pd
import pytest

import undiffuse

QUICK = {"iterations": 1, "width": 8}
FIRST = ["Ottilie", "Bram", "Zofia", "Kwame", "Ines", "Tariq", "Runa", "Dario"]
LAST = ["Varga", "Okafor", "Lindqvist", "Moreau", "Tanaka"]
NAMES = [f"{first} {last}" for first in FIRST for last in LAST]


@pytest.mark.parametrize(
    ("name", "values", "repeats"),
    [
        ("who", NAMES, 10),
        ("customer_name", NAMES[:6], 100),
        ("Store Manager", NAMES[:12], 50),
        ("assignee", [name.lower() for name in NAMES[:15]], 40),
        ("policymaker", [f"{first} Smith" for first in ("James", "Mary", "Omar", "Bram")], 90),
        ("ship_to", [f"Flat {k + 1}, {last} House" for k, last in enumerate(LAST)], 60),
        ("Surname", LAST, 50),
        ("x", ["Maria Lopez", "smith, john", "Wei Chen", "Quinn Yates"], 2),
        ("x", [f"{k + 3} {last} Road" for k, last in enumerate(LAST)], 60),
        ("x", [f"{last}stra\u00dfe {k + 1}" for k, last in enumerate(LAST)], 60),
        ("remark", [f"parcel {k} damaged" for k in range(60)], 3),
    ],
)
def test_names_and_addresses_never_come_back(fitted, rng, name, values, repeats):
    cells = rng.permutation(values * repeats)
    table = pd.DataFrame({name: pd.Categorical(cells), "y": rng.normal(size=len(cells))})
    for source in table, table.astype({name: str}):
        result = fitted(source)
        assert not set(result.drawn()[name]) & set(values)
        stored = json.dumps(result.codec.to_json(), ensure_ascii=False)
        assert not any(value in stored for value in values)
        assert any("gets fresh identifiers" in notice for notice in result.notices)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("city", ["New York", "San Jose", "St Paul", "Santa Ana", "Los Angeles", "San Diego"]),
        ("product_name", [f"{a} {b}" for a in ("Red", "Blue", "Big", "Old") for b in LAST]),
        ("x", ["San Jose", "San Diego", "San Antonio", "St Mary", "St Thomas", "St George"]),
        ("x", [f"{a} {b}" for a in ("Senior", "Junior", "Chief", "Staff") for b in LAST]),
        ("name", ["Alpha", "Beta", "Gamma"]),
        ("owner", ["First Owner", "Second Owner", "Third Owner"]),
        ("address_type", ["home", "work", "other"]),
    ],
)
def test_things_stay_categories(fitted, name, values):
    assert fitted(pd.DataFrame({name: values * 40})).kinds == ["category"]


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_rare_categories_are_pooled(tmp_path, dtype):
    jobs = ["nurse"] * 50 + ["clerk"] * 40 + ["astronaut"] * 3 + ["bishop"] * 4
    table = pd.DataFrame({"job": pd.Series(jobs, dtype=dtype), "pay": np.arange(97) % 9})
    assert "bishop" in {*undiffuse.train(table, pool=1, holdout=0, **QUICK).sample(500).job}
    with pytest.warns(UserWarning, match=r"as \(other\), in 'job' \(7 of 97 rows"):
        model = undiffuse.train(table, tmp_path, holdout=0, **QUICK)
    rows = model.sample(2000)
    assert rows.job.value_counts(normalize=True).to_dict() == pytest.approx(
        {"nurse": 50 / 97, "clerk": 40 / 97, "(other)": 7 / 97}, abs=0.02
    )
    assert str(rows.job.dtype) == str(table.job.dtype)
    assert not any(b"bishop" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert model.fill(table.assign(pay=np.nan)[-2:]).job.tolist() == ["bishop"] * 2


@pytest.mark.slow
def test_the_membership_test_tells_a_copier_from_a_model(rng, monkeypatch):
    table = pd.DataFrame(rng.normal(size=(400, 6)).round(2))
    model = undiffuse.train(table, holdout=0.25, **QUICK)
    honest = undiffuse.evaluate(model, table, steps=2)["membership"]
    assert honest["std_error"] == pytest.approx((401 / 12 / 300 / 100) ** 0.5)
    assert all(abs(auc - 0.5) < 3 * honest["std_error"] for auc in honest["auc"].values())

    def copies(sets, count, *_):
        return table.to_numpy()[np.resize(sets.trained, count)]

    monkeypatch.setattr("undiffuse.report.sets.Sets.sample", copies)
    assert undiffuse.evaluate(model, table)["membership"]["auc"]["by_samples"] == 1
    assert undiffuse.evaluate(model, table[:200], n=20)["membership"] == {}
