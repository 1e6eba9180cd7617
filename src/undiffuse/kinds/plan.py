"""The record in which a kind tells the training job all that it has decided."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor, nn

from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Attachments, Codec, Config, ModelParts
from undiffuse.parts.generation.mixture import Mixture
from undiffuse.recipes import Recipe
from undiffuse.training.validation import OverfittingGuard

Judge = Callable[[Tensor], float]  # From encoded samples to their distance from real items.


@dataclass(frozen=True)
class Plan:
    """A plan says what to train, on which batches, for how long, and how to finish.

    `make_plan` fills in the first four fields, and a kind sets others by `dataclasses.replace`.

    Attributes:
        data: The source of the batches.
        config: The model to build: its codec, network, head and sampler.
        recipe: The loss and the optimisers.
        batch_size: The number of items in each update.
        max_updates: The number of updates beyond which training would only overfit. It ends a run
            early, unless the user gave `iterations`.
        finish: A last step for the trained model, which returns the codec to save with it. It may
            calibrate that codec, and adjust the weights in place.
        finish_seconds: The part of a timed run that is set aside for `finish`.
        judge: A function that builds a `Judge`, or None if judging samples would take too long.
            With it, the run ends by choosing its EMA length and its default guidance.
        mixture: A mixture for samples to start from, which a run with a `judge` takes up.
        with_auxiliary_loss: A function of the objective and the network that adds a loss which only
            hastens training. The validation loss leaves it out.
        caution: The margin by which later weights must beat early ones in order to be kept, for a
            model that is sound before any training.
        attachments: Tensors besides the weights that the model needs in order to sample.
        from_init: Whether the weights of `init` are loaded. A new adapter has none of them.
        learning_rate: The learning rate unless the user gives one, if not the recipe's own.
        validation_batches: The most batches that a measurement takes, for a costly network.
    """

    data: TrainingSet
    config: Config
    recipe: Recipe
    batch_size: int
    max_updates: int | None = None
    finish: Callable[[ModelParts], Codec] = lambda model: model.codec
    finish_seconds: float = 0.0
    judge: Callable[[], Judge | None] | None = None
    mixture: Mixture | None = None
    with_auxiliary_loss: Callable[[nn.Module, nn.Module], nn.Module] | None = None
    caution: OverfittingGuard | None = None
    attachments: Attachments = field(default_factory=dict)
    from_init: bool = True
    learning_rate: float | None = None
    validation_batches: int | None = None
