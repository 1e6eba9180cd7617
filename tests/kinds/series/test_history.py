"""Tables of series are read as people save them, and a report shows none of their keys."""

import numpy as np
import pandas as pd
import pytest

import undiffuse
from undiffuse.kinds.series.codec_fitting import fit_codec
from undiffuse.kinds.series.history import read_history
from undiffuse.settings import Reading, Training

DAYS = pd.date_range("2021-01-01", periods=60)


@pytest.fixture(scope="module")
def shops():
    rng = np.random.default_rng(0)
    table = pd.merge(pd.DataFrame({"Shop": ["QX71", "QX72"]}), pd.DataFrame({"Day": DAYS}), "cross")
    table["Sold"], table["Deal"] = rng.normal(50, 2, 120).round(2), rng.choice(["a", "b"], 120)
    return table


@pytest.fixture(scope="module")
def model(shops):
    return undiffuse.train(
        shops, time="day", id="SHOP", known="deal", horizon=2, iterations=1, width=4
    )


def test_columns_are_found_in_any_letter_case_and_a_forecast_may_be_compressed(
    shops, model, command, tmp_path
):
    history = shops.assign(Sold=shops.Sold.mask(shops.Day > DAYS[-3]))
    history.rename(columns=str.upper).to_csv("history.csv", index=False)
    model.save(tmp_path / "model")
    said = command(f"forecast {tmp_path / 'model'} history.csv -o next.csv.gz")[2]
    assert "did not learn" not in said
    assert pd.read_csv("next.csv.gz")["0.5"].tolist() == model.forecast(history)["0.5"].tolist()


def test_a_report_shows_no_key(shops, model, tmp_path):
    odd = shops.assign(Deal=shops.Deal.mask(shops.index == 7, "QX-private"))
    undiffuse.evaluate(model, odd, tmp_path / "report.html", draws=2, steps=1)
    page = (tmp_path / "report.html").read_text()
    assert "new category on row 7" in page and "QX-private" not in page and "QX71<" not in page


def test_a_line_of_totals_is_refused_and_a_last_date_without_values_is_not(rng, tmp_path):
    table = pd.DataFrame({"day": DAYS.strftime("%d %b, %y"), "a": rng.random(60), "b": 1.5})
    path, settings = tmp_path / "series.csv", Training(time="day")
    table.loc[59, ["a", "b"]] = np.nan
    table.to_csv(path, index=False)
    codec = fit_codec(path, settings)[0]
    assert read_history(path, codec, Reading())[1].ends.tolist() == [59]
    table.loc[59] = ["Total", table.a.sum(), table.b.sum()]
    table.to_csv(path, index=False)
    for read in lambda: fit_codec(path, settings), lambda: read_history(path, codec, Reading()):
        with pytest.raises(undiffuse.InputError, match=r"line 61 .* looks like a total"):
            read()


def test_ids_in_another_letter_case_are_one_series_unless_they_share_times(shops):
    settings = Training(time="Day", id="Shop")
    slip = shops.assign(Shop=shops.Shop.mask(shops.index == 59, "qx71"))
    assert fit_codec(slip, settings)[1].series.tolist() == [0] * 60 + [1] * 60
    assert fit_codec(shops.replace("QX72", "qx71"), settings)[1].series.max() == 1
