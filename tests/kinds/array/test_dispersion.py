from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import undiffuse
from undiffuse.core import Draws
from undiffuse.ensembles import covered, spread_and_error
from undiffuse.kinds.array.codec import ArrayCodec
from undiffuse.kinds.array.dispersion import Dispersion
from undiffuse.kinds.array.gaps.calibration.complete import dispersion_of_posterior
from undiffuse.kinds.array.gaps.calibration.trial import Ensemble, fit_variogram
from undiffuse.kinds.array.gaps.first_guess import LowRankGuess
from undiffuse.kinds.array.gaps.holes import Holes
from undiffuse.kinds.array.transform import Limit, Transform
from undiffuse.model import Model
from undiffuse.parts import ModelParts

SIDE, TRAINED = 16, 30


def smooth(seed, count, width):
    noise = np.random.default_rng(seed).normal(size=(count, SIDE, SIDE))
    fields = gaussian_filter(noise, (0, width, width), mode="wrap")
    return (fields / fields.std()).astype(np.float32)


def with_dispersion(model, dispersion):
    codec = replace(model.codec, dispersion=dispersion)
    return Model.of(ModelParts(replace(model.config, codec=codec), model.denoiser))


@pytest.fixture(scope="module")
def cloudy(tmp_path_factory):
    """A saved model of a few fields, more of those fields, and the same under clouds."""
    truth, folder = smooth(0, 80, 1.5), tmp_path_factory.mktemp("cloudy")
    seen = np.where(smooth(1, 80, 2) > 0.5, np.nan, truth)
    undiffuse.train(seen[:TRAINED], folder, iterations=250, width=16, batch_size=16)
    return undiffuse.load(folder), truth, seen


def drawn(model, truth, seen):
    members = model.fill(seen, draws=9, steps=8).swapaxes(0, 1)
    return members, np.where(np.isnan(seen), truth, np.nan)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [slice(TRAINED), slice(TRAINED, 60)])
def test_draws_are_as_wide_as_their_errors_in_old_fields_and_in_new_ones(cloudy, rows):
    model, truth, seen = cloudy
    members, hidden = drawn(model, truth[rows], seen[rows])
    spread, error = spread_and_error(members, hidden)
    assert spread == pytest.approx(error, rel=0.2)
    assert np.nanmean(covered(members, hidden, 0.8)) == pytest.approx(0.8, abs=0.08)
    mean = model.fill(seen[rows])
    missed, varied = np.diff(hidden - mean), np.diff(members - mean)
    assert varied[:, ~np.isnan(missed)].std() < 1.6 * np.nanstd(missed)
    spread, error = spread_and_error(*drawn(with_dispersion(model, None), truth[rows], seen[rows]))
    assert spread < 0.75 * error


@pytest.mark.slow
def test_the_report_hides_known_values_and_finds_narrow_draws(cloudy):
    model, _, seen = cloudy
    narrow = with_dispersion(model, replace(model.codec.dispersion.scaled(0), kept=0.3))

    def report(model, data):
        return undiffuse.evaluate(model, data, steps=8, draws=9)

    right, wrong = report(model, seen[TRAINED:]), report(narrow, seen[TRAINED:])
    assert right["filling"]["coverage"] == pytest.approx(0.8, abs=0.08)
    assert right["filling"]["verdict"] in ("calibrated", "undecided")
    assert wrong["filling"]["verdict"] == "overconfident" and "too narrow" in wrong["advice"][0]
    assert report(model, seen[:TRAINED])["filling"]["verdict"] == "untested"


@pytest.mark.slow
@pytest.mark.parametrize(("holdout", "verdict"), [(0, "untested"), (0.4, "underconfident")])
def test_items_that_the_weights_learned_cannot_show_draws_to_be_too_wide(holdout, verdict):
    seen = np.where(smooth(1, 40, 2) > 0.5, np.nan, smooth(0, 40, 1.5))
    model = undiffuse.train(seen, holdout=holdout, iterations=2, width=8, batch_size=4)
    wide = with_dispersion(model, Dispersion(1.0, [30.0], [1.0], 0.0))
    found = undiffuse.evaluate(wide, seen, steps=2, draws=4)["filling"]
    assert found["coverage"] > found["level"] + found["coverage_margin"]
    assert found["verdict"] == verdict


