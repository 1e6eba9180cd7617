"""The settings of the jobs that sample from a model, or that judge it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from undiffuse.errors import InputError
from undiffuse.settings.declaring import Limits, count, positive, setting
from undiffuse.settings.shared import (
    MOST_STEPS,
    Batching,
    Conditioned,
    Guiding,
    Labelled,
    Placing,
    Prompting,
    Reading,
    Seeding,
    Sizing,
    Writing,
)
from undiffuse.settings.types import Data, Solver

ENCODING_STEPS, MOST_QUANTILES = 100, 999
STEERED_SOLVER, STEERED_STEPS, PARTICLES = "dpm++2m-sde", 32, 8
STEPS, DRAWS, TOLERANCE = count(MOST_STEPS), count(10**6), positive(10**6)
RUNS = count(10**4)  # The limit on draws or particles, which each take a run of the sampler.


@dataclass(frozen=True, kw_only=True)
class _Stepping(Batching):
    steps: int | None = setting(None, "The number of network calls (NFE) for each sample.", STEPS)


@dataclass(frozen=True, kw_only=True)
class Sampling(Prompting, Sizing, Guiding, Conditioned, Labelled, _Stepping):
    """The keywords of `Model.sample`. None takes the model's own default."""

    n: int | None = setting(
        None,
        "The number of samples. By default there is one for each noise, condition, prompt or "
        "image that is given.",
        count(10**10),
    )
    draws: int | None = setting(
        None,
        "The number of samples for each condition. They get an axis of their own.",
        DRAWS,
        particular=True,
    )
    noise: Data | None = setting(
        None, "Standard normal noise to start from, in the shape of the samples.", particular=True
    )
    from_: Data | None = setting(
        None,
        "One or more images or items to edit (image-to-image), in place of pure noise.",
        particular=True,
    )
    strength: float | None = setting(
        None,
        "The fraction of the steps to redo when editing with `from_`. The default is 0.6.",
        Limits(0, 1),
    )
    given: list[str] | Mapping[Any, Any] | Data | None = setting(
        None,
        "Conditions on a table's rows, such as sex=Female, age>=65 or state=CA|NY; or a table of "
        "given values, with a row for each sample.",
        particular=True,
    )
    solver: str | Solver | None = setting(
        None,
        "The solver, or sampler. Deterministic: deis, unipc, dpm++2m, dpm++3m, heun, ddim, euler, "
        "angular, adaptive, calibrated. Stochastic: dpm++2m-sde, ancestral, euler-maruyama, churn, "
        "langevin. Python also takes a sampling.Solver of your own.",
    )
    wrap: Callable[[Any], Any] | None = setting(
        None,
        "Your own guidance: a function from the model's denoiser to the one to sample with.",
        particular=True,
    )
    reward: Callable[[Any], Any] | None = setting(
        None,
        "A function r to steer by, so that samples follow p(x) exp(r(x)). It takes a float tensor "
        "of items, in the layout and units of samples, and returns a number for each.",
        particular=True,
    )
    particles: int | None = setting(
        None,
        "The number of particles behind each sample with a `reward`. One is plain guidance, and "
        f"more are more exact. The default is {PARTICLES}.",
        RUNS,
    )
    grid: str | Sequence[float] | None = setting(
        None,
        "The noise levels that the solver visits: auto, karras, log-snr, time, angle, short, "
        "checkpoint (a pipeline's own), or decreasing values such as 15,5,1,0.2.",
    )
    eta: float | None = setting(
        None, "The amount of fresh noise that the solver adds at each step.", Limits(0, 10**6)
    )
    gamma: float | None = setting(
        None,
        "The fraction of fresh noise between the steps of a ctm or meanflow student.",
        Limits(0, 1),
    )
    variance: str | None = setting(
        None, "The variance of the ancestral solver's steps: posterior or beta."
    )
    tolerance: float | None = setting(
        None, "The error that the adaptive solver allows in each step.", TOLERANCE
    )
    clip: bool | None = setting(
        None,
        "Clip each step's estimate of the clean item to the range of the data.",
        particular=True,
    )
    precision: str | None = setting(
        None,
        "The precision that the network computes in: auto, bfloat16, float16 or float32. The "
        "default is float32, except for tables.",
    )
    style: str | None = setting(
        None,
        "The form of a table's values: typed columns (the default), text as the data spelt it, or "
        "cells for Excel.",
        choices=("typed", "text", "cells"),
        particular=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.given, Mapping | list | tuple) and not self.given:
            object.__setattr__(self, "given", None)
        if self.condition is None and self.given is None:
            self.refuse(["draws"], "counts the samples for each `condition`: without one, give `n`")
        if self.draws:
            self.refuse(["noise", "from_"], "decides each sample by itself: leave `draws` out")
        if self.from_ is None:
            self.refuse(["strength"], "needs `from_`, the picture to edit")
        elif self.solver == "calibrated" or self.has_adaptive_solver:
            name = "adaptive" if self.has_adaptive_solver else self.solver
            raise InputError(f"`from_` needs another `solver` than {name}.")
        if self.solver == "calibrated":
            self.refuse(["wrap"], "changes the ODE that was calibrated: choose another `solver`")
        if not (self.wrap is None or callable(self.wrap)):
            raise InputError("`wrap` must be a function that takes a denoiser, and returns one.")
        if self.reward is None:
            self.refuse(["particles"], "needs a `reward` to weigh them by")
        else:
            self._settle_steering()

    def _settle_steering(self) -> None:
        """Fill in the defaults of sampling with a `reward`, whose particles need fresh noise."""
        if not callable(self.reward):
            raise InputError("`reward` must be a function from a batch to a number for each item.")
        if self.solver not in (None, STEERED_SOLVER) or self.noise is not None:
            raise InputError(
                f"`reward` takes random steps by {STEERED_SOLVER}: leave `solver` and `noise` out."
            )
        steps = self.steps or (STEERED_STEPS if self.grid is None else None)
        chosen = {
            "solver": STEERED_SOLVER,
            "steps": steps,
            "particles": self.particles or PARTICLES,
        }
        vars(self).update(chosen)

    @property
    def has_adaptive_solver(self) -> bool:
        """Whether `solver` chooses its own steps."""
        return self.solver == "adaptive" or getattr(self.solver, "calls", 1) == 0


