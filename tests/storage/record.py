"""Write a folder of each kind in the current format, and the calls that test_format.py repeats.

Run it for a format that is not released yet. The folders of a released one never change.
"""

import json
import os
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from diffusers import AutoencoderKL, DDIMScheduler, LDMPipeline, UNet2DModel, VQModel

import undiffuse
from undiffuse.jobs.train import training
from undiffuse.settings import Training
from undiffuse.storage.folder import FORMAT

HOME = Path(__file__).resolve().with_name(f"format-{FORMAT}")
RUN = {"iterations": 20, "batch_size": 16, "precision": "float32", "device": "cpu"}
TINY, EXACT = RUN | {"width": 4}, {"precision": "float32"}


def plain(value):
    if isinstance(value, np.ndarray):
        return {"array": value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, pd.DataFrame):
        return {"table": json.loads(value.to_json(orient="split", index=False))}
    return value


def call(folder, name, *arguments, **settings):
    result = getattr(undiffuse.load(HOME / folder, device="cpu"), name)(*arguments, **settings)
    return {
        "folder": folder,
        "call": name,
        "arguments": [*map(plain, arguments)],
        "settings": {key: plain(value) for key, value in settings.items()},
        "result": plain(getattr(result, "log_density", result)),
    }


def unfinished(folder, data):
    settings = TINY | {"iterations": 8, "checkpoint_seconds": 1e-9}
    steps = iter(training(data, HOME / folder, Training(**settings)))
    next(step for step in steps if step.iteration == 4)
    steps.close()
    result = undiffuse.train(data, **settings).sample(3, **EXACT)
    case = {"folder": folder, "arguments": [plain(data)], "settings": settings}
    return case | {"result": plain(result)}


def latent(pictures):
    """Save a latent model, which refers to the autoencoder beside it by a relative path."""
    torch.manual_seed(0)
    blocks = ["DownEncoderBlock2D"] * 2, ["UpDecoderBlock2D"] * 2
    AutoencoderKL(3, 3, *blocks, [2, 2], norm_num_groups=1).save_pretrained(HOME / "autoencoder")
    os.chdir(HOME)
    model = undiffuse.train(pictures, autoencoder="autoencoder", **TINY)
    config = replace(model.config, codec=replace(model.codec, autoencoder="autoencoder"))
    undiffuse.Model(config, model.denoiser).save(HOME / "latent")


def pipeline():
    """Save a calibrated pipeline, which refers to the checkpoint beside it by a relative path."""
    torch.manual_seed(0)
    small = {"block_out_channels": [2], "norm_num_groups": 1, "layers_per_block": 1}
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    blocks |= {"add_attention": False}
    parts = VQModel(num_vq_embeddings=4, **small), UNet2DModel(4, **blocks, **small)
    LDMPipeline(*parts, DDIMScheduler(20, clip_sample=False)).save_pretrained(HOME / "checkpoint")
    model = undiffuse.calibrate(HOME / "checkpoint", 2, minutes=1e-4)
    codec = replace(model.codec, source="checkpoint", digest=model.codec.family.digest)
    config = replace(model.config, codec=codec, training={"source": "checkpoint"})
    undiffuse.Model(config, model.denoiser, model.attachments).save(HOME / "pipeline")


def with_rules(rng):
    """Return a table with one rule of each class, and one rule with a function."""
    city, start, (net, tax) = (
        rng.integers(4, size=80),
        rng.integers(900, size=80),
        rng.integers(500, size=(2, 80)),
    )
    columns = {"city": [*map("abcd".__getitem__, city)], "land": np.where(city < 2, "x", "y")}
    columns |= {"start": start, "end": start + rng.integers(1, 9, 80), "net": net, "tax": tax}
    columns |= {"gross": net + tax, "fee": np.where(city == 0, np.nan, rng.integers(9, size=80))}
    return pd.DataFrame(columns | {"log": np.log1p(net).round(5)})


def visits(rng):
    """Return people of three rows each, with a key, a rare town, and dates on business days."""
    who, towns = np.arange(60).repeat(3), np.array([*"abc" * 19, *"xyz"])
    days = pd.bdate_range("2021-01-04", periods=300).strftime("%Y-%m-%d")
    table = pd.DataFrame({"who": [f"P{k:04}" for k in who], "town": towns[who]})
    table["land"] = np.where(table.town < "c", "north", "south")
    return table.assign(day=days[rng.integers(300, size=180)], dose=rng.normal(size=180).round(1))


