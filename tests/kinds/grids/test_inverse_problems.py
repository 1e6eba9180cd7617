"""`restore` for each instrument, against the exact posterior of a Gaussian prior."""

import json
import warnings

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage
from skimage.transform import radon

import undiffuse
from undiffuse import InputError
from undiffuse.core import Prediction
from undiffuse.core.heads import Preconditioned
from undiffuse.kinds.grids.restoring import blocks, optics, sampler
from undiffuse.sampling import blur, downsampling

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
MEAN, STD, SIDE = 100.0, 20.0, 12
KERNEL = np.array([[0, 1, 0], [0, 4, 2], [0, 0, 1.0]]) / 8
MASK = np.isin(np.arange(SIDE), [1, 4, 5, 6, 7, 9]) * np.ones((SIDE, 1), bool)


@pytest.fixture
def white_prior(monkeypatch):
    """Make every network the exact denoiser of independent standard normal pixels."""

    def forward(self, x, level, condition=None):
        alpha, sigma = level.like(x)
        return Prediction.from_clean(alpha * x / (alpha**2 + sigma**2), x, level)

    monkeypatch.setattr(Preconditioned, "forward", forward)


def trained(folder, shape, **settings):
    items = np.random.default_rng(0).normal(MEAN, STD, shape).astype(np.float32)
    items = np.exp((items - MEAN) / STD) if settings.get("transform") else items
    quick = {"iterations": 1, "width": 8, "holdout": 0, "transform": "none"}
    with warnings.catch_warnings(action="ignore"):
        undiffuse.train(items, folder, channel_axis="none", **quick | settings)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {
        "crops": trained(tmp_path_factory.mktemp("crops"), (8, 64, 64), crop=8),
        "log": trained(tmp_path_factory.mktemp("log"), (400, SIDE, SIDE), transform="log"),
        "pairs": trained(tmp_path_factory.mktemp("pairs"), (4000, 2)),
        "whole": trained(tmp_path_factory.mktemp("whole"), (400, SIDE, SIDE)),
    }


@pytest.fixture
def crops(folders, white_prior):
    return folders["crops"]


@pytest.fixture
def whole(folders, white_prior):
    return folders["whole"]


def exact(measure, y, std, shape):
    """Return the posterior's mean and deviation under the white prior, by dense algebra."""
    count = np.prod(shape)
    a = np.stack([np.ravel(measure(each.reshape(shape))) for each in np.eye(count)], 1)
    if np.iscomplexobj(a):
        a, y = np.concatenate([a.real, a.imag]), np.concatenate([y.real, y.imag], None)
    covariance = np.linalg.inv(a.T @ a / std**2 + np.eye(count) / STD**2)
    mean = MEAN + covariance @ a.T @ (np.ravel(y) - MEAN * a.sum(1)) / std**2
    return mean.reshape(shape), np.sqrt(covariance.diagonal()).reshape(shape)


def spectrum(x):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(x), norm="ortho")) * MASK


def zero_filled(x):
    return np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(spectrum(x)), norm="ortho"))


def sinogram(x):
    return radon(x, np.arange(5) * 36.0, circle=False)


# The flags, the measurement as a user would simulate it, and the model.
INSTRUMENTS = {
    "blur": ("--blur 0.7", lambda x: ndimage.gaussian_filter(x, 0.7, mode="constant")[3:-3, 3:-3]),
    "psf": ("--psf psf.npy", lambda x: ndimage.convolve(x, KERNEL)[1:-1, 1:-1]),
    "downsample": ("--downsample 2", lambda x: x.reshape(6, 2, 6, 2).mean((1, 3))),
    "kspace": ("--kspace-mask mask.png", spectrum),
    "angles": ("--angles 5", sinogram),
    "angles first": ("--angles 5", lambda x: sinogram(x).T),
}


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("name", INSTRUMENTS)
def test_the_command_writes_the_exact_mean_and_uncertainty(name, command, crops, whole, rng):
    flags, measure = INSTRUMENTS[name]
    margin = {"blur": 3, "psf": 1}.get(name, 0)  # The scene goes on beyond the frame.
    shape, inner = (SIDE + 2 * margin,) * 2, (slice(margin, margin + SIDE),) * 2
    y = measure(rng.normal(MEAN, STD, shape))
    y = y + 5 * rng.normal(size=y.shape) * (MASK if name == "kspace" else 1)
    np.save("y.npy", y[None])
    np.save("psf.npy", 7 * np.pad(KERNEL, 3))
    Image.fromarray(MASK).save("mask.png")
    model = whole if "angles" in name else crops
    line = f"restore {model} y.npy -o x.npy {flags} --noise-std 5 --uncertainty u.npy"
    status, _, errors = command(line)
    assert status == 0, errors
    mean, deviation = (each[inner] for each in exact(measure, y, 5, shape))
    assert rms(np.load("x.npy")[0] - mean) < 0.15 * rms(mean - MEAN)
    assert rms(np.load("u.npy")) == pytest.approx((15 / 13) ** 0.5 * rms(deviation), rel=0.1)


