"""Building a model from the configs of a diffusers pipeline."""

import re
import warnings
from itertools import chain
from pathlib import Path
from typing import Any

from undiffuse.core import Discrete
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.samplers import Solving
from undiffuse.pretrained.configs import HEADS, INDEX, read_json
from undiffuse.pretrained.families.base import FAMILIES, Family
from undiffuse.pretrained.families.checkpoint import Checkpoint
from undiffuse.pretrained.pipelines import levels
from undiffuse.pretrained.pipelines.codec import PipelineCodec
from undiffuse.storage.assembly import build_denoiser

LOWEST = 1e-3  # The sigma / alpha of a flow's last training step, of 1,000.


def is_pipeline(folder: Path) -> bool:
    """Return whether the folder's configs are those of one of the `FAMILIES`."""
    return str(read_json(folder / INDEX).get("_class_name")) in FAMILIES


def _checked(checkpoint: Checkpoint) -> Family:
    """Return the checkpoint's family, after checking its configs and the names of its files."""
    if (name := str(checkpoint.index.get("_class_name"))) not in FAMILIES:
        raise checkpoint.refusal(f"it is a {name}, and none of {', '.join(FAMILIES)}")
    family = FAMILIES[name](checkpoint)
    for part in family.networks:
        checkpoint.config(part)
    for fault in chain(levels.faults(family), family.faults()):
        raise checkpoint.refusal(fault)
    for part in family.networks:
        checkpoint.locate(part)
    return family


def family_of(pipeline: Any) -> str | None:
    """Name the family of a loaded pipeline. One for image-to-image has the same networks."""
    names = (re.sub("Img2Img|Inpaint", "", each.__name__) for each in type(pipeline).__mro__)
    return next((name for name in names if name in FAMILIES), None)


def read(checkpoint: Checkpoint) -> ModelParts:
    """Build the model of a checkpoint, from its configs alone."""
    family, source = _checked(checkpoint), checkpoint.source
    scheduler = family.scheduler()
    for key in "clip_sample", "thresholding":
        if scheduler.config.get(key):
            warnings.warn(
                f"{source} asks for {key}, but latents have no range, and are not clipped: "
                "samples differ from diffusers'.",
                stacklevel=2,
            )
    betas = None if family.flow else levels.betas_of(scheduler)
    low, high = Discrete(betas).span if betas else (LOWEST, levels.PURE_NOISE)
    config = Config(
        kind="pipeline",
        codec=PipelineCodec.of(family),
        network={
            "kind": "pipeline",
            "steps": scheduler.config.num_train_timesteps,
            "prior_std": levels.prior_std(scheduler),
        },
        head=HEADS[scheduler.config.get("prediction_type", "epsilon")] if betas else "velocity",
        schedule=betas or "linear",
        span=(low, high),
        fitted_prior=False,
        sampler=Solving(
            solver=levels.solver_for(scheduler),
            steps=family.few_steps or family.steps,
            grid=levels.GRID,
            guidance=1.0 if family.few_steps else family.guidance,
            span=(low, min(high, levels.HIGHEST)),
        ),
        classes={str(number): 1 for number in range(len(family.classes))},
        training={"source": source},
    )
    return ModelParts(config, build_denoiser(config))
