"""The choice of a model's default guidance, which is made by sampling at the end of a run."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from undiffuse.errors import InputError
from undiffuse.jobs import sample
from undiffuse.kinds import kind_of
from undiffuse.kinds.plan import Judge
from undiffuse.parts import ModelParts
from undiffuse.parts.generation.guidance import GUIDE
from undiffuse.parts.samplers import Solving
from undiffuse.runtime import processes
from undiffuse.settings import Sampling

# All are hand-set. The weights to try away from no condition, and away from the early weights.
FREE, AUTO = (2.0, 3.0), (1.4, 2.0)
UNMEASURED = 3.0  # For a model that draws its own condition, if no choice can be made.
SHARE = 0.025  # Of a run's work, that the trials take.
FEWEST, MOST = 32, 1000  # Samples in each trial.


def _guided(model: ModelParts, weight: float, guide: dict[str, Tensor] | None) -> ModelParts:
    assert isinstance(model.config.sampler, Solving)
    config = replace(model.config, sampler=replace(model.config.sampler, guidance=weight))
    attachments = model.attachments | ({GUIDE: guide} if guide else {})
    return ModelParts(config, model.denoiser, attachments)


def choose_guidance(
    model: ModelParts,
    early: dict[str, Tensor],
    judging: Callable[[], Judge | None],
    seen: int,
    settings: Sampling,
) -> tuple[ModelParts, dict[str, float]]:
    """Try several guidances, and return the model with the best and each one's distance.

    Args:
        early: The model's own weights from early in the run, for autoguidance.
        judging: Builds the judge, if there is one.
        seen: How many items the run has trained on. Each cost three calls.
        settings: Of the trials, which all start from the same noise.
    """
    draws_own = kind_of(model).generation(model, settings).teaching.draw_condition is not None
    trials: list[tuple[float, dict[str, Tensor] | None]] = [(1.0, None)]
    trials += [(weight, None) for weight in FREE if draws_own or model.config.classes]
    trials += [(weight, early) for weight in AUTO if early]
    calls = (2 * len(trials) - 1) * model.config.sampler.steps
    count = min(MOST, int(3 * SHARE * seen / calls))
    settings = replace(settings, n=max(1, count), seed=sample.unusual_seed(settings.seed))

    def distance(judge: Judge, trial: ModelParts) -> float:
        try:
            return judge(trial.codec.encode(sample.generation(trial, settings).array()))
        except InputError:  # They are not finite.
            return 1e30

    def measure() -> list[float]:
        judge = judging() if count >= FEWEST else None
        return [distance(judge, _guided(model, *trial)) for trial in trials] if judge else []

    if not (distances := processes.first(measure)):
        return _guided(model, UNMEASURED if draws_own else 1.0, None), {}
    names = (f"{weight:g}{' by early weights' if guide else ''}" for weight, guide in trials)
    best = trials[distances.index(min(distances))]
    return _guided(model, *best), dict(zip(names, distances, strict=True))
