"""Every sh and python block of the docs, and every example, runs: with budgets cut to nothing."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skimage.data
from diffusers import DDPMPipeline, DDPMScheduler, DiffusionPipeline, UNet2DModel
from PIL import Image

import undiffuse
from undiffuse import settings
from undiffuse.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The example that defines functions has a test of its own, in `library`.
SCRIPTS = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem != "accelerate_loop"]
GUIDES = [page for page in PAGES if page.name != "tutorial.md"]  # test_tutorial.py runs that one.
pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("blank_charts"),
]


@pytest.fixture(scope="module")
def files(tmp_path_factory, save_autoencoder):
    """What the snippets speak of. A folder stands in for the Hub model of the same name."""
    home, rng = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)
    for number in range(18):
        for name, side in {f"photos/{['cats', 'dogs'][number % 2]}": 48, "images": 32}.items():
            (home / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).save(
                home / name / f"{number}.png"
            )
    shutil.copytree(home / "images", home / "captioned")
    for number in range(18):
        (home / "captioned" / f"{number}.txt").write_text(["red", "blue"][number % 2])
    items, fine = rng.integers(0, 17, (20, 8, 8), np.uint8), rng.normal(size=(20, 8, 8))
    arrays = {"items": items, "new": items[:2], "fine": fine, "coarse": fine[:, ::2, ::2]}
    for name, array in (arrays | {"damaged": np.where(np.eye(8), np.nan, items[:2])}).items():
        np.save(home / name, array)
    Image.fromarray(np.eye(8, dtype=np.uint8)).save(home / "mask.png")
    table = pd.DataFrame({"sex": ["Female", "Male"] * 15, "age": rng.integers(20, 70, 30)})
    table.to_csv(home / "customers.csv", index=False)
    table.mask(np.eye(30, 2, dtype=bool)).to_csv(home / "incomplete.csv", index=False)
    days = pd.date_range("2020-01-01", periods=80, name="date")
    pd.DataFrame({"wind": rng.random(80)}, days).to_csv(home / "weather.csv")
    undiffuse.train(items, home / "model", labels=np.arange(20) % 10, iterations=2, width=16)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(
        32,
        block_out_channels=[4],
        norm_num_groups=1,
        layers_per_block=1,
        add_attention=False,
        **blocks,
    )
    DDPMPipeline(unet, DDPMScheduler()).save_pretrained(home / "google/ddpm-cifar10-32")
    save_autoencoder(home / "stabilityai/sd-vae-ft-mse")
    Image.fromarray(rng.integers(0, 256, (9, 13, 3), np.uint8)).save(home / "small.png")
    Image.fromarray(items[0]).save(home / "sketch.png")
    Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).save(home / "photo.jpg")
    Image.fromarray(np.eye(32, dtype=bool)).save(home / "hole.png")
    (home / "prompts.txt").write_text("a heron")
    pipeline = runpy.run_path(str(ROOT / "tests/pretrained/conftest.py"))["BUILDERS"]["xl"]()
    for name in "stabilityai/stable-diffusion-xl-base-1.0", "MODEL":
        pipeline.save_pretrained(home / name)
    return home


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    def cut(kind, **values):
        checked = kind.__post_init__

        def post_init(self):
            checked(self)
            vars(self).update(values)

        monkeypatch.setattr(kind, "__post_init__", post_init)

    cut(settings.Running, minutes=None, iterations=2, batch_size=4)
    cut(settings.Calibrating, minutes=0.01)
    cut(settings.Evaluating, n=8, steps=2)
    monkeypatch.setattr("undiffuse.pretrained.families.base.Family.steps", 2)
    monkeypatch.setattr("torch.onnx.export", lambda module, f, **options: f.touch())
    tissue = skimage.data.immunohistochemistry()[:64, :64]
    monkeypatch.setattr(skimage.data, "immunohistochemistry", lambda: tissue)
    monkeypatch.setattr("undiffuse.kinds.grids.report.gallery.are_images", lambda sets: False)


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_pages_snippets_run(page, files, command):
    shutil.copytree(files, ".", dirs_exist_ok=True)
    text, names = page.read_text("utf-8"), {"blurred": np.load("new.npy")}
    names["model"] = undiffuse.load("model")
    if "pipe" in "".join(re.findall(r"```python\n(.*?)```", text, re.S)):
        names["pipe"] = DiffusionPipeline.from_pretrained("MODEL")
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.S):
        if language == "python":
            exec(block, names)
            continue
        for line in block.splitlines():
            line = re.sub(r"-n \d+", "-n 4", line.partition("#")[0]).removeprefix("undiffuse ")
            line = re.sub(r"--size \d+x\d+", "--size 32x48", line)
            status, _, errors = command(
                line + " --force" * (" -o " in line and "--resume" not in line)
            )
            assert status == 0, (line, errors)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists()


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_an_example_runs_and_shows_something(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    assert capsys.readouterr().out or any(tmp_path.iterdir())


def test_the_reference_lists_every_command_and_function():
    commands, api = (
        (ROOT / "docs" / name).read_text("utf-8") for name in ("commands.md", "api.md")
    )
    assert [
        c for c in app.registered_commands if f"| `{c.callback.__name__} " not in commands
    ] == []
    assert [name for name in undiffuse.__all__ if name not in api] == []
