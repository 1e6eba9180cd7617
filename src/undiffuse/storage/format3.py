"""Format 3 of `config.json`, which is the one that is written.

It adds optional fields to format 2, without which an older release would misread a model: a
calibration's shortcuts, and others in the kinds' codecs and the origin, such as a table's people.
"""

from dataclasses import asdict
from typing import Any, Literal

import msgspec

from undiffuse import parts
from undiffuse.errors import InputError
from undiffuse.kinds import KINDS
from undiffuse.parts import samplers
from undiffuse.sampling.shortcuts import Shortcuts
from undiffuse.storage import format2
from undiffuse.storage.format2 import Fields


class Calibration(format2.Calibration, frozen=True):
    """The stored record of one calibrated solver, with its shortcuts and the time they save."""

    shortcuts: Shortcuts = Shortcuts()
    speed_up: float = 1.0


class Folder(Fields, frozen=True):
    """The whole `config.json` of format 3."""

    format: Literal[3]
    calibrations: list[Calibration]  # type: ignore[assignment]


SAMPLERS: dict[str, type[samplers.Sampler]] = {
    "solving": samplers.Solving,
    "student": samplers.Student,
}


def to_fields(config: parts.Config, attachments: list[str]) -> dict[str, Any]:
    """Return the fields of `config.json` for a config and the names of its attachments."""
    tags = {sampler: tag for tag, sampler in SAMPLERS.items()}
    if (tag := tags.get(type(config.sampler))) is None:
        raise InputError("A folder holds only the samplers Solving and Student, and no subclass.")
    converted = {
        "format": 3,
        "codec": config.codec.to_json(),
        "sampler": {"type": tag} | asdict(config.sampler),
        "condition": config.condition.to_json() if config.condition else None,
        "attachments": attachments,
    }
    fields = vars(config) | converted
    return {name: fields[name] for name in ("format", *Fields.__struct_fields__)}


def to_config(fields: dict[str, Any]) -> tuple[parts.Config, list[str]]:
    """Check the fields of `config.json`, and return the config and its attachments' names."""
    folder = msgspec.convert(fields, Folder)
    sampler = SAMPLERS[fields["sampler"]["type"]](**msgspec.structs.asdict(folder.sampler))
    kind = KINDS.find(folder.kind)
    config = parts.Config(
        kind=folder.kind,
        codec=kind.codec.from_json(folder.codec),
        network=folder.network,
        head=folder.head,
        schedule=folder.schedule,
        span=folder.span,
        sampler=sampler,
        fitted_prior=folder.fitted_prior,
        classes=folder.classes,
        condition=kind.condition_codec.from_json(folder.condition) if folder.condition else None,
        known_cells=folder.known_cells,
        calibrations=msgspec.to_builtins(folder.calibrations),
        origin=folder.origin,
        training=folder.training,
    )
    return config, folder.attachments
