import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from sklearn.datasets import load_digits
from sklearn.svm import SVC


@pytest.mark.slow
@pytest.mark.usefixtures("full_validation")
def test_digits_from_the_command_line_are_recognised(command):
    status, output, _ = command(
        "train digits -o model --iterations 300 --width 24 --learning-rate 0.006 --json"
    )
    assert (status, json.loads(output)["training"]["iterations"]) == (0, 300)
    assert command("sample model -n 100 --label 4 -o fours.npy")[0] == 0
    digits, fours = load_digits(), np.load("fours.npy")
    assert (SVC().fit(digits.data, digits.target).predict(fours.reshape(100, 64)) == 4).mean() > 0.9
    assert "shape: 8, 8" in command("info model")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train missing.npy -o m", "no file missing.npy"),
        ("train moons -o m --objective gan", "choose from edm, ddpm, score, flow"),
        ("train moons -o m --head x", "Unknown head 'x'"),
        ("train moons -o m --minutes 0", "--minutes"),
        ("train moons -o m --holdout 1", "--holdout"),
        ("train moons -o m --channel-axis 2", "--channel-axis"),
        ("train moons -o m --crop 4", "--crop"),
        ("train moons -o m --device abacus", "--device abacus"),
        ("train moons -o {}", "--force"),
        ("sample nowhere -o x.png", "no model folder nowhere"),
        ("sample {} -o x.png --solver magic", "choose from ddim"),
        ("sample {} -o x.png --label up", "choose from left, right"),
        ("sample {} -o x.png --solver ddim --variance beta", "--variance"),
        ("sample {} -o x.png -n 0", "-n"),
        ("sample {} -o x.png --steps 0", "--steps"),
        ("sample {} -o x.docx", ".npy"),
        ("sample {} -o x.tif", "vectors"),
        ("info .", "not a model"),
    ],
)
def test_a_mistake_exits_2_with_one_line_and_writes_nothing(command, blobs, line, message):
    status, output, errors = command(line.format(blobs))
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors
    assert not list(Path().iterdir())


def test_an_output_is_overwritten_only_with_force(command, blobs):
    Path("x.npy").write_text("mine")
    assert (command(f"sample {blobs} -o x.npy")[0], Path("x.npy").read_text()) == (2, "mine")
    assert command(f"sample {blobs} -n 3 -o x.npy --force")[0] == 0
    assert np.load("x.npy").shape == (3, 2)


def test_a_gif_goes_from_noise_to_the_samples(command, blobs):
    for ending in ("gif", "png"):
        assert command(f"sample {blobs} -n 200 --steps 12 -o x.{ending}")[0] == 0
    film, still = Image.open("x.gif"), np.array(Image.open("x.png").convert("L"), float)
    gaps = [np.abs(np.array(f.convert("L")) - still).mean() for f in ImageSequence.Iterator(film)]
    assert len(gaps) == 13 and gaps[-1] < gaps[0] / 5


@pytest.mark.slow
def test_many_samples_stream_in_constant_memory(command, blobs):
    def peak(count):
        tracemalloc.start()
        assert command(f"sample {blobs} -n {count} --steps 1 -o {count}.npy")[0] == 0
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(20_000) + 1e6 > peak(400_000)  # The file has 6.4 MB.
    np.testing.assert_allclose(np.load("400000.npy")[:20_000], np.load("20000.npy"), rtol=1e-5)
