"""Steering a model's samples by the user's reward."""

from collections.abc import Callable

import torch
from torch import Tensor

from undiffuse.core import Condition
from undiffuse.errors import InputError
from undiffuse.parts import Codec
from undiffuse.parts.generation.loop import Start, first_state
from undiffuse.parts.samplers import Plan
from undiffuse.sampling import Steered
from undiffuse.settings import Sampling

SEED_STRIDE = 0x4F1BBCDCBFA53E0B  # 2^63 over the golden ratio, so that no user's seeds meet.
ETA = 2.0  # Hand-set. More fresh noise lets the model undo more of what a gradient makes up.
ATTEMPTS = 20  # The runs that a sample gets, if each ends with every particle ruled out.


@torch.no_grad()
def steered(
    plan: Plan, start: Callable[[int], Start], codec: Codec, settings: Sampling, batch: int
) -> Tensor:
    """Draw a batch of encoded samples under the settings' `reward`.

    Args:
        start: Gives the batch's start for a seed. Each particle has a seed of its own, and so its
            own label and representation.
        batch: The most particles in one call of the network.
    """
    reward, count = settings.reward, settings.particles
    assert reward and count
    if not plan.solvers:  # An edit of strength 0.
        return first_state(plan, start(settings.seed))
    sampler = Steered(
        plan.denoiser,
        lambda x: reward(codec.decode_differentiably(x)),
        count,
        eta=ETA if settings.eta is None else settings.eta,
        batch=batch,
    )
    found: dict[int, Tensor] = {}
    for attempt in range(ATTEMPTS):
        numbers = range(attempt * count, (attempt + 1) * count)
        starts = [start((settings.seed + number * SEED_STRIDE) % 2**63) for number in numbers]
        x = torch.cat([first_state(plan, each) for each in starts])
        condition = Condition.join([each.condition for each in starts])
        particles = sampler.solve(x, plan.levels, condition, starts[0].draws)
        allowed = (~particles.log_evidence.isneginf()).nonzero()[:, 0].tolist()
        found = {row: particles.samples[row] for row in allowed} | found
        if len(found) == len(particles.samples):
            return torch.stack([found[row] for row in sorted(found)])
    raise InputError(
        f"`reward` ruled out every particle of a sample, {ATTEMPTS} times: give more `particles`, "
        "or a reward that rises as an item comes closer."
    )
