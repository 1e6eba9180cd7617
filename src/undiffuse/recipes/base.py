"""The interface of a recipe for learning from data, and the registry of recipes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import torch
from torch import nn

from undiffuse import objectives
from undiffuse.core import Discrete, Prior, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.core.heads import Head
from undiffuse.errors import choose
from undiffuse.files.arrays.formats import FORMATS
from undiffuse.files.sources import as_array
from undiffuse.objectives.levels import Levels
from undiffuse.parts import build_schedule
from undiffuse.parts.samplers import Sampler, Solving
from undiffuse.recipes.levels import LEVELS, sampled_span
from undiffuse.registry import Registry
from undiffuse.settings import Training
from undiffuse.training.muon import optimisers
from undiffuse.training.update import Batch


@dataclass(frozen=True)
class Profile:
    """A profile tells a recipe what it needs to know of the encoded training data.

    Attributes:
        spectrum: A Gaussian fit to the clean items.
        solver: The solver that suits such data.
        steps: The number of network calls (NFE) that the solver needs.
        finest: The lowest sigma / alpha that is worth learning. The default is EDM's.
        clipped: Whether the values have a range, which samples are to keep.
        bin_width: For integers, the least distance between two values.
        noise_level: The deviation of the noise that the items come with.
        some_clean: Whether clean items come with the noisy ones.
        features: A trained network from encoded items to layers of features, for a loss in them.
        grid: The spacing of the solver's levels.
    """

    spectrum: Spectrum
    solver: str
    steps: int
    finest: float = 0.002
    clipped: bool = False
    bin_width: float | None = None
    noise_level: float = 0.0
    some_clean: bool = False
    features: nn.Module | None = None
    grid: str = "auto"


@dataclass(frozen=True)
class Recipe:
    """A recipe is one way to train: by default, denoising regression with four named parts.

    A setting of the same name overrides each part.

    A subclass overrides `objective` for another loss, and what else goes with it.

    Attributes:
        head: What the network predicts.
        schedule: A schedule's name, or DDPM's betas.
        levels: The distribution of training levels.
        weighting: The quantity whose error counts.
        shift: The amount by which a subclass with levels of its own raises log(sigma / alpha).
        compilable: Whether the loss needs only a first backward pass.
        judged_by_loss: Whether a lower held-out loss means a better model. If not, samples decide.
        any_head: Whether the loss can train a head that a kind brings, such as a table's.
        smallest_batch: The fewest items that one pass can take.
        weight_decay: The decay of the hidden weights, for a learning rate of 1.
    """

    head: str
    schedule: str | list[float]
    levels: str
    weighting: str
    shift: float = field(default=0.0, kw_only=True)

    compilable: ClassVar[bool] = True
    judged_by_loss: ClassVar[bool] = True
    any_head: ClassVar[bool] = False
    smallest_batch: ClassVar[int] = 1
    weight_decay: ClassVar[float] = 0.0

    @property
    def is_regression(self) -> bool:
        """True if the loss is the plain regression of DDPM, score matching, flows or EDM."""
        return type(self).objective is Recipe.objective

    def configured(self, settings: Training) -> Self:
        """Return the recipe with any head, schedule, levels or weighting of the user's."""
        if self.levels not in LEVELS:
            reason = f"is fixed by `objective={settings.objective!r}`: leave it out"
            settings.refuse(["levels", "weighting"], reason)
        chosen = {n: getattr(settings, n) for n in settings.stated("head", "levels", "weighting")}
        schedule = settings.schedule
        if isinstance(schedule, str) and not schedule.endswith(tuple(FORMATS)):
            chosen["schedule"] = schedule
        elif schedule is not None:
            chosen["schedule"] = as_array(schedule).astype(float).tolist()
        return replace(self, **chosen)

    def fitted(self, examples: Callable[[], Batch], classes: int, data: Profile) -> Self:
        """Return the recipe with anything that it fits before training, such as a prior.

        It is called only for items that are given nothing but a label.
        """
        return self

    def resumed(self, sampler: Sampler) -> Self:
        """Return the recipe for going on with a checkpoint whose model has this `sampler`."""
        return self

    def prior(self, data: Profile) -> Prior:
        """Return the distribution that sampling starts from."""
        return data.spectrum

    def default_head(self, data: Profile, widens: bool, narrow: bool) -> str:
        """Return the head to use unless the user names one.

        `widens` and `narrow` are what the `Backbone` says of itself and of the items.
        """
        return "wiener" if narrow else self.head

    def lowest(self, data: Profile) -> float:
        """Return the lowest sigma / alpha to train on."""
        return data.finest

    def span(self, data: Profile) -> Span:
        """Return the range of sigma / alpha to train on.

        That is a discrete schedule's own, or else from the finest detail to where noise drowns the
        data.
        """
        schedule = build_schedule(self.schedule)
        if isinstance(schedule, Discrete):
            return schedule.span
        return self.lowest(data), max(20.0, 3 * data.spectrum.largest, 10 * data.noise_level)

    def sampler(self, data: Profile) -> Sampler:
        """Return the model's default sampler.

        It clips each step only for a noise or score head, whose error grows with the level.
        """
        span = sampled_span(self.span(data), data.spectrum)
        clip = data.clipped and self.head in ("noise", "score")
        return Solving(solver=data.solver, steps=data.steps, grid=data.grid, span=span, clip=clip)

    def level_distribution(self, span: Span, prior: Spectrum) -> Levels:
        """Return the distribution of training levels over `span`."""
        return choose(LEVELS, self.levels, "levels")(span, build_schedule(self.schedule), prior)

    def objective(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module:
        """Build the module that maps a batch to a loss for each item."""
        levels = self.level_distribution(denoiser.span, denoiser.gaussian_prior)
        return objectives.Denoising(denoiser, build_schedule(self.schedule), levels, self.weighting)

    def yardstick(self, denoiser: Head, data: Profile, batch_size: int) -> nn.Module | None:
        """Build a loss by which the model can be compared with a Gaussian, or return None."""
        return self.objective(denoiser, data, batch_size)

    def optimisers(
        self, objective: nn.Module, rate: float | None, precision: torch.dtype
    ) -> list[torch.optim.Optimizer]:
        """Create the optimisers. `rate` is the user's learning rate, if any."""
        return optimisers(objective, rate, precision, weight_decay=self.weight_decay)


_NAMES = "edm ddpm score flow elbo hyvarinen consistency continuous meanflow"
RECIPES: Registry[Recipe] = Registry(
    "objective",
    "undiffuse.recipes",
    {name: f"undiffuse.recipes.{name}:RECIPE" for name in _NAMES.split()},
)
"""The recipes by name. The setting `objective` picks one."""