@dataclass(frozen=True, kw_only=True)
class Scoring(Conditioned, Labelled, Batching, Reading):
    """The keywords of `Model.likelihood`."""

    method: str | None = setting(
        None,
        "The estimator: ode, or elbo for a lower bound. The default is elbo for integer data, and "
        "otherwise ode.",
    )
    steps: int | None = setting(
        None,
        "The number of noise levels at which elbo evaluates each item.",
        Limits(2, MOST_STEPS, whole=True),
    )
    variance: str | None = setting(
        None, "The variance of the reverse steps in a DDPM's elbo: beta or posterior."
    )
    probes: int | None = setting(
        None, "The number of random probes with which ode estimates the divergence.", count(10**5)
    )
    tolerance: float | None = setting(None, "The error that ode allows in each step.", TOLERANCE)


@dataclass(frozen=True, kw_only=True)
class Forecasting(_Stepping, Reading):
    """The keywords of `Model.forecast`."""

    quantiles: str | float | Sequence[float | str] | None = setting(
        None,
        "The quantiles to forecast, each in a column of that name. The default is 0.1,0.5,0.9.",
    )
    draws: int | None = setting(
        None,
        "Return this many sample paths in place of quantiles. With `quantiles`, compute those "
        "from this many paths.",
        DRAWS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quantiles is not None and not self.levels:
            raise InputError("`quantiles` is empty: give some, such as 0.1,0.5,0.9.")

    @property
    def levels(self) -> dict[str, float]:
        """The quantiles that were asked for, by the names of their columns."""
        given: Any = () if self.quantiles is None else self.quantiles
        given = given.split(",") if isinstance(given, str) else given
        names = [str(each).strip() for each in (given if isinstance(given, Iterable) else [given])]
        try:
            levels = {name: float(name) for name in names}
        except ValueError:
            levels = {}
        distinct = {level for level in levels.values() if 0 < level < 1}
        if not len(distinct) == len(names) <= MOST_QUANTILES:
            raise InputError(
                f"`quantiles` must be up to {MOST_QUANTILES} different numbers between 0 and 1, "
                f"such as 0.1,0.5,0.9, and not {','.join(names[:12])}."
            )
        return levels


@dataclass(frozen=True, kw_only=True)
class Encoding(Labelled):
    """The keywords of `Model.encode`, `Model.decode` and `Model.interpolate`."""

    steps: int = setting(
        ENCODING_STEPS, "The number of network calls (NFE) in each direction.", STEPS
    )


@dataclass(frozen=True, kw_only=True)
class Exporting(Writing):
    """The keywords of `Model.export`."""

    steps: int | None = setting(
        None, "The number of network calls (NFE) that the exported graph makes.", count(1000)
    )


@dataclass(frozen=True, kw_only=True)
class Evaluating(Conditioned, _Stepping, Placing, Writing, Reading):
    """The keywords of `undiffuse.evaluate`."""

    n: int | None = setting(
        None, "The most samples to compare, or the most forecast origins to backtest.", count(10**9)
    )
    draws: int | None = setting(
        None,
        "The number of samples for each `condition`, forecast origin or filled item. The default "
        "is between 9 and 100.",
        Limits(2, 1000, whole=True),
        particular=True,
    )
    target: str | None = setting(
        None,
        "The column of a table to predict, when measuring how useful the samples are for training "
        "other models.",
        particular=True,
    )
    show_real: bool = setting(
        False,
        "Show real rows, keys and image names in the report, which must then be kept private.",
    )


@dataclass(frozen=True, kw_only=True)
class Diagnosing(Seeding, Reading):
    """The flags of `undiffuse verify MODEL DATA`."""
