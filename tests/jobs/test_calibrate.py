import copy
import json

import numpy as np
import pytest
import torch

import undiffuse
from undiffuse import InputError
from undiffuse.sampling.calibration.choice import Trial
from undiffuse.sampling.calibration.reference import Reference


def distance(model, noise, exact_for=None, **how):
    """From a fine solve of the same noise, in deviations of the data."""
    exact = (exact_for or model).sample(noise=noise, **how | {"steps": 200, "solver": "unipc"})
    return np.sqrt(np.mean(((model.sample(noise=noise, **how) - exact) / exact.std(0)) ** 2))


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    for name, count in {"TRIALS": 5, "UPDATES": 60, "REFERENCE_CALLS": 24}.items():
        monkeypatch.setattr(f"undiffuse.jobs.calibrate.{name}", count)


@pytest.fixture(scope="module")
def waves():
    """A model of 1-D signals: sines of two frequencies and any phase."""
    rng = np.random.default_rng(0)
    angle = np.linspace(0, 6, 12) * rng.choice([1, 2], (2000, 1)) + rng.uniform(0, 7, (2000, 1))
    signals = np.sin(angle) + 0.1 * rng.normal(size=angle.shape)
    return undiffuse.train(signals, channel_axis="none", iterations=150, width=16)


@pytest.mark.slow
def test_a_calibrated_solver_wins_on_fresh_noise_and_is_found(waves, rng, tmp_path):
    undiffuse.calibrate(waves, 3, batch_size=512).save(tmp_path / "m")
    fast, noise, calls = undiffuse.load(tmp_path / "m"), rng.normal(size=(400, 12)), []
    (entry,) = fast.config.calibrations
    ours, standard = distance(fast, noise, steps=3), distance(waves, noise, steps=3)
    assert ours < 0.7 * standard
    assert ours == pytest.approx(entry["error"], rel=0.3)
    fast.denoiser.register_forward_hook(lambda *_: calls.append(1))
    np.testing.assert_allclose(fast.sample(5, steps=3, batch_size=2), fast.sample(5, steps=3), 1e-3)
    assert len(calls) == 3 * 3 + 3
    np.testing.assert_array_equal(fast.sample(4, steps=4), waves.sample(4, steps=4))
    entry["used"] = False
    np.testing.assert_array_equal(fast.sample(4, steps=3), waves.sample(4, steps=3))


@pytest.mark.slow
def test_guidance_is_calibrated_apart_and_references_are_reused(command, blobs, rng):
    status, output, _ = command(f"calibrate {blobs} --steps 2 --guidance 2 -o two --json")
    assert status == 0 and json.loads(output)["used"]
    two, plain = undiffuse.load("two"), undiffuse.load(blobs)
    noise, how = rng.normal(size=(300, 2)), {"steps": 2, "guidance": 2, "label": "left"}
    assert distance(two, noise, **how) < distance(plain, noise, **how)
    with pytest.raises(InputError, match="calibrated"):
        two.sample(1, steps=2, solver="calibrated")
    levels = set()
    two.denoiser.register_forward_hook(lambda _, given, __: levels.add(given[1].ratio.item()))
    both = undiffuse.calibrate(two, 1, guidance=2)
    (name,) = (name for name in both.attachments if name.startswith("reference"))
    assert not levels & set(both.attachments[name]["ratios"][1:-1].tolist())
    assert [entry["steps"] for entry in both.config.calibrations] == [2, 1]


@pytest.mark.slow
def test_chosen_shortcuts_are_saved_taken_and_reported(command, blobs, monkeypatch):
    def first_shortcut(trial, other, power=None):
        return bool(trial.shortcuts.unguided_below) and not str(other.shortcuts)

    monkeypatch.setattr(Trial, "beats", first_shortcut)
    monkeypatch.setattr("undiffuse.jobs.calibrate.UPDATES", 1)
    _, output, errors = command(f"calibrate {blobs} --steps 3 --guidance 2 -o short")
    assert "times as fast, by a guidance interval" in output + errors
    short = undiffuse.load("short")
    whole = undiffuse.calibrate(blobs, 3, guidance=2, shortcuts=False)
    for model, expected in (short, [10, 10, 5]), (whole, [10, 10, 10]):
        sizes = []
        model.denoiser.register_forward_hook(
            lambda _, given, __, to=sizes: to.append(len(given[0]))
        )
        model.sample(5, steps=3, guidance=2, solver="calibrated")
        assert sizes == expected


@pytest.mark.slow
def test_the_cache_spares_a_second_count_of_calls_the_fine_solutions(waves, monkeypatch):
    monkeypatch.setattr("undiffuse.jobs.calibrate.UPDATES", 1)
    monkeypatch.setattr("undiffuse.jobs.calibrate.REFERENCE_CALLS", 4)
    first, solved, solve = undiffuse.calibrate(waves, 1, seed=7), [], Reference.solve
    monkeypatch.setattr(Reference, "solve", lambda *given: solved.append(1) or solve(*given))
    second = undiffuse.calibrate(waves, 2, seed=7)
    (name,) = (name for name in first.attachments if name.startswith("reference"))
    assert not solved
    assert torch.equal(first.attachments[name]["states"], second.attachments[name]["states"])
    other = copy.deepcopy(waves)
    other.denoiser.network.leave.bias.data += 0.1
    undiffuse.calibrate(other, 1, seed=7, minutes=0.01)
    assert solved
