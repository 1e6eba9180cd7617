"""The settings of the jobs that use a model."""

from collections.abc import Iterable, Mapping, Sequence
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
from undiffuse.settings.types import Data, PerChannel

ENCODING_STEPS, MOST_QUANTILES = 100, 999
STEPS, DRAWS, TOLERANCE = count(MOST_STEPS), count(10**6), positive(10**6)
RUNS = count(10**4)  # Draws of which each is a whole run of the sampler.


@dataclass(frozen=True, kw_only=True)
class _Stepping(Batching):
    steps: int | None = setting(None, "Network calls for each sample.", STEPS)


@dataclass(frozen=True, kw_only=True)
class Sampling(Prompting, Sizing, Guiding, Conditioned, Labelled, _Stepping):
    """The keywords of `Model.sample`. None takes the model's own default."""

    n: int | None = setting(
        None,
        "How many samples; by default one for each noise, condition, prompt or picture.",
        count(10**10),
    )
    draws: int | None = setting(
        None, "Samples for each condition, on an axis of their own.", DRAWS, particular=True
    )
    noise: Data | None = setting(
        None, "Standard normal noise to start from, laid out as the samples.", particular=True
    )
    from_: Data | None = setting(
        None, "A picture or item to edit, or several, in place of pure noise.", particular=True
    )
    strength: float | None = setting(
        None, "With `from_`: the share of the steps to redo, by default 0.6.", Limits(0, 1)
    )
    given: list[str] | Mapping[Any, Any] | Data | None = setting(
        None,
        "For a table: conditions such as sex=Female, age>=65 or state=CA|NY; or a table of them, "
        "with a row for each sample.",
        particular=True,
    )
    solver: str | None = setting(
        None,
        "Deterministic: deis, unipc, dpm++2m, dpm++3m, heun, ddim, euler, angular, adaptive, "
        "calibrated. Stochastic: dpm++2m-sde, ancestral, euler-maruyama, churn, langevin.",
    )
    grid: str | Sequence[float] | None = setting(
        None,
        "The levels: auto, karras, log-snr, time, angle, a pipeline's own as checkpoint, or "
        "falling values such as 15,5,1,0.2.",
    )
    eta: float | None = setting(None, "How much fresh noise the solver adds.", Limits(0, 10**6))
    gamma: float | None = setting(
        None, "For a ctm or meanflow student: the share of fresh noise.", Limits(0, 1)
    )
    variance: str | None = setting(None, "For ancestral: posterior or beta.")
    tolerance: float | None = setting(None, "For adaptive: each step's error.", TOLERANCE)
    clip: bool | None = setting(
        None, "Keep each step's clean estimate in the data's range.", particular=True
    )
    precision: str | None = setting(
        None, "The network's arithmetic: auto, bfloat16 or float32, the default but for tables."
    )
    style: str | None = setting(
        None,
        "For a table: typed columns (the default), text as the data spelt it, or cells for Excel.",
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
        elif self.solver in ("calibrated", "adaptive"):
            raise InputError(f"`from_` needs another `solver` than {self.solver}.")


@dataclass(frozen=True, kw_only=True)
class Scoring(Conditioned, Labelled, Batching, Reading):
    """The keywords of `Model.likelihood`."""

    method: str | None = setting(None, "ode or elbo; by default elbo for integers, and else ode.")
    steps: int | None = setting(
        None, "For elbo: the levels tried for each item.", Limits(2, MOST_STEPS, whole=True)
    )
    variance: str | None = setting(None, "For DDPM's elbo: beta or posterior.")
    probes: int | None = setting(None, "For ode: probes of the divergence.", count(10**5))
    tolerance: float | None = setting(None, "For ode: each step's error.", TOLERANCE)


@dataclass(frozen=True, kw_only=True)
class _Posterior(Conditioned, Labelled, Batching, Reading):
    draws: int | None = setting(
        None,
        "Posterior samples for each item: on a second axis, or in a file one after another.",
        RUNS,
    )


@dataclass(frozen=True, kw_only=True)
class Denoising(_Posterior):
    """The keywords of `Model.denoise` and `Model.denoising`."""

    noise_std: PerChannel = setting(
        None, "The noise's deviation, one for each channel, or auto; by default the model's."
    )
    uncertainty: bool = setting(False, "Also find each value's posterior deviation.")


@dataclass(frozen=True, kw_only=True)
class Restoring(_Posterior):
    """The keywords of `Model.restore`."""

    steps: int | None = setting(None, "Network calls, each with backward passes.", STEPS)


@dataclass(frozen=True, kw_only=True)
class Filling(Prompting, Restoring):
    """The keywords of `Model.fill`."""

    mask: Data | None = setting(
        None, "Nonzero where to fill, for all items or for each. Gaps, such as NaN, are filled too."
    )
    uncertainty: bool = setting(
        False, "Also find each value's posterior deviation.", particular=True
    )
    guidance: float | None = setting(
        None, "For a published latent pipeline: as for sample.", Limits(0, 10**6), particular=True
    )
    precision: str | None = setting(
        None, "For a published latent pipeline: as for sample.", particular=True
    )


@dataclass(frozen=True, kw_only=True)
class Forecasting(_Stepping, Reading):
    """The keywords of `Model.forecast`."""

    quantiles: str | float | Sequence[float | str] | None = setting(
        None, "Those to give, each in a column of that name; by default 0.1,0.5,0.9."
    )
    draws: int | None = setting(
        None, "Give this many joint paths instead; or with `quantiles`, theirs.", DRAWS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quantiles is not None and not self.levels:
            raise InputError("`quantiles` is empty: give some, such as 0.1,0.5,0.9.")

    @property
    def levels(self) -> dict[str, float]:
        """The quantiles that were stated, by their names."""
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

    steps: int = setting(ENCODING_STEPS, "Network calls each way.", STEPS)


@dataclass(frozen=True, kw_only=True)
class Exporting(Writing):
    """The keywords of `Model.export`."""

    steps: int | None = setting(None, "The network calls that the graph makes.", count(1000))


@dataclass(frozen=True, kw_only=True)
class Evaluating(Conditioned, _Stepping, Placing, Writing, Reading):
    """The keywords of `undiffuse.evaluate`."""

    n: int | None = setting(None, "The most samples to compare, or origins to test.", count(10**9))
    draws: int | None = setting(
        None,
        "The samples for each `condition`, origin or filling: by default 9 to 100.",
        Limits(2, 1000, whole=True),
        particular=True,
    )
    target: str | None = setting(None, "A table's column, to measure utility for.", particular=True)
    show_real: bool = setting(
        False, "Put real rows, keys and the names of pictures in the report, which is then private."
    )


@dataclass(frozen=True, kw_only=True)
class Diagnosing(Seeding, Reading):
    """The flags of `undiffuse verify MODEL DATA`."""
