"""Sampling a few-step generator, which jumps from level to level."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

from undiffuse.core import Denoiser, FlowMap, Prior, Schedule, Spectrum
from undiffuse.distillation.clusters import Clusters
from undiffuse.distillation.components import Components
from undiffuse.errors import InputError
from undiffuse.parts.samplers.base import Plan, Sampler
from undiffuse.sampling import Hop
from undiffuse.settings import Sampling


@dataclass(frozen=True, kw_only=True)
class Student(Sampler):
    """The sampler of a network that was trained as a `FlowMap`.

    Attributes:
        method: The recipe that trained it.
        gamma: The default of `Hop`'s gamma.
        ratios: The levels that it was trained at, if it knows only some.
        counts: The counts of calls that it can stop after, if not any.
        guidance: The settings of guidance that were distilled in.
        clusters: The number of clusters in its prior, or 0 for a Gaussian.
        rank: The number of directions in which each cluster has a covariance of its own.
        classes: The number of classes, which choose among the clusters.
    """

    method: str
    gamma: float
    ratios: list[float] | None = None
    counts: list[int] | None = None
    guidance: dict[str, Any] = field(default_factory=dict)
    clusters: int = 0
    rank: int = 0
    classes: int = 0

    title: ClassVar[str] = "few-step generator"
    has_score: ClassVar[bool] = False

    def check(self, settings: Sampling) -> None:
        settings.refuse(["start"], "is for a diffusion model: a few-step generator has its own")
        if settings.guidance not in (None, 1):
            raise InputError("A student's guidance is distilled in: give `guidance` to distill.")
        unused = ["solver", "grid", "eta", "variance", "tolerance"]
        if not self.aimed:
            unused.append("gamma")
        settings.refuse(unused, f"does not apply to a student of {self.method}: use `steps`")
        if settings.clip:
            raise InputError("`clip` does not apply to a student, which has no steps of a solver.")

    def plan(self, denoiser: Denoiser, schedule: Schedule, settings: Sampling) -> Plan:
        steps = settings.steps or self.steps
        if self.counts and steps not in self.counts:
            raise InputError(
                f"This student was trained for `steps` {' or '.join(map(str, self.counts))}, not "
                f'{steps}: distil again for that count, or with `method="consistency"` or ctm, '
                "which take any."
            )
        flow = self.flow_map(denoiser)
        hop = Hop(self.gamma if settings.gamma is None else settings.gamma)
        return Plan(flow, flow.levels(steps), [hop] * steps)

    def flow_map(self, head: Denoiser) -> FlowMap:
        """Return `head` as the flow map that this record describes."""
        fixed = self.counts[0] if self.counts and len(self.counts) == 1 else None
        return FlowMap(head, self.aimed, self.span, self.ratios, fixed)

    def counts_to_compare(self, usual: int) -> list[int]:
        return self.counts or sorted({1, 2, 4, usual})

    @property
    def headline_counts(self) -> list[int]:
        """The fewest steps that it takes, and the most that it was trained for."""
        counts = self.counts or [1, 2]
        return sorted({counts[0], counts[-1]})

    def describe(self) -> dict[str, Any]:
        student = {
            "method": self.method,
            "aimed": self.aimed,
            "gamma": self.gamma,
            "ratios": self.ratios,
            "steps": self.counts,
            "guidance": self.guidance,
            "clusters": self.clusters,
        }
        return {"sampler": {"steps": self.steps, "span": self.span}, "student": student}

    def untrained_prior(self, shape: tuple[int, ...]) -> Prior:
        if self.rank:
            return Components(shape, self.clusters, self.rank, self.classes)
        return Clusters(shape, self.clusters) if self.clusters else Spectrum(shape)

    def starting_from(self, prior: Clusters) -> Self:
        """Return a copy of this record with the sizes of `prior`."""
        student = replace(self, clusters=len(prior.centres))
        if not isinstance(prior, Components):
            return student
        return replace(student, rank=prior.directions.shape[1], classes=len(prior.labels) - 1)

    def prior_numbers(self, size: int) -> int:
        clusters, rank, classes = map(abs, (self.clusters, self.rank, self.classes))
        return (clusters + rank) * size + clusters * (rank**2 + classes)
