"""Using a model of the diffusers library as a denoiser's network."""

from typing import Any

from torch import Tensor, nn

from undiffuse.core import Discrete, Linear, Preconditioned, Predicting
from undiffuse.core.heads import Head
from undiffuse.errors import InputError, choose

TARGETS = {"epsilon": "noise", "v_prediction": "v", "sample": "clean"}  # By `prediction_type`.


class DiffusersNetwork(nn.Module):
    """A diffusers model, called as a head calls any network.

        output = model(x, timestep=scale time + shift, ...).sample

    Channels beyond those of x, which hold a learned variance, are dropped.

    Args:
        model: A model such as `UNet2DModel`, `UNet2DConditionModel` or `DiTTransformer2DModel`.
        scale: The timestep for a time of 1.
        shift: The timestep for a time of 0.
    """

    def __init__(self, model: nn.Module, scale: float = 1000.0, shift: float = 0.0) -> None:
        super().__init__()
        self.model, self.scale, self.shift = model, scale, shift

    def forward(self, x: Tensor, time: Tensor, /, *third: Any, **keywords: Any) -> Tensor:
        """Run the model on x, (B, C, ...), at `time`, (B,). Further arguments go to the model."""
        timestep = self.scale * time + self.shift
        if third:
            output = self.model(x, timestep, *third, **keywords)
        else:  # Not every model has the timestep in second place.
            output = self.model(x, timestep=timestep, **keywords)
        return output[0][:, : x.shape[1]]


def from_diffusers(model: nn.Module, scheduler: Any = None) -> Head:
    """Make a denoiser of a diffusers model. Its keywords are then the keys of the condition.

    Args:
        model: A model such as `UNet2DModel` or `UNet2DConditionModel`.
        scheduler: For a trained model, the scheduler of its pipeline, which says what it predicts
            and at which timesteps: one with `betas`, or one of flow matching. Leave it out for a
            new model, which then gets EDM's preconditioning.
    """
    if scheduler is None:
        return Preconditioned(DiffusersNetwork(model))
    config = scheduler.config
    prediction = config.get("prediction_type")
    if type(scheduler).__name__.startswith("FlowMatch") or prediction == "flow_prediction":
        return Predicting(DiffusersNetwork(model, config.num_train_timesteps), "velocity", Linear())
    if not hasattr(scheduler, "betas"):
        raise InputError(
            f"{type(scheduler).__name__} has no betas and is not for flow matching: wrap the model "
            "in DiffusersNetwork and a head yourself."
        )
    # A zero terminal SNR makes the last beta 1, where no level is left to step from.
    schedule = Discrete(scheduler.betas.double().clamp(max=0.999))
    network = DiffusersNetwork(model, schedule.steps, shift=-1)  # Its first timestep is 0.
    return Predicting(
        network, choose(TARGETS, prediction or "epsilon", "prediction_type"), schedule
    )
