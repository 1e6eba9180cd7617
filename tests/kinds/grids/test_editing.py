import numpy as np
import pytest
from PIL import Image

import undiffuse
from undiffuse import InputError


def test_an_edit_forgets_its_item_as_the_strength_grows(blobs):
    """At 1 it is any sample, of which three quarters lie on the right."""
    model, left = undiffuse.load(blobs), np.array([100.0, -3.0])
    kept, slight, whole = (model.sample(400, from_=left, strength=s) for s in (0, 0.2, 1))
    np.testing.assert_allclose(kept, np.tile(left, (400, 1)), rtol=1e-5)
    assert (slight[:, 0] < 150).all() and 0.1 < slight[:, 0].std() < 10
    assert 0.65 < (whole[:, 0] > 150).mean() < 0.85


def test_each_item_gets_its_edit(blobs):
    edits = undiffuse.load(blobs).sample(from_=[[100.0, -3], [200, -3], [100, -3]], strength=0.2)
    assert (edits[:, 0] > 150).tolist() == [False, True, False]


def test_a_photograph_of_any_size_is_framed_as_in_training(album, command):
    undiffuse.train(album, "model", size=16, iterations=2, width=8, perceptual=False)
    picture = np.zeros((40, 80, 3), np.uint8)
    picture[:, 18:62] = 200, 40, 50
    Image.fromarray(picture).save("wide.png")
    assert command("sample model --from wide.png --strength 0 -o out.npy")[0] == 0
    assert np.load("out.npy").shape == (1, 16, 16, 3)
    assert np.abs(np.load("out.npy") - np.array([200, 40, 50])).max() <= 1
    assert command("sample model --from wide.png -n 2 -o two.npy")[0] == 0
    assert len(np.unique(np.load("two.npy"), axis=0)) == 2


def test_a_model_of_crops_edits_a_whole_frame(rng):
    frames = rng.normal(size=(4, 24, 20)).astype(np.float32)
    model = undiffuse.train(frames, crop=8, iterations=2, width=8)
    edit = model.sample(from_=frames[0], strength=0.1, steps=10)
    assert edit.shape == (1, 24, 20) and 0 < np.abs(edit - frames[0]).mean() < 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"from_": [1.0, 2.0, 3.0]}, r"takes items of shape \(2,\)"),
        ({"from_": [1.0, np.nan]}, "NaN"),
        ({"from_": [1.0, 2.0], "solver": "adaptive"}, "another `solver`"),
        ({"from_": [1.0, 2.0], "strength": 2}, "from 0 to 1"),
    ],
)
def test_bad_edits_are_named(blobs, settings, message):
    with pytest.raises(InputError, match=message):
        undiffuse.load(blobs).sample(**settings)