@pytest.mark.parametrize("how", [{"blur": 1.0}, {"downsample": 2}])
def test_blocks_and_recomputed_tiles_give_the_draw_of_the_whole_frame(how, crops, rng, monkeypatch):
    model, y = undiffuse.load(crops), rng.normal(MEAN, 6, (1, 41, 30))
    at_once = model.restore(y, noise_std=4, **how)
    monkeypatch.setattr(blocks, "BLOCK", 20**2)
    monkeypatch.setattr(sampler, "MOST_KEPT", 0)
    assert len([*blocks.cut((41, 30), (8, 8), (4, 4), 1, True)]) > 3
    in_blocks = model.restore(y, noise_std=4, **how)
    assert np.abs(in_blocks - at_once).max() < 0.1 * STD < 0.2 * at_once.std()


def test_draws_are_independent_and_do_not_depend_on_the_batch(whole, rng):
    model, y = undiffuse.load(whole), rng.normal(MEAN, 10, (5, 6, 6))
    draws = model.restore(y, downsample=2, noise_std=1, draws=2)
    detail = draws - y.repeat(2, 1).repeat(2, 2)[:, None]
    assert abs(np.corrcoef(detail[:, 0].ravel(), detail[:, 1].ravel())[0, 1]) < 0.15
    alone = model.restore(y, downsampling(2), 1, batch_size=2)
    np.testing.assert_allclose(alone, draws[:, 0], atol=0.05)


def test_an_operator_of_ones_own_restores_frames_of_any_size(crops, rng):
    model, x = undiffuse.load(crops), torch.tensor(rng.normal(MEAN, STD, (1, 1, 20, 14))).float()
    weights = torch.rand(20, 14) + 0.5
    operators = downsampling(2), blur(0.5), lambda x: weights * x, lambda x: x.flatten(1)
    for operator, size in zip(operators, (None, None, None, (20, 14)), strict=True):
        restored = model.restore(operator(x), operator, 0.1, size=size)
        assert restored.shape == (1, 20, 14)
        assert rms((operator(torch.tensor(restored)[:, None]) - operator(x)).numpy()) < 0.5


@pytest.mark.parametrize(
    "operator", [lambda x: x + 1, lambda x: x**2.2 / 250, lambda x: 100 * (x / 100).log()]
)
def test_a_curve_is_inverted(operator, whole, rng):
    x = rng.normal(MEAN, STD, (2, SIDE, SIDE)).clip(50)
    restored = undiffuse.load(whole).restore(operator(torch.tensor(x)), operator, 0.5)
    assert rms(restored - x) < 1.5


def test_small_items_get_particles_which_weigh_the_modes_of_a_square(folders, white_prior):
    model = undiffuse.load(folders["pairs"])
    y, x = np.full((300, 1), 400.0), np.linspace(0, 200, 4001)
    restored = model.restore(y, lambda x: (x[:, :, 0] - 85) ** 2, 40, steps=30)
    weights = np.exp(-(((x - MEAN) / STD) ** 2 + (((x - 85) ** 2 - 400) / 40) ** 2) / 2)
    assert (restored[:, 0] > 85).mean() == pytest.approx(
        weights @ (x > 85) / weights.sum(), abs=0.06
    )


def test_a_saturated_pixel_lies_anywhere_above_the_ceiling(whole, rng):
    x = rng.normal(MEAN, STD, (4, SIDE, SIDE))
    restored = undiffuse.load(whole).restore(x.clip(max=110), lambda x: x.clamp(max=110), 0.5)
    assert (np.abs(restored - x)[x < 105] < 2).mean() > 0.98
    assert 115 < restored[x > 110].mean() < x[x > 110].mean() + 2  # Its tail is a little short.


def test_photon_noise_gives_the_poisson_posterior(crops, rng):
    counts, gain, dark = rng.poisson(5, (1, 24, 24)), 16, 20
    y, how = gain * counts + float(dark), {"noise_gain": gain, "noise_offset": dark}
    restored = undiffuse.load(crops).restore(y, lambda x: x, mean=True, draws=8, **how)
    x = np.linspace(dark + 1, 200, 500)[:, None]
    rate = (x - dark) / gain
    weights = np.exp(counts.ravel() * np.log(rate) - rate - ((x - MEAN) / STD) ** 2 / 2)
    mean = (weights * x).sum(0) / weights.sum(0)
    assert rms(restored.ravel() - mean) < 0.2 * mean.std()


