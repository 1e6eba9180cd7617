"""Format 2 of `config.json`, which release 0.2.0 wrote, and its migration to format 3.

These classes are the format. They never change, whatever becomes of `Config`, whose
docstring explains their fields. "codec" and "network" belong to the kind and the backbone.
"""

from typing import Any, Literal

import msgspec

Span = tuple[float, float]


class Schema(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of all schemas. Unknown fields are an error, and so are missing required ones."""


class Sampler(Schema, frozen=True, tag_field="type"):
    """The fields that every sampler stores."""

    steps: int
    span: Span
    clip: bool
    variance: str
    aimed: bool


class Solving(Sampler, frozen=True, tag="solving"):
    """The stored form of a sampler that runs a solver."""

    solver: str
    grid: str
    guidance: float = 1.0


class Student(Sampler, frozen=True, tag="student"):
    """The stored form of a distilled model's sampler."""

    method: str
    gamma: float
    ratios: list[float] | None
    counts: list[int] | None
    guidance: dict[str, Any]
    clusters: int
    rank: int = 0
    classes: int = 0


class Calibration(Schema, frozen=True):
    """The stored record of one calibrated solver."""

    name: str
    steps: int
    guidance: dict[str, Any]
    conditioned: bool
    error: float
    standard_solver: str
    standard_error: float
    used: bool
    fitted_noises: int
    held_out_noises: int
    seconds: float


class Fields(Schema, frozen=True):
    """The fields of `config.json` that formats 2 and 3 share."""

    kind: str
    codec: dict[str, Any]
    network: dict[str, Any]
    head: str
    schedule: str | list[float]
    span: Span
    sampler: Solving | Student
    fitted_prior: bool
    classes: dict[str, int]
    condition: dict[str, Any] | None
    known_cells: bool
    calibrations: list[Calibration]
    origin: dict[str, Any]
    training: dict[str, Any]
    attachments: list[str]


class Folder(Fields, frozen=True):
    """The whole `config.json` of format 2."""

    format: Literal[2]


def migrate(fields: dict[str, Any]) -> dict[str, Any]:
    """Check the fields of a `config.json` of format 2, and return those of format 3."""
    msgspec.convert(fields, Folder)
    return fields | {"format": 3}


def migrate_checkpoint(about: dict[str, Any]) -> dict[str, Any]:
    """Migrate the report in a checkpoint of format 1 or 2.

    A distillation that release 0.1.0 began has no "mixture" in its plan, and matches no real items.
    """
    plan = dict(about.get("plan", {}))
    began_later = plan.pop("mixture", False)
    return about | {"plan": plan if began_later else plan | {"matches_data": False}}
