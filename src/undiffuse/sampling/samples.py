"""Drawing samples in one call, with defaults for everything but their shape."""

from collections.abc import Sequence

import torch
from torch import Tensor

from undiffuse.core import VE, Denoiser, FlowMap, Level
from undiffuse.core.condition import Conditioning
from undiffuse.core.denoiser import evaluating, require_denoiser, uncompiled
from undiffuse.core.draws import Randomness, as_draws
from undiffuse.errors import InputError
from undiffuse.sampling import grids
from undiffuse.sampling.hop import Hop
from undiffuse.sampling.loop import Solver, solve
from undiffuse.sampling.posterior import Posterior, posterior_solver
from undiffuse.sampling.solvers import default_solver, solver_by_name, solvers_for_calls

# Both are hand-set. A posterior's solver is stochastic, and needs more steps to remove its noise.
STEPS, POSTERIOR_STEPS = 20, 50

Grid = str | Sequence[float] | None


def _student_plan(
    student: FlowMap, steps: int | None, solver: Solver | str | None, grid: Grid
) -> tuple[list[Level], list[Solver]]:
    if grid is not None or not isinstance(solver, Hop | None):
        raise InputError(
            "A FlowMap jumps between the levels that it was trained for: give it only `steps`, and "
            "as `solver` at most a Hop."
        )
    levels = student.levels(steps)
    return levels, [solver or Hop(0.0 if student.aimed or student.steps else 1.0)] * len(levels[1:])


def _solver_plan(
    denoiser: Denoiser, steps: int | None, solver: Solver | str | None, grid: Grid
) -> tuple[list[Level], list[Solver]]:
    if any(isinstance(part, FlowMap) for part in denoiser.modules()):
        raise InputError(
            "A FlowMap inside another denoiser cannot be sampled, as it gives no score. To guide a "
            "student, distil a guided teacher."
        )
    ratios = None if grid is None or isinstance(grid, str) else grid
    if ratios is not None and steps:
        raise InputError("A `grid` of levels takes the place of `steps`: give one of them.")
    posterior = any(isinstance(part, Posterior) for part in denoiser.modules())
    steps = steps or (POSTERIOR_STEPS if posterior else STEPS) if ratios is None else len(ratios)
    if solver is None:
        solver = posterior_solver(steps) if posterior else default_solver(steps, "deis")
    solver = solver_by_name(solver) if isinstance(solver, str) else solver
    if not isinstance(solver, Solver):
        raise InputError(f"`solver` must be a name or an instance of a Solver, not {solver!r}.")
    schedule = getattr(solver, "schedule", VE())
    if ratios is not None:
        return grids.given(ratios, schedule), [solver] * steps
    solvers = solvers_for_calls(solver, steps)
    spacing = grid if isinstance(grid, str) else solver.spacing
    return grids.grid(spacing, len(solvers), denoiser.finite_span, schedule), solvers


def _leading_tensor(denoiser: Denoiser) -> Tensor:
    """Return a weight, or if there is none the largest buffer, to take a device and dtype from."""
    weights = (weight for weight in denoiser.parameters() if weight.is_floating_point())
    if (weight := next(weights, None)) is not None:
        return weight
    buffers = (buffer for buffer in denoiser.buffers() if buffer.is_floating_point())
    return max(buffers, key=Tensor.numel, default=torch.empty(0))


def empty_batch(
    denoiser: Denoiser, shape: Sequence[int], device: torch.device | str | None
) -> Tensor:
    """Make a batch in the weights' dtype or at least float32, by default on their device."""
    if len(shape) < 2 or min(shape) < 1:
        raise InputError(f"The shape must be that of a batch, such as (64, 2), not {tuple(shape)}.")
    like = _leading_tensor(denoiser)
    dtype = torch.promote_types(like.dtype, torch.float32)
    return torch.empty(tuple(shape), dtype=dtype, device=device or like.device)


@torch.no_grad()
def sample(
    denoiser: Denoiser,
    shape: Sequence[int],
    condition: Conditioning = None,
    *,
    steps: int | None = None,
    solver: Solver | str | None = None,
    grid: Grid = None,
    generator: Randomness = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """Draw a batch of samples from a denoiser, a guided one, a posterior or a student.

    No gradients are taken. The denoiser runs in evaluation mode, so without dropout, and is then
    put back as it was. For each step, or for gradients, use `trajectory` or `solve`.

    Args:
        denoiser: The model.
        shape: The shape of the whole batch, such as (64, 3, 32, 32).
        condition: What the network is given besides: a dict of keywords, or its third argument.
        steps: The number of calls of the denoiser (NFE). By default 20, or 50 for a `Posterior`,
            or as many as a `FlowMap` was trained for.
        solver: A `Solver`, or a name such as "ddim", "heun", "dpm++2m" or "ancestral". By default
            `DEIS`; `UniPC` below 10 steps; a stochastic `Multistep` for a `Posterior`; and `Hop`
            for a `FlowMap`.
        grid: The name of a spacing of `grid`, or falling values of sigma / alpha, one for each
            step. By default, the spacing that the solver names.
        generator: A `torch.Generator` or `Draws`. By default, PyTorch's global generator.
        device: Where to sample. By default, where the denoiser's weights are.

    Returns:
        The samples, in the dtype of the weights, or in float32 if that is narrower.
    """
    x = empty_batch(require_denoiser(denoiser), shape, device)
    if steps is not None and steps < 1:
        raise InputError(f"`steps` must be at least 1, not {steps}.")
    if isinstance(student := uncompiled(denoiser), FlowMap):
        levels, solvers = _student_plan(student, steps, solver, grid)
    else:
        levels, solvers = _solver_plan(denoiser, steps, solver, grid)
    draws = as_draws(generator, x)
    with evaluating(denoiser):
        x = denoiser.start(draws.normal(x), levels[0], condition)
        return solve(denoiser, x, levels, solvers, condition, draws)
