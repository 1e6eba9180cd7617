"""Fixtures that all tests share, and patches that keep tiny training runs quick."""

import gc
import os
import runpy
import shlex
import string
import warnings
from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import undiffuse
from undiffuse.cli import main
from undiffuse.jobs import monitors, run
from undiffuse.kinds.photo import features, sentences
from undiffuse.oracles import Gaussian, Mixture
from undiffuse.recipes import teacher
from undiffuse.runtime.devices import keep_freed_memory

torch.set_num_threads(1)
keep_freed_memory()
gc.set_threshold(50_000)  # Each full collection walks all of PyTorch's and diffusers' objects.
# Most runs here are a few updates of a tiny network. Validating them as often as a user's would
# take longer than the updates, and bfloat16 would slow them and tie their results to the machine.
# The fixture `full_validation` undoes these patches.
MEASUREMENTS, run.MEASUREMENTS = run.MEASUREMENTS, 3
VALIDATION_BATCHES, monitors.VALIDATION_BATCHES = monitors.VALIDATION_BATCHES, 2
MEASURED_VECTORS, teacher.MEASURED_VECTORS = teacher.MEASURED_VECTORS, 600
HAS_BFLOAT16, torch.cpu._is_avx512_bf16_supported = torch.cpu._is_avx512_bf16_supported, bool
# Tests never use MPS, because the Macs of CI report an MPS device that cannot hold a tensor.
torch.mps.is_available = bool


def small_resnet():
    """Return small random weights under ResNet-18's names, so that no test downloads them."""
    generator, widths = torch.Generator().manual_seed(0), [8, 8, 8, 16, 40]
    layers = {"conv1": ("bn1", 3, 8, 7)}
    for stage in range(1, 5):
        narrow, wide = widths[stage - 1 : stage + 1]
        for block, part in np.ndindex(2, 2):
            inputs, name = wide if block or part else narrow, f"layer{stage}.{block}"
            layers[f"{name}.conv{part + 1}"] = f"{name}.bn{part + 1}", inputs, wide, 3
        if stage > 1:
            layers[f"layer{stage}.0.downsample.0"] = f"layer{stage}.0.downsample.1", narrow, wide, 1
    weights = {}
    for name, (norm, inputs, outputs, side) in layers.items():
        kernel = torch.randn(outputs, inputs, side, side, generator=generator)
        weights[f"{name}.weight"] = kernel / kernel[0].numel() ** 0.5
        parts = torch.rand(4, outputs, generator=generator) + torch.tensor([[1, -0.5, -0.5, 1]]).T
        names = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        weights |= dict(zip(names, parts, strict=True))
    return weights


RESNET = small_resnet()
features.weights = lambda: RESNET


@cache
def small_encoder():
    """Return a random sentence encoder that knows a few words, so that no test downloads one."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "left", "right", "red", "green", "blue"]
    words += string.ascii_lowercase
    sizes = {"hidden_size": sentences.SIZE, "num_hidden_layers": 1, "intermediate_size": 16}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes))
    return transformers.BertTokenizer({word: n for n, word in enumerate(words)}), network.eval()


sentences.encoder, sentences.NAME = small_encoder, "small"


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["UNDIFFUSE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def full_validation(monkeypatch):
    """Validate training runs as often as a user's are, and allow bfloat16 again."""
    monkeypatch.setattr(run, "MEASUREMENTS", MEASUREMENTS)
    monkeypatch.setattr(monitors, "VALIDATION_BATCHES", VALIDATION_BATCHES)
    monkeypatch.setattr(teacher, "MEASURED_VECTORS", MEASURED_VECTORS)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", HAS_BFLOAT16)


