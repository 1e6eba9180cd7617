from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

import undiffuse
from undiffuse import InputError
from undiffuse.files.photographs.full_size import read_whole
from undiffuse.kinds.upscaling import generation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def squares(rng, count, height, width):
    """Squares of two pixels a side: interpolation blurs their edges, and a model need not."""
    return (60 + 130 * rng.integers(0, 2, (count, height, width, 1), np.uint8)).repeat(3, 3)


def train_on_squares(output=None, **settings):
    pictures = squares(np.random.default_rng(0), 200, 4, 4).repeat(2, 1).repeat(2, 2)
    return undiffuse.train(pictures, output, upscale=2, crop=8, batch_size=16, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    train_on_squares(path := tmp_path_factory.mktemp("upscaling"), width=16, iterations=10)
    return path


@pytest.fixture(scope="module")
def converged():
    return train_on_squares(width=32, iterations=250)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4, 4), (3, 11), (23, 14)])
def test_a_picture_of_any_size_comes_out_nearer_the_truth_than_by_interpolation(
    converged, shape, rng, monkeypatch
):
    monkeypatch.setattr(generation, "BLOCK", 24)
    truth = squares(rng, 1, *shape)[0].repeat(2, 0).repeat(2, 1)
    small = Image.fromarray(truth).reduce(2)
    (result,) = converged.sample(condition=np.asarray(small))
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


@pytest.mark.slow
def test_a_folder_of_mixed_sizes_makes_its_own_pairs_also_for_a_report(album, monkeypatch):
    monkeypatch.setattr(
        "undiffuse.kinds.grids.report.gallery.dino", undiffuse.report.general.curves
    )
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


def swapping_profile():
    """An ICC profile under which the first channel is blue, and the third red."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")


def test_pictures_that_share_a_stem_keep_their_names(folder, command):
    Path("small").mkdir()
    for name, width in {"a.jpg": 4, "a.png": 5, "b.jpg": 6}.items():
        Image.new("RGB", (width, 4)).save(f"small/{name}")
    assert command(f"sample {folder} --condition small -o large")[0] == 0
    widths = {path.name: Image.open(path).width for path in Path("large").iterdir()}
    assert widths == {"a.jpg.png": 8, "a.png": 10, "b.png": 12}


def test_transparency_is_kept_and_hidden_colours_stay_hidden(folder, command):
    Path("small").mkdir()
    sprite = np.full((4, 8, 4), [190, 190, 190, 255], np.uint8)
    Image.fromarray(sprite).save("small/opaque.png")
    sprite[:, 4:] = 0, 255, 0, 0
    for ending in "png", "tif":
        Image.fromarray(sprite).save(f"small/sprite-{ending}.{ending}")
    assert command(f"sample {folder} --condition small -o large")[0] == 0
    assert Image.open("large/opaque.png").mode == "RGB"
    model = undiffuse.load(folder)
    results = [np.asarray(Image.open(f"large/sprite-{end}.png")) for end in ("png", "tif")]
    results += [model.sample(condition=each)[0] for each in (sprite, Image.fromarray(sprite))]
    for result in results:
        assert (result[:, :5, 3] == 255).all() and (result[:, 11:, 3] == 0).all()
        assert np.ptp(result[..., :3].mean((0, 1))) < 10
    assert model.sample(condition="small")[:, 0, -1, 3].tolist() == [255, 0, 0]
    for output in "all.png", "all.tif", "all.npy":
        assert command(f"sample {folder} --condition small -o {output}")[0] == 0
    assert Image.open("all.png").mode == "RGBA" and np.load("all.npy").shape == (3, 8, 16, 4)


def test_a_png_keeps_the_colour_profile_and_an_array_is_converted(folder, command):
    Path("small").mkdir()
    profile, picture = swapping_profile(), Image.new("RGB", (4, 4), (190, 125, 60))
    picture.save("small/plain.png")
    picture.save("small/tagged.jpg", icc_profile=profile)
    assert command(f"sample {folder} --condition small -o large")[0] == 0
    assert command(f"sample {folder} --condition small/tagged.jpg -o one.png")[0] == 0
    assert "icc_profile" not in Image.open("large/plain.png").info
    for name in "large/tagged.png", "one.png":
        assert Image.open(name).info["icc_profile"] == profile
    plain, tagged = undiffuse.load(folder).sample(condition="small")
    np.testing.assert_array_equal(plain, Image.open("large/plain.png"))
    np.testing.assert_allclose(
        tagged, np.asarray(Image.open("large/tagged.png"))[..., ::-1], atol=1
    )
    (seen,) = read_whole("small/tagged.jpg", False, "`from_`").arrays
    np.testing.assert_allclose(seen[0, 0], [60, 125, 190], atol=3)