@pytest.mark.parametrize("signed", [False, True])
def test_a_zero_filled_image_stands_for_its_k_space(signed, whole, rng):
    x = rng.normal(MEAN, STD, (SIDE, SIDE))
    image = zero_filled(x)
    y = np.abs(image)[None] if not signed else image.real[None]
    y = np.concatenate([y, y - 2 * MEAN * signed])  # The second makes the file signed.
    with warnings.catch_warnings(action="ignore"):
        restored = undiffuse.load(whole).restore(y, kspace_mask=MASK[0], noise_std=1, mean=True)
    mean, _ = exact(lambda x: zero_filled(x).real, image.real, 1, x.shape)
    assert rms(restored[0] - mean) < 0.25 * rms(y[0] - mean)


def test_complex_k_space_keeps_its_affine_and_equals_its_zero_filled_image(command, whole, rng):
    x, affine = rng.normal(MEAN, STD, (3, SIDE, SIDE)), np.diag([2, 2, 5, 1.0])
    np.save("mask.npy", MASK)
    for name, measure in {"k": spectrum, "z": zero_filled}.items():
        values = np.stack([*map(measure, x)]).T.astype(np.complex64)
        nibabel.save(nibabel.Nifti1Image(values, affine), f"{name}.nii")
        line = f"restore {whole} {name}.nii -o x{name}.nii --kspace-mask mask.npy --noise-std 1"
        assert command(f"{line} --steps 6")[0] == 0
    first, second = nibabel.load("xk.nii"), nibabel.load("xz.nii")
    assert first.shape == (SIDE, SIDE, 3) and (first.affine == affine).all()
    np.testing.assert_allclose(first.get_fdata(), second.get_fdata(), atol=0.1)
    assert rms(first.get_fdata().T - x) < 0.7 * STD


def test_an_own_operator_reads_keys_and_missing_values_in_inference_mode(whole, rng, tmp_path):
    model, y = undiffuse.load(whole), rng.normal(MEAN, STD, (1, SIDE, SIDE))
    np.savez(tmp_path / "y.npz", a=np.where(MASK, y, -999), b=y)
    with torch.inference_mode():
        marked = model.restore(tmp_path / "y.npz", blur(0.5), 1, key="a", missing=-999, steps=4)
    expected = model.restore(np.where(MASK, y, np.nan), blur(0.5), 1, steps=4)
    np.testing.assert_allclose(marked, expected, atol=1e-3)


def test_a_logarithmic_codec_is_part_of_the_operator(folders, white_prior, rng):
    x = np.exp(rng.normal(0, 1, (4, SIDE, SIDE)))
    y = x.reshape(4, 6, 2, 6, 2).mean((2, 4))
    restored = undiffuse.load(folders["log"]).restore(y, downsample=2, noise_std=0.05, mean=True)
    assert rms(restored - x) < 1.15 * rms(y.repeat(2, 1).repeat(2, 2) - x)
    assert rms(restored.reshape(4, 6, 2, 6, 2).mean((2, 4)) - y) < 0.15


def test_the_noise_is_estimated_and_a_gap_is_unmeasured(command, crops, rng):
    y = rng.normal(ndimage.gaussian_filter(rng.normal(MEAN, STD, (1, 48, 48)), (0, 2, 2)), 3)
    y[0, 20:30, 20:30] = np.nan
    np.save("y.npy", y)
    status, out, _ = command(f"restore {crops} y.npy -o x.npy --blur 2 --json --steps 6")
    assert status == 0 and json.loads(out)["noise_std"] == pytest.approx(3, rel=0.1)
    assert np.load("x.npy")[0, 24, 24] == pytest.approx(MEAN, abs=4)


def test_detail_that_colours_share_is_not_taken_for_noise(rng):
    sharp = rng.normal(MEAN, STD, (4, 1, 32, 32))
    assert optics._noise_in_sharp(rng.normal(sharp.repeat(3, 1), 2)) == pytest.approx(2, rel=0.1)
    grey = rng.normal(MEAN, 2, (4, 1, 32, 32)).repeat(3, 1)
    assert optics._noise_in_sharp(grey) == pytest.approx(2, rel=0.1)


def test_one_image_needs_no_axis_to_count_it(crops, rng):
    model, y = undiffuse.load(crops), rng.normal(MEAN, 6, (14, 10))
    for how in ({"blur": 1}, {"angles": 10, "noise_std": 1000}):
        alone, listed = (model.restore(each, steps=2, **how) for each in (y, y[None]))
        np.testing.assert_array_equal(alone, listed)


