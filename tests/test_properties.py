"""Properties that hold for any input, on seeded examples."""

import csv
import gzip
import struct

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from undiffuse.core import Level, Predicting
from undiffuse.core.heads import TARGETS
from undiffuse.core.schedules import SCHEDULES
from undiffuse.files.geometry import channel_axis
from undiffuse.files.items import Items
from undiffuse.files.sources import read
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.table.cascade.codec import CascadeCodec
from undiffuse.kinds.table.codec import learned_columns
from undiffuse.kinds.table.frames import frame
from undiffuse.kinds.table.onehot.codec import OneHotCodec
from undiffuse.kinds.table.reading import fit_table
from undiffuse.kinds.table.rules.ruleset import RuleSet
from undiffuse.oracles import Gaussian
from undiffuse.settings import Training

seeded = settings(
    derandomize=True,
    phases=[Phase.generate],
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
batches = arrays(
    st.sampled_from(["u1", "i2", "u2", "?"]),
    array_shapes(min_dims=1, max_dims=5, min_side=2, max_side=4),
)


@seeded
@given(batches)
def test_the_codec_gives_integers_back_exactly(batch):
    axis = channel_axis(batch.shape[1:], "auto")
    assume((batch != batch[:1]).any())
    codec = ArrayCodec.fit(Items(batch, "x"), batch, axis, None)
    np.testing.assert_array_equal(codec.decode(codec.encode(batch)), batch, strict=True)


@seeded
@given(st.floats(-1e9, 1e9), st.floats(1e-4, 1e9), st.integers(0, 99))
def test_the_codec_keeps_reals_in_any_units(offset, scale, seed):
    batch = offset + scale * np.random.default_rng(seed).normal(size=(9, 3)) * [1, 1, 1e3]
    codec = ArrayCodec.fit(Items(batch, "x"), batch, 1, None)
    assert (
        np.abs(codec.decode(codec.encode(batch)) - batch)
        <= 1e-5 * batch.std(0) + 1e-15 * abs(offset)
    ).all()


@pytest.mark.slow
@seeded
@given(
    st.lists(
        st.tuples(
            st.none()
            | st.decimals(-999, 999, places=2).map(
                lambda value: f"{value + 0:.2f}".replace("-0.00", "0.00")
            ),
            st.dates(pd.Timestamp(1900, 1, 1).date(), pd.Timestamp(2100, 1, 1).date()),
            st.text('ab,;"= é\n', max_size=4).map(lambda text: f"x{text}y"),
        ),
        min_size=4,
        max_size=15,
        unique_by=lambda row: row[1],
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([CascadeCodec, OneHotCodec]),
)
def test_a_table_comes_back_cell_for_cell(tmp_path, rows, delimiter, form):
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("price", "day", "word"), *rows])
    items, columns, _, people, _ = fit_table(tmp_path / "t.csv", Training(pool=1, holdout=0))
    assume(not columns[1].form.week.closes)  # A weekday with under 5 dates is not kept.
    codec = form.fit(columns, RuleSet(learned_columns(columns), []), items.arrays, people, "t")
    cells = frame(codec, codec.decode(codec.encode(items.arrays)), 0, "text").to_numpy().tolist()
    assert cells == [[price or "", str(day), word] for price, day, word in rows]


@seeded
@given(
    st.sampled_from(list(TARGETS)),
    st.sampled_from(list(SCHEDULES)),
    st.floats(0.02, 50),
    st.floats(0.1, 9),
)
def test_any_head_on_any_schedule_gives_the_same_pair(target, name, ratio, scale):
    schedule, oracle = (
        SCHEDULES[name](),
        Gaussian(torch.ones(2).double(), torch.eye(2).double() / 3),
    )

    def network(x, t):
        level = schedule.level(t)
        return TARGETS[target](level, schedule.rate(t)).mix(*oracle(x, level))

    x, level = torch.tensor([[0.3, -2.0]]).double(), Level.of(scale, scale * ratio)
    torch.testing.assert_close(Predicting(network, target, schedule)(x, level), oracle(x, level))


@seeded
@given(
    arrays(
        st.sampled_from(["u1", ">i2"]), array_shapes(min_dims=3, max_dims=3, min_side=5, max_side=7)
    ),
    st.sampled_from("CF"),
)
def test_every_reader_gives_the_array_that_was_saved(tmp_path, array, order):
    np.save(tmp_path / "a.npy", np.asarray(array, order=order))
    np.savez_compressed(tmp_path / "a.npz", np.asarray(array, order=order))
    tifffile.imwrite(tmp_path / "a.tif", array)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=array, compression="gzip")
    header = struct.pack(">HBB3I", 0, 8 if array.itemsize == 1 else 11, 3, *array.shape)
    (tmp_path / "a.idx.gz").write_bytes(gzip.compress(header + array.tobytes()))
    for name in ("a.npy", "a.npz", "a.tif", "a.h5", "a.idx.gz"):
        np.testing.assert_array_equal(read(tmp_path / name).arrays, array)
