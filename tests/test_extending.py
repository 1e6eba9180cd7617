"""A kind, a recipe and a backbone from outside, none of which the library knows of."""

import json
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy.stats import circmean, circstd
from torch import nn

import undiffuse
from undiffuse import InputError
from undiffuse.backbones import BACKBONES, Backbone
from undiffuse.core import Level
from undiffuse.kinds import KINDS, Cropper, Items, Kind, Split, TrainingSet, make_plan
from undiffuse.parts import Codec, Layout
from undiffuse.recipes import RECIPES, Recipe
from undiffuse.registry import Registry


@dataclass(frozen=True)
class AngleCodec(Codec):
    """An angle is a point on a circle."""

    turn: float

    @property
    def layout(self):
        return Layout(2)

    def encode(self, batch):
        radians = torch.from_numpy(batch * 2 * np.pi / self.turn).float()
        return 2**0.5 * torch.stack([radians.cos(), radians.sin()], 1)

    def decode(self, x):
        return torch.atan2(x[:, 1], x[:, 0]).cpu().double().numpy() / (2 * np.pi) % 1 * self.turn


class Angles(Kind):
    name, subject, codec = "angles", "angles", AngleCodec

    def claims(self, data, settings):
        return str(data).endswith(".degrees")

    def read(self, model, data, reading, labels="none"):
        return Cropper(Items(np.loadtxt(data), str(data)))

    def plan(self, data, settings, allowance, earlier):
        cropper = self.read(None, data, settings)
        split = Split.of(cropper.items, settings, earlier)
        items = TrainingSet(cropper, split, AngleCodec(360.0), settings.seed, allowance.device)
        return make_plan(self, items, settings, allowance, earlier)


class AbsoluteError(nn.Module):
    def __init__(self, denoiser, levels):
        super().__init__()
        self.denoiser, self.levels = denoiser, levels

    def forward(self, clean, condition, draws, progress):
        level = Level.unit(self.levels(draws.stratified().to(clean)))
        guess = self.denoiser(level.mix(clean, draws.normal(clean)), level, condition).clean
        return (guess - clean).abs().mean(1)


class Median(Recipe):
    def objective(self, denoiser, data, batch_size):
        return AbsoluteError(denoiser, self.level_distribution(denoiser.span, denoiser.prior))


class Shallow(nn.Sequential):
    def forward(self, x, time):
        return super().forward(torch.cat([x, time[:, None]], 1))


class OneLayer(Backbone):
    name = "one-layer"

    def design(self, demand):
        return {"size": demand.layout.size, "width": demand.width or 48}

    def build(self, arguments):
        size, width = arguments["size"], arguments["width"]
        return Shallow(nn.Linear(size + 1, width), nn.SiLU(), nn.Linear(width, size))


@pytest.fixture(autouse=True)
def registered():
    entries = [
        (KINDS, "angles", Angles()),
        (RECIPES, "median", Median("edm", "ve", "log-normal", "v")),
        (BACKBONES, "one-layer", OneLayer()),
    ]
    for table, name, entry in entries:
        table.register(name, entry)
    yield
    for table, name, _ in entries:
        table.unregister(name)


@pytest.mark.filterwarnings("ignore:At `steps")
def test_a_kind_trains_samples_distils_and_says_what_it_lacks(command, rng):
    """The headings straddle north, where their plain mean would be south."""
    np.savetxt("wind.degrees", rng.normal(350, 20, 2000) % 360)
    status, output, _ = command("train wind.degrees -o m --iterations 200 --width 32 --json")
    assert (status, json.loads(output)["kind"]) == (0, "angles")
    assert command("sample m -n 2000 -o s.npy")[0] == 0
    student = undiffuse.distill("m", method="kd", iterations=60, batch_size=128)
    for headings in (np.load("s.npy"), student.sample(2000)):
        assert circmean(headings, 360) == pytest.approx(350, abs=4)
        assert circstd(headings, 360) == pytest.approx(20, abs=5)
    assert undiffuse.evaluate("m", "wind.degrees", "r.html")["is_training_data"]
    assert "This one is of angles" in command("likelihood m wind.degrees")[2]
    assert "--crop is for models of images" in command("train wind.degrees -o n --crop 2")[2]


def test_a_kind_cannot_declare_an_ability_that_it_lacks():
    with pytest.raises(TypeError, match=r"lacks fill\(model, data, Filling\)"):
        type("Boastful", (Angles,), {"abilities": frozenset({"fill"})})
    with pytest.raises(TypeError, match="'fly' is no ability"):
        type("Winged", (Angles,), {"abilities": frozenset({"fly"})})


def test_a_recipe_brings_its_own_loss(rng):
    """Under heavy noise, the absolute error is least at the data's median, not at its mean."""
    data = rng.exponential(size=(4000, 1))
    model = undiffuse.train(data, objective="median", iterations=200, width=32)
    guess = model.denoiser(torch.zeros(1, 1, device=model.device), Level.unit(6.0)).clean
    assert model.codec.decode(guess).item() == pytest.approx(np.log(2), abs=0.1)


def test_a_backbone_is_sized_stored_and_rebuilt(gaussian, covariance, tmp_path):
    data = gaussian.sample(4000)
    undiffuse.train(data, tmp_path, network="one-layer", iterations=300, learning_rate=0.01)
    model = undiffuse.load(tmp_path)
    assert model.info()["parameters"] == 4 * 48 + 49 * 2
    np.testing.assert_allclose(np.cov(model.sample(4000).T), covariance, atol=0.15)
    with pytest.raises(InputError, match="one-layer model takes no labels"):
        undiffuse.train(data, network="one-layer", labels=np.arange(4000) % 2)


def test_an_installed_package_adds_a_name_by_an_entry_point(tmp_path, monkeypatch):
    (about := tmp_path / "outside-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: outside\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[undiffuse.recipes]\nmine = outside:RECIPE\n")
    (tmp_path / "outside.py").write_text("RECIPE = 'theirs'\n")
    monkeypatch.syspath_prepend(tmp_path)
    table = Registry("objective", "undiffuse.recipes", {})
    assert (list(table), "outside" in sys.modules) == (["mine"], False)
    assert table.find("mine") == "theirs"
