import numpy as np
import pytest
import torch

import undiffuse
from undiffuse.core import Condition, Level
from undiffuse.distillation.components import Components
from undiffuse.jobs import sample, selection
from undiffuse.jobs.train import training
from undiffuse.parts.generation.mixture import Mixture
from undiffuse.settings import Sampling, Training


@pytest.fixture(scope="module")
def run():
    pictures = np.random.default_rng(0).integers(0, 256, (20, 24, 24), np.uint8)
    settings = Training(iterations=12, width=16, batch_size=4, labels=np.arange(20) % 2)
    run = training(pictures, None, settings)
    return run, run.complete()


@pytest.mark.parametrize("best", range(5))
def test_the_trial_that_the_judge_prefers_becomes_the_default(run, best, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "FEWEST", 2)
    monkeypatch.setattr(selection, "MOST", 2)
    (run, model), seen = run, []

    def judge(samples):
        seen.append(samples)
        return abs(len(seen) - 1 - best)

    chosen, trials = selection.choose_sampling(
        model, run.state.early, None, lambda: judge, 10**6, Sampling(steps=3)
    )
    undiffuse.Model.of(chosen).save(tmp_path)
    assert (tmp_path / "guide.safetensors").exists() == ("early" in list(trials)[best])
    samples = undiffuse.load(tmp_path).sample(2, steps=3, seed=sample.unusual_seed(0))
    same = [model.codec.encode(samples).equal(trial) for trial in seen]
    assert same == [trial == best for trial in range(5)]


@pytest.mark.parametrize(("seen", "kept"), [(10, True), (10**4, True), (10**6, False)])
def test_only_a_long_run_may_drop_its_mixture(run, seen, kept, monkeypatch):
    counts = {"FEWEST_FROM_MIXTURE": 2, "MOST": 2, "ENOUGH_FOR_STARTS": 2, "SHARE": 0.003}
    for name, count in counts.items():
        monkeypatch.setattr(selection, name, count)
    (_, model), distances = run, iter(range(9, 0, -1))  # The judge prefers the last trial.
    mixture = Mixture(Components((1, 24, 24), 2, 4, 2), 1.0)
    chosen, _ = selection.choose_sampling(
        model, {}, mixture, lambda: lambda _: next(distances), 2 * seen, Sampling(steps=2)
    )
    assert ("mixture" in chosen.attachments) == kept


def test_the_early_guide_is_the_early_network_without_the_label(run):
    run, model = run
    guided = selection.Choice(3.0, run.state.early).applied(model)
    x, level, label = torch.randn(2, 1, 24, 24), Level.of(1.0, 2.0), torch.tensor([0, 1])
    x, label = x.to(model.device), label.to(model.device)
    weak = undiffuse.storage.assembly.build_denoiser(model.config).to(model.device)
    weak.load_state_dict(run.state.early)
    expected = 3 * model.denoiser(x, level, label).clean - 2 * weak(x, level).clean
    result = sample.generation(guided, Sampling()).guided(x, level, Condition.of(label=label))
    torch.testing.assert_close(result.clean, expected)
    assert not sample.generation(guided, Sampling(noise=x[:, 0].numpy())).guidance


def test_a_short_run_of_arrays_stays_unguided_and_takes_its_best_average(run):
    run, model = run
    assert model.config.sampler.guidance == 1 and not model.attachments
    for weights in (run.state.longer.module, run.task.denoiser):
        other = undiffuse.parts.ModelParts(model.config, weights)
        assert (
            model.config.training["validation_loss"] <= run.task.monitor(other)["validation_loss"]
        )
