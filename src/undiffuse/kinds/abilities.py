"""The things that a model may be asked to do, of which each kind of data declares its share."""

from typing import NamedTuple


class Ability(NamedTuple):
    """An ability is one thing that a model of some kinds of data can do.

    Attributes:
        title: What a refusal calls it.
        calls: The commands and methods that need it, as the documentation lists them.
        method: The arguments and the result of the kind's method of the same name. It is None for
            an ability that a job provides for any kind, from its `plan`, `read` and `generation`.
    """

    title: str
    calls: str
    method: str | None = None


ABILITIES = {
    "train": Ability("Training", "`train`"),
    "evaluate": Ability("An evaluation", "`evaluate`"),
    "guidance": Ability("`guidance`", "`sample --guidance`"),
    "calibrate": Ability("Calibration", "`calibrate`"),
    "distill": Ability("Distillation", "`distill`"),
    "verify": Ability("A diagnosis", "`verify`"),
    "fill": Ability("Filling", "`fill`", "(model, data, Filling) -> FillingJob"),
    "likelihood": Ability("A likelihood", "`likelihood`", "(model, data, Scoring) -> ScoreBatches"),
    "denoise": Ability("Denoising", "`denoise`", "(model, data, Denoising) -> DenoisingJob"),
    "forecast": Ability("A forecast", "`forecast`", "(model, data, Forecasting) -> ForecastJob"),
    "restore": Ability(
        "Restoring", "`restore`", "(model, data, operator, Restoring) -> RestoringJob"
    ),
    "encode": Ability(
        "Encoding to noise", "`interpolate`, `Model.encode`", "(model, items, Encoding) -> ndarray"
    ),
    "frames": Ability("A film", "`Model.frames`", "(writer) -> ndarray"),
    "export": Ability("An export", "`export`", "(model, path, Exporting) -> the inputs' shapes"),
}

GENERAL = frozenset(name for name, ability in ABILITIES.items() if ability.method is None)
"""The abilities that need no code from a kind. A kind has them unless it declares otherwise."""