def record():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(40, 8)).cumsum(1).round(2)
    noisy = rng.normal(np.linspace(20, 90, 40)[:, None], 2, (40, 12)).round(2)
    days = pd.Timestamp(2021, 1, 13) + pd.to_timedelta(rng.integers(0, 300, 40), "D")
    table = pd.DataFrame({"price": [f"${value:.2f}" for value in rng.uniform(1, 50, 40)]})
    table = table.assign(day=days.strftime("%d/%m/%Y"), kind=rng.choice([*"abc"], 40))
    given = {"condition": signals[:, None, ::2], "labels": np.arange(40) % 2}
    model = undiffuse.train(signals, channel_axis="none", **given, **TINY)
    calibrated = undiffuse.calibrate(model, 2, condition=given["condition"], minutes=1e-4)
    calibrated.save(HOME / "array")
    camera = {"noise_std": 1, "noise_gain": 0.05, "crop": 8, "channel_axis": "none"}
    undiffuse.train(noisy, HOME / "noisy", **camera, **TINY)
    teacher = undiffuse.train(table, HOME / "table", **TINY)
    undiffuse.distill(teacher, None, HOME / "student", **RUN)
    undiffuse.train(table, HOME / "one-hot", objective="meanflow", **TINY)
    ruled = with_rules(np.random.default_rng(1))
    undiffuse.train(ruled, HOME / "rules", rule="city != land", pool=3, **TINY)
    pictures = rng.integers(0, 256, (12, 8, 8, 3), np.uint8)
    undiffuse.train(pictures, HOME / "photo", perceptual=True, labels=np.arange(12) % 2, **TINY)
    undiffuse.train(pictures, HOME / "upscaling", upscale=2, crop=4, **TINY)
    wet = np.exp(2 * rng.normal(size=(40, 8))).clip(1, None).round(2) - 1
    wet[:, 0], wet[::3, 4] = np.nan, np.nan
    undiffuse.train(wet, HOME / "gapped", channel_axis="none", transform="log", **TINY)
    coarse = signals[:, None, ::2]
    cropped = {"condition": coarse, "crop": 4, "channel_axis": "none"}
    undiffuse.train(signals, HOME / "downscaling", **cropped, **TINY)
    theta = rng.random((60, 2)).round(2)
    trials = rng.normal(theta[:, None], 0.2, (60, 3, 2)).round(2)
    undiffuse.train(theta, HOME / "posterior", condition=trials, encoder="trials", **TINY)
    dates = pd.bdate_range("2021-01-04", periods=40).strftime("%Y-%m-%d")
    series = pd.DataFrame({"day": dates, "a": signals[:, 3], "b": signals[:, 4]})
    undiffuse.train(series, HOME / "series", time="day", horizon=2, context=6, **TINY)
    labelled = {"objective": "meanflow", "labels": np.arange(120) % 2}
    undiffuse.train(np.tile(theta, (2, 1)), HOME / "mixture", **labelled, **TINY)
    clinic = visits(np.random.default_rng(2))
    undiffuse.train(clinic, HOME / "people", **TINY)
    twice = pd.date_range("2021-01-04", periods=140)
    twice = twice[twice.day_of_week.isin([0, 3])].strftime("%Y-%m-%d")
    counts = pd.DataFrame({"day": twice, "n": 1 + np.arange(40) % 3}).drop([7, 20, 31])
    undiffuse.train(
        counts, HOME / "counts", time="day", horizon=2, context=6, absent="zero", **TINY
    )
    latent(pictures)
    pipeline()
    stated = {"condition": given["condition"][:2], "label": 1}
    calls = [
        call("array", "sample", guidance=2, **stated),
        call("array", "sample", steps=2, solver="calibrated", **stated),
        call("photo", "sample", 2),
        call("upscaling", "sample", condition=pictures[0, :3, :4]),
        call("gapped", "sample", 2),
        call("gapped", "fill", wet[:1]),
        call("downscaling", "sample", condition=coarse[:1], draws=2),
        call("posterior", "sample", 2, condition=trials[0]),
        call("series", "forecast", series[-8:], draws=2),
        call("series", "fill", series[-8:].assign(a=series.a.mask(series.index == 36))),
        call("latent", "sample", 2),
        call("pipeline", "sample", 2, steps=2, solver="calibrated"),
        call("noisy", "denoise", noisy[:2]),
        call("table", "sample", 4, **EXACT),
        call("table", "likelihood", table[:4], steps=4),
        call("one-hot", "sample", 4, **EXACT),
        call("rules", "sample", 6, **EXACT),
        call("rules", "likelihood", ruled[:4], steps=4),
        call("people", "sample", 6, **EXACT),
        call("people", "likelihood", clinic[:4], steps=4),
        call("counts", "forecast", counts[-12:], draws=2),
        call("mixture", "sample", 4, label=1, steps=2),
        call("student", "sample", 4, given={"kind": "b"}, **EXACT),
    ]
    return {"calls": calls, "resumed": [unfinished("unfinished", table)]}


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.cpu._is_avx512_bf16_supported = bool  # As in the tests, for the autoencoder.
    warnings.simplefilter("ignore")
    shutil.rmtree(HOME, ignore_errors=True)
    recorded = record()
    (HOME / "calls.json").write_text(json.dumps(recorded))
    for previews in HOME.glob("*/previews"):
        shutil.rmtree(previews)
    for name in ("metrics.jsonl", "README.md", ".lock", ".info.json"):
        for path in HOME.glob(f"*/{name}"):
            path.unlink()
