"""The base class of the records that say how a model samples."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from undiffuse.core import Denoiser, Level, Prior, Schedule, Spectrum
from undiffuse.core.denoiser import Span
from undiffuse.sampling import Solver
from undiffuse.settings import Sampling


class Plan(NamedTuple):
    """The arguments of `sampling.trajectory`."""

    denoiser: Denoiser
    levels: list[Level]
    solvers: list[Solver]


@dataclass(frozen=True, kw_only=True)
class Sampler(ABC):
    """A model's way of sampling, with its defaults.

    Attributes:
        steps: The network calls for a sample, unless the caller says otherwise.
        span: The range of sigma / alpha that sampling covers.
        clip: Whether each step's clean estimate is kept in the data's range.
        variance: The variance of DDPM's reverse step, for its sampler and its bound.
        aimed: Whether the network is told the level that it is to reach.
    """

    steps: int
    span: Span
    clip: bool = False
    variance: str = "posterior"
    aimed: bool = False

    title: ClassVar[str]
    has_score: ClassVar[bool]  # Whether the network is a denoiser, as every job but sampling needs.
    preview_steps: ClassVar[int | None] = None

    @abstractmethod
    def check(self, settings: Sampling) -> None:
        """Refuse the settings that this sampler has no use for."""

    @abstractmethod
    def plan(self, denoiser: Denoiser, schedule: Schedule, settings: Sampling) -> Plan:
        """Return the levels and solvers that `settings` ask for."""

    @abstractmethod
    def counts_to_compare(self, usual: int) -> list[int]:
        """Return the counts of steps at which a report measures quality."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the entries "sampler" and "student" of `Model.info`."""

    def whole_span(self, denoiser: Denoiser) -> Span:
        """Return `span`, down to the lowest level that `denoiser` knows, for a user's own grid."""
        return denoiser.span[0] or self.span[0], self.span[1]

    @property
    def usual_guidance(self) -> float:
        """The weight of guidance, unless the caller says otherwise."""
        return 1.0

    @property
    def headline_counts(self) -> list[int]:
        """The counts of steps by which the model is judged."""
        return [self.steps]

    def untrained_prior(self, shape: tuple[int, ...]) -> Prior:
        """Make the prior that sampling starts from, ready to be fitted or loaded."""
        return Spectrum(shape)

    def prior_numbers(self, size: int) -> int:
        """Count the prior's numbers besides a Gaussian's, for items of `size` values."""
        return 0