def test_the_drift_of_the_samples_mean_counts_as_error():
    """Half of a drift of deviation 2 doubles the variance of unit errors."""
    normal = torch.from_numpy(np.random.default_rng(0).normal(size=(6, 4000, 2)))
    truth, drift, samples = normal[0], normal[1] * torch.tensor([0, 2]), normal[2:]
    everywhere = torch.ones(truth.shape, dtype=torch.bool)
    own = Ensemble(Holes(truth, ~everywhere, everywhere), 0 * truth, drift + 2 * samples)
    assert own.drift_cost(0.5).tolist() == pytest.approx([1, 2**0.5], abs=0.04)


@pytest.mark.slow
def test_a_run_too_short_for_a_trial_keeps_the_earlier_models_calibration(cloudy):
    model, _, seen = cloudy
    tuned = undiffuse.train(seen[TRAINED:], init=model, iterations=2, batch_size=4)
    assert model.codec.dispersion and tuned.codec.dispersion == model.codec.dispersion


@pytest.mark.slow
def test_a_draw_keeps_the_stated_share_of_the_networks_offset_from_its_mean(cloudy):
    model, _, seen = cloudy
    halved = with_dispersion(model, replace(model.codec.dispersion.scaled(0), kept=0.5))
    own, kept = (
        m.fill(seen[:2], draws=1, steps=4)[:, 0] for m in (with_dispersion(model, None), halved)
    )
    assert kept == pytest.approx((own + model.fill(seen[:2])) / 2, abs=1e-4)


def test_the_noise_grows_as_the_root_of_a_fields_distance_from_the_patterns():
    fields = torch.tensor([0.01, 3.0, 6.75, 100.0])[:, None, None].expand(4, 1, 5)
    amplitude = Dispersion(1.0, [1.0], [1.0], 0.0, 3.0).amplitude(
        LowRankGuess((1, 5)), fields, fields > 0
    )
    assert amplitude.flatten().tolist() == pytest.approx([0.7, 1, 1.5, 2])


def test_the_noise_is_nothing_at_known_cells_and_its_scales_are_found_again():
    fields = torch.from_numpy(smooth(2, 400, 2))[:, None].expand(-1, 2, -1, -1)
    holes = Holes(fields, fields < 0.3, fields >= 0.3)
    true = Dispersion(1.0, [0.2, 0.0, 1.0], [1.0, 3.0], 0.5)
    errors = true.noise(holes.known, Draws([0], range(400), 400))
    assert errors[holes.known].abs().max() < 1e-5
    found = fit_variogram(replace(true, added=[1.0] * 3), errors, 0 * errors[None], holes)
    assert found.shared == pytest.approx(0.5, abs=0.05)
    weights = np.outer(found.channels, found.added)
    assert weights[:, ::2] == pytest.approx(np.outer([1, 3], [0.2, 1]), rel=0.25)


@pytest.mark.slow
def test_a_model_of_complete_fields_is_widened_to_the_errors_of_unseen_ones():
    model = undiffuse.train(smooth(3, 200, 3), iterations=60, width=8, batch_size=8)
    rough = 2 * smooth(4, 40, 1.2)
    cases = model.codec.encode(rough[:20]), undiffuse.core.Condition()
    widened = with_dispersion(model, dispersion_of_posterior(model, cases, 0))
    seen = np.where(smooth(5, 12, 2) > 0.5, np.nan, rough[20:32])
    hidden = np.where(np.isnan(seen), rough[20:32], np.nan)
    before, after = (
        np.divide(*spread_and_error(each.fill(seen, draws=4).swapaxes(0, 1), hidden))
        for each in (model, widened)
    )
    assert before < 0.6 and after == pytest.approx(1, abs=0.25)


def test_calibration_neither_wets_a_dry_cell_nor_dries_a_wet_one():
    plain = ArrayCodec.between(np.zeros(1), np.ones(1), np.zeros((2, 1, 3)), 1, False, "data")
    dry = [Transform(floor=Limit(0.0, 0.5, 0.05))]
    codec = replace(plain, offset=[0.0], scale=[1.0], transforms=dry)
    sample, target = torch.tensor([[[0.01, 0.5, 0.5]]]), torch.tensor([[[0.4, -0.1, 0.7]]])
    assert codec.move_within_limits(sample, target).flatten().tolist() == pytest.approx(
        [0.01, 0.5, 0.7]
    )
