"""A picture's result keeps its name and colours, and never replaces a file that holds more."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import undiffuse
from undiffuse.files.disk.output import writing_to
from undiffuse.files.disk.walk import RESULTS, walk
from undiffuse.files.items import Items
from undiffuse.files.pairing import partners

pytestmark = pytest.mark.filterwarnings("ignore")
PIXELS = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
JOBS = ["denoise --noise-std 20", "fill --mask mask.npy --steps 2"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    undiffuse.train(PIXELS, folder, iterations=1, width=8, batch_size=4)
    return folder


@pytest.fixture
def picture(command):
    os.mkdir("in")
    np.save("mask.npy", np.eye(8))
    return Image.fromarray(PIXELS[0])


def profile_of(path):
    with Image.open(path) as file:
        return file.info.get("icc_profile")


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("ending", ["png", "tif"])
def test_each_result_has_its_own_picture_s_profile(command, model, picture, job, ending):
    picture.save(f"in/a.{ending}"), picture.save(f"in/b.{ending}", icc_profile=PROFILE)
    assert command(f"{job} {model} in -o in --force")[0] == 0
    assert [profile_of(f"in/{name}.{ending}") for name in "ab"] == [None, PROFILE]
    assert command(f"{job} {model} in/b.{ending} -o out")[0] == 0
    assert profile_of("out/b.png") == PROFILE


def test_draws_have_their_picture_s_profile(command, model, picture):
    picture.save("in/a.png"), picture.save("in/b.jpg", icc_profile=PROFILE)
    assert command(f"{JOBS[1]} {model} in --draws 2 -o out")[0] == 0
    assert [*map(profile_of, sorted(Path("out").iterdir()))] == [None, None, PROFILE, PROFILE]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("source", ["in", "in/a.png"])
@pytest.mark.parametrize("part", ["transparency", "further frames"])
def test_a_picture_is_not_replaced_by_less(command, model, picture, job, source, part):
    if part == "transparency":
        picture.putalpha(128)
    frames = [picture.rotate(90)] * (part != "transparency")
    picture.save("in/a.png", save_all=True, append_images=frames)
    before = Path("in/a.png").read_bytes()
    status, _, errors = command(f"{job} {model} {source} -o {source} --force")
    assert status == 2 and f"would: {part}." in errors
    assert Path("in/a.png").read_bytes() == before


def test_a_geotiff_is_not_replaced_by_a_plain_one(command, model):
    tifffile.imwrite("map.tif", PIXELS[0], extratags=[(34735, "H", 4, (1, 1, 0, 0))])
    assert "georeferencing" in command(f"{JOBS[0]} {model} map.tif -o map.tif --force")[2]


def test_a_tiff_of_two_sizes_names_the_key_that_chooses(command, model):
    with tifffile.TiffWriter("two.tif") as file:
        file.write(PIXELS), file.write(PIXELS[0, :4])
    assert "with --key" in command(f"{JOBS[0]} {model} two.tif -o out.npy")[2]
    assert command(f"{JOBS[0]} {model} two.tif --key 0 -o out.npy")[0] == 0
    assert np.load("out.npy").shape == PIXELS.shape


def test_results_may_lie_beside_a_picture_that_holds_more(command, model, picture):
    picture.putalpha(128)
    picture.save("in/a.webp")
    assert command(f"{JOBS[0]} {model} in -o in --force")[0] == 0
    assert sorted(os.listdir("in")) == ["a.png", "a.webp"]


@pytest.mark.parametrize("job", ["likelihood", "forecast"])
def test_scores_and_forecasts_do_not_replace_their_data(command, model, job):
    Path("data.csv").write_text("a\n1\n")
    assert "is not replaced" in command(f"{job} {model} data.csv -o data.csv --force")[2]


def test_a_sample_is_named_after_its_one_condition(command, picture):
    picture.save("in/cat.png")
    undiffuse.train(PIXELS, "model", condition=PIXELS, iterations=1, width=8, batch_size=4)
    assert command("sample model --condition in/cat.png --steps 2 -o out")[0] == 0
    assert os.listdir("out") == ["cat.png"]


def test_previews_and_earlier_results_are_not_taken_for_data(picture):
    for name in "in/a.png", "in/out/a.png", "in/model/previews/1.png", "in/model/.lock":
        os.makedirs(os.path.dirname(name), exist_ok=True)
        picture.save(name, "png")
    with writing_to([Path("in/out")]):
        files, skipped = walk(Path("in"))
    assert [*map(Path, files)] == [Path("in/a.png")] and len(skipped[RESULTS]) == 2


def test_files_pair_whatever_their_case_and_leading_zeros():
    data = Items(PIXELS[:3], "x", names=["x/a_1.png", "x/a_10.png", "x/b_2.png"])
    offered = ["y/A_001.tif", "y/B_002.tif", "y/A_010.tif"]
    assert partners(offered, Path("y"), data, "`condition`") == [0, 2, 1]
