"""Finding the calibrated solver that a call to sample should use."""

from dataclasses import replace
from typing import Any, NamedTuple

from undiffuse.errors import InputError
from undiffuse.parts import ModelParts
from undiffuse.sampling.calibrated import Calibration
from undiffuse.sampling.shortcuts import Shortcuts
from undiffuse.settings import Sampling

# A call that states any of these has chosen its own way, or solves another ODE than was calibrated.
OVERRIDING = ("solver", "grid", "eta", "variance", "tolerance", "from_", "given", "wrap")


class Calibrated(NamedTuple):
    """A calibrated solver, and the shortcuts that it was fitted with."""

    calibration: Calibration
    shortcuts: Shortcuts


def find_calibration(
    model: ModelParts, settings: Sampling, problem: dict[str, Any], usual_size: bool
) -> Calibrated | None:
    """Return the model's calibrated solver for these steps and this guidance, if one applies.

    A call that states its `precision` gets that, and not the shortcuts' arithmetic.

    Args:
        problem: The description of the call's guidance and start.
        usual_size: Whether the samples have the model's own size, for which solvers are fitted.
    """
    named = settings.solver == "calibrated"
    if not named and (settings.stated(*OVERRIDING) or settings.clip):
        return None
    conditioned = settings.condition is not None
    entries = [
        entry
        for entry in model.config.calibrations
        if (entry["steps"], entry["guidance"]) == (settings.steps, problem)
        and (named or (entry["used"] and entry["conditioned"] == conditioned))
    ]
    if entries and usual_size:
        entry = max(entries, key=lambda entry: entry["conditioned"] == conditioned)
        calibration = Calibration.from_tensors(model.attachments[entry["name"]], model.device)
        shortcuts = Shortcuts(**entry["shortcuts"])
        if settings.precision:
            shortcuts = replace(shortcuts, bfloat16=False, int8=False)
        return Calibrated(calibration, shortcuts)
    if named:
        raise InputError("No solver is calibrated for these `steps`, this guidance and this start.")
    return None
