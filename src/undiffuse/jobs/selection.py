"""The choice of a model's default start and guidance, made by sampling at the end of a run."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.jobs import sample
from undiffuse.kinds import kind_of
from undiffuse.kinds.plan import Judge
from undiffuse.parts import Attachments, ModelParts
from undiffuse.parts.generation.guidance import GUIDE
from undiffuse.parts.generation.mixture import MIXTURE, STEPS, Mixture
from undiffuse.parts.samplers import Solving
from undiffuse.runtime import processes
from undiffuse.settings import Sampling

# All are hand-set. The weights to try away from no condition, and away from the early weights.
FREE, AUTO = (2.0, 3.0), (1.4, 2.0)
AUTO_FROM_MIXTURE = (1.4, 1.7)  # Its samples are nearer to the data, and need less.
# A model that draws its own condition always gains by strong guidance. If no choice can be made, it
# takes the last.
FREE_IF_DRAWN, AUTO_IF_DRAWN = (3.0,), (2.0, 3.0, 2.5)
PERCEPTUAL = 3.0  # Away from no condition, for a model with a perceptual loss.
SHARE = 0.025  # Of a run's work, that the trials take.
FEWEST, MOST = 32, 1000  # Samples in each trial.
# From a mixture, guidance gained in every short run. With fewer samples it is taken untried.
FEWEST_FROM_MIXTURE = 200
ENOUGH_FOR_STARTS = 500  # With fewer samples, the two starts cannot be told apart.


class Choice(NamedTuple):
    """A weight of guidance, the early weights if it uses them, and the mixture to start from."""

    weight: float
    guide: dict[str, Tensor] | None = None
    mixture: Mixture | None = None

    def __str__(self) -> str:
        guide = " by early weights" if self.guide else ""
        return f"{self.weight:g}{guide}{' from the mixture' if self.mixture else ''}"

    def applied(self, model: ModelParts) -> ModelParts:
        """Return the model with this choice as its default."""
        assert isinstance(model.config.sampler, Solving)
        sampler = replace(model.config.sampler, guidance=self.weight)
        added: Attachments = {GUIDE: self.guide} if self.guide else {}
        if self.mixture:
            sampler = replace(sampler, steps=STEPS)
            added[MIXTURE] = self.mixture.tensors()
        config = replace(model.config, sampler=sampler)
        return ModelParts(config, model.denoiser, model.attachments | added)


def choose_sampling(
    model: ModelParts,
    early: dict[str, Tensor],
    mixture: Mixture | None,
    judging: Callable[[], Judge | None],
    seen: int,
    settings: Sampling,
) -> tuple[ModelParts, dict[str, float]]:
    """Try several ways to sample, and return the model with the best and each one's distance.

    Args:
        early: The model's own weights from early in the run, for autoguidance.
        mixture: A mixture to start from. It is taken, unless a long run does better without it.
        judging: Builds the judge, if there is one.
        seen: How many items the run has trained on. Each cost three calls.
        settings: Of the trials, which all start from the same noise.
    """
    teaching = kind_of(model).generation(model, settings).teaching
    draws_own = teaching.draw_condition is not None
    if teaching.load_features:  # It was trained in the features that would judge it.
        return Choice(PERCEPTUAL).applied(model), {}
    free: tuple[float, ...] = (1.0, *FREE) if model.config.classes else (1.0,)
    auto: tuple[float, ...] = AUTO_FROM_MIXTURE if mixture else AUTO
    if draws_own:
        free, auto = FREE_IF_DRAWN, AUTO_IF_DRAWN
    trials = [Choice(weight, None, mixture) for weight in free]
    trials += [Choice(weight, early, mixture) for weight in auto if early]

    def affordable(choices: list[Choice]) -> int:
        calls = (c.applied(model).config.sampler.steps * (1 + (c.weight != 1)) for c in choices)
        return min(MOST, int(3 * SHARE * seen / sum(calls)))

    with_gaussian = trials + [trial._replace(mixture=None) for trial in trials if mixture]
    trials = with_gaussian if affordable(with_gaussian) >= ENOUGH_FOR_STARTS else trials
    count = affordable(trials)
    settings = replace(settings, n=max(1, count), seed=sample.unusual_seed(settings.seed))

    def distance(judge: Judge, trial: ModelParts) -> float:
        try:
            generation = sample.generation(trial, settings)
            return judge(generation.rounded(generation.all_encoded()))
        except InputError:  # They are not finite.
            return 1e30

    def measure() -> list[float]:
        judge = judging() if count >= (FEWEST_FROM_MIXTURE if mixture else FEWEST) else None
        return [distance(judge, trial.applied(model)) for trial in trials] if judge else []

    if not (distances := processes.first(measure)):
        return trials[-1 if draws_own or (mixture and early) else 0].applied(model), {}
    best = trials[distances.index(min(distances))]
    return best.applied(model), dict(zip(map(str, trials), distances, strict=True))