@pytest.fixture
def blank_charts(monkeypatch):
    """Build charts without drawing them, since drawing takes most of a small report's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda figure, renderer: None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def covariance():
    return torch.tensor([[1.5, 0.6], [0.6, 0.5]], dtype=torch.float64)


@pytest.fixture
def gaussian(covariance):
    return Gaussian(torch.tensor([0.5, -1.0], dtype=torch.float64), covariance)


@pytest.fixture
def mixture(covariance):
    weights = torch.tensor([0.5, 0.3, 0.2], dtype=torch.float64)
    means = torch.tensor([[-1.5, 0.0], [1.5, 1.0], [0.5, -2.0]], dtype=torch.float64)
    return Mixture(weights, means, torch.stack([covariance / 8, covariance / 5, covariance / 10]))


@pytest.fixture
def randomised():
    """Return a function that fills a network's zero layers, so that every path carries signal."""

    def randomise(network):
        for weight in network.parameters():
            if not weight.any():
                torch.nn.init.normal_(weight, std=0.1)
        return network

    return randomise


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in a scratch folder: (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_line(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line) if '"' in line else line.split())
        return stop.value.code, *capsys.readouterr()

    return run_line


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    """Return the folder of a model of two labelled clusters: 25% at x = 100, 75% at x = 200."""
    rng = np.random.default_rng(0)
    right = rng.random(4000) < 0.75
    points = rng.normal([100, -3], [10, 0.5], (4000, 2)) + np.outer(right, [100, 0])
    folder = tmp_path_factory.mktemp("blobs")
    labels = np.where(right, "right", "left")
    undiffuse.train(points, folder, labels=labels, iterations=400, batch_size=256, width=32)
    return folder


@pytest.fixture(scope="session")
def album(tmp_path_factory):
    """Return a folder of 24 JPEGs of mixed sizes: red and blue discs, in a subfolder each."""
    folder, rng = tmp_path_factory.mktemp("album"), np.random.default_rng(0)
    for number in range(24):
        name, colour = [("red", (220, 40, 40)), ("blue", (40, 40, 220))][number % 2]
        shape = 48 + 8 * rng.integers(3, size=2)
        places = np.indices(shape).T - shape / 2 + rng.normal(0, 3, 2)
        disc = np.linalg.norm(places, axis=-1).T[..., None] < rng.uniform(14, 22)
        (folder / name).mkdir(exist_ok=True)
        Image.fromarray(np.where(disc, colour, 30).astype(np.uint8)).save(
            folder / name / f"{number:02}.jpg", quality=95
        )
    return folder


@pytest.fixture(scope="session")
def save_autoencoder():
    """Return a function that saves a tiny random `AutoencoderKL`, which downsamples 4 times."""
    from diffusers import AutoencoderKL

    def save(folder, seed=0):
        torch.manual_seed(seed)
        blocks = ["DownEncoderBlock2D"] * 3, ["UpDecoderBlock2D"] * 3
        network = AutoencoderKL(3, 3, *blocks, [4, 4, 4], latent_channels=2, norm_num_groups=2)
        network.save_pretrained(folder)
        return network

    return save


@pytest.fixture(scope="session")
def case_files(tmp_path_factory, save_autoencoder):
    """Return the folder of the autoencoder and the pipeline that `CASES` refers to."""
    folder = tmp_path_factory.mktemp("kinds")
    save_autoencoder(folder / "autoencoder")
    builders = runpy.run_path(str(Path(__file__).parent / "pretrained/conftest.py"))["BUILDERS"]
    builders["ldm"]().save_pretrained(folder / "pipeline")
    return folder


@pytest.fixture(scope="session")
def model_of(case_files):
    """Return a function from a kind's name to its tiny, shared model. No test may change one."""
    from .cases import CASES, TINY  # Not at the top: training/team.py runs this file as a script.

    @cache
    def trained(name):
        if name == "pipeline":
            return undiffuse.load(case_files / name)
        with chdir(case_files), warnings.catch_warnings(action="ignore", category=UserWarning):
            return undiffuse.train(CASES[name].data, **CASES[name].settings, **TINY)

    return trained