def test_a_tiff_keeps_its_type_and_its_spacing_follows_the_enlargement(command, crops, rng):
    y = rng.normal(MEAN, 10, (2, 10, 12)).astype(np.uint16)
    about = {"axes": "TYX", "unit": "um", "finterval": 3.0}
    tifffile.imwrite("y.tif", y, imagej=True, resolution=(2, 2), metadata=about)
    line = f"restore {crops} y.tif -o x.tif --downsample 2 --noise-std 1 --uncertainty u.tif"
    assert command(f"{line} --steps 4")[0] == 0
    for name, dtype in (("x.tif", np.uint16), ("u.tif", np.float32)):
        with tifffile.TiffFile(name) as file:
            assert (file.asarray().shape, file.asarray().dtype) == ((2, 20, 24), dtype)
            assert file.pages[0].get_resolution() == (4, 4)
            assert file.imagej_metadata["finterval"] == 3


def test_a_sinogram_lends_the_spacing_of_its_detectors(command, crops, rng):
    y = np.stack([radon(rng.normal(MEAN, STD, (8, 8)), np.arange(4) * 45.0, circle=False)] * 2)
    nibabel.save(nibabel.Nifti1Image(y.T.astype("f4"), np.diag([45, 0.5, 3, 1])), "y.nii")
    with warnings.catch_warnings(action="ignore"):
        status, _, errors = command(f"restore {crops} y.nii -o x.nii --angles 4 --steps 2")
    assert status == 0, errors
    image = nibabel.load("x.nii")
    assert (image.shape, image.header.get_zooms()) == ((12, 12, 2), (0.5, 0.5, 3))


def test_a_folder_of_images_of_several_sizes_keeps_its_names(command, crops, rng, tmp_path):
    (tmp_path / "small").mkdir()
    for name, shape in {"a": (9, 14), "b": (11, 8)}.items():
        Image.fromarray(rng.normal(MEAN, 9, shape).astype(np.uint8)).save(f"small/{name}.png")
    assert command(f"restore {crops} small -o large --downsample 2 --steps 4 --draws 2")[0] == 0
    sizes = {path.name: Image.open(path).size for path in (tmp_path / "large").iterdir()}
    assert sizes == {
        "a-0.png": (28, 18),
        "a-1.png": (28, 18),
        "b-0.png": (16, 22),
        "b-1.png": (16, 22),
    }


def test_a_measurement_that_cannot_be_explained_is_told(whole, rng):
    with pytest.warns(UserWarning, match="do not explain"):
        undiffuse.load(whole).restore(
            np.full((1, SIDE, SIDE), 500.0), lambda x: x.clamp(max=110), 1
        )


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        ("", ["exactly one of --blur, --psf"]),
        ("--blur 1 --angles 12", ["exactly one"]),
        ("--blur 9", ["too wide", "(12, 12)"]),
        ("--psf big.npy", ["(20, 20)", "(12, 12)"]),
        ("--psf corner.npy", ["fftshift"]),
        ("--psf zero.npy", ["positive sum"]),
        ("--kspace-mask big.npy", ["(20, 20)", "(12, 12)"]),
        ("--kspace-mask corner.npy", ["fftshift"]),
        ("--downsample 2", ["size (12, 12)", "(24, 24)"]),
        ("--angles 7", ["(detectors, 7)", "(12, 12)"]),
        ("--blur 1 --noise-offset 3", ["needs --noise-gain"]),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(flags, parts, command, whole, rng, tmp_path):
    corner = np.fft.ifftshift(np.pad(np.ones((3, 3)), ((5, 4), (5, 4))))
    arrays = {"big": np.ones((20, 20)), "corner": corner, "zero": np.zeros((3, 3))}
    for name, values in (arrays | {"y": rng.normal(MEAN, STD, (2, SIDE, SIDE))}).items():
        np.save(name, values)
    status, _, errors = command(f"restore {whole} y.npy -o x.npy {flags}")
    assert status == 2 and all(part in " ".join(errors.split()) for part in parts), errors
    assert not (tmp_path / "x.npy").exists()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"operator": downsampling(2)}, r"\(1, 12, 12\).*\(1, 6, 6\)"),
        ({"operator": lambda x: torch.tensor(x.numpy())}, "must be differentiable"),
        ({"operator": blur(1), "size": (3, 3, 3)}, "`size` must be"),
        ({"blur": 1}, "give `noise_std`"),
    ],
)
def test_mistakes_in_python_are_named(whole, how, message):
    y = np.where(np.arange(SIDE) % 2, np.nan, np.full((1, SIDE, SIDE), MEAN))
    with pytest.raises(InputError, match=message):
        undiffuse.load(whole).restore(y, **how)
