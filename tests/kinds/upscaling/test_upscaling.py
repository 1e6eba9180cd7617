from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import undiffuse
from undiffuse import InputError
from undiffuse.kinds.upscaling import generation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def squares(rng, count, height, width):
    """Squares of two pixels a side: interpolation blurs their edges, and a model need not."""
    return (60 + 130 * rng.integers(0, 2, (count, height, width, 1), np.uint8)).repeat(3, 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("upscaling")
    pictures = squares(np.random.default_rng(0), 200, 4, 4).repeat(2, 1).repeat(2, 2)
    undiffuse.train(pictures, path, upscale=2, crop=8, width=32, iterations=250, batch_size=16)
    return path


@pytest.mark.parametrize("shape", [(4, 4), (3, 11), (23, 14)])
def test_a_picture_of_any_size_comes_out_nearer_the_truth_than_by_interpolation(
    folder, shape, rng, monkeypatch
):
    monkeypatch.setattr(generation, "BLOCK", 24)
    truth = squares(rng, 1, *shape)[0].repeat(2, 0).repeat(2, 1)
    small = Image.fromarray(truth).reduce(2)
    (result,) = undiffuse.load(folder).sample(condition=np.asarray(small))
    bicubic = small.resize(truth.shape[1::-1], Image.Resampling.BICUBIC)
    assert (result - truth.astype(float)).std() < 0.6 * (bicubic - truth.astype(float)).std()


def test_files_keep_their_names_and_proportions(folder, command, rng):
    Path("small").mkdir()
    Image.fromarray(squares(rng, 1, 5, 7)[0]).save("small/wide.png")
    Image.new("L", (1, 6), 100).save("small/grey.jpg")
    assert command(f"sample {folder} --condition small/wide.png -o one.png")[0] == 0
    assert command(f"sample {folder} --condition small -o large")[0] == 0
    sizes = {
        path.name: Image.open(path).size for path in [Path("one.png"), *Path("large").iterdir()]
    }
    assert sizes == {"one.png": (14, 10), "wide.png": (14, 10), "grey.png": (2, 12)}
    assert "must be a folder" in command(f"sample {folder} --condition small -o both.png")[2]
    assert "give one, or a folder" in command(f"sample {folder} -o none.png")[2]


def test_a_folder_of_mixed_sizes_makes_its_own_pairs_also_for_a_report(album, monkeypatch):
    monkeypatch.setattr("undiffuse.kinds.grids.gallery.dino", undiffuse.report.general.curves)
    model = undiffuse.train(album, upscale=4, crop=16, width=16, iterations=2, batch_size=4)
    report = undiffuse.evaluate(model, album, n=8, steps=2)
    distances = report["condition"]
    assert report["is_training_data"]
    assert distances["from_its_item"] < 0.5 * distances["from_another_item"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop": 10}, "multiple of `upscale=4`"),
        ({"size": 32}, "whose side is `crop`"),
        ({"condition": np.zeros(24)}, "made from the pictures"),
        ({"objective": "meanflow"}, "few-step"),
        ({"autoencoder": "any"}, "`autoencoder` is for"),
    ],
)
def test_what_does_not_go_with_upscaling_is_refused(album, settings, message):
    with pytest.raises(InputError, match=message):
        undiffuse.train(album, upscale=4, iterations=1, **settings)
