"""Finding the calibrated solver that a call to sample should use."""

from typing import Any

from undiffuse.errors import InputError
from undiffuse.parts import ModelParts
from undiffuse.sampling.calibrated import Calibration
from undiffuse.settings import Sampling

# A call that states any of these has chosen its own way, or solves another ODE than was calibrated.
OVERRIDING = ("solver", "grid", "eta", "variance", "tolerance", "from_", "given", "wrap")


def find_calibration(
    model: ModelParts, settings: Sampling, guidance: dict[str, Any], usual_size: bool
) -> Calibration | None:
    """Return the model's calibrated solver for these steps and this guidance, if one applies.

    Args:
        guidance: The description of the call's guidance.
        usual_size: Whether the samples have the model's own size, for which solvers are fitted.
    """
    named = settings.solver == "calibrated"
    if not named and (settings.stated(*OVERRIDING) or settings.clip):
        return None
    conditioned = settings.condition is not None
    entries = [
        entry
        for entry in model.config.calibrations
        if (entry["steps"], entry["guidance"]) == (settings.steps, guidance)
        and (named or (entry["used"] and entry["conditioned"] == conditioned))
    ]
    if entries and usual_size:
        entry = max(entries, key=lambda entry: entry["conditioned"] == conditioned)
        return Calibration.from_tensors(model.attachments[entry["name"]], model.device)
    if named:
        raise InputError("No solver is calibrated for these `steps` and this guidance.")
    return None
