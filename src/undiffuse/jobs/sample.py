"""The job behind `sample`: from a model and settings to samples, in memory or in a file."""

from collections import deque
from pathlib import Path
from typing import Any

from undiffuse.files.disk.output import refuse_existing
from undiffuse.jobs.loading import with_guide
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.parts.generation import Generation, Writer
from undiffuse.runtime import processes
from undiffuse.settings import Sampling

FILE_COUNT = 16  # The samples in a file, if nothing says how many.


def unusual_seed(seed: int) -> int:
    """Return a seed far from any that a user is likely to give, so that its noises are fresh."""
    return seed ^ 2**62


def generation(model: ModelParts, settings: Sampling) -> Generation:
    """Return the model's `Generation` for a user's call, with all its settings checked."""
    samples = kind_of(model, settings).generation(model, with_guide(settings, model.device))
    samples.plan  # noqa: B018
    return samples


def writer(model: ModelParts, settings: Sampling) -> Writer:
    """Return the writer of the samples that a user's call asks for."""
    return generation(model, settings).writer()


def compile_for_sampling(model: ModelParts) -> None:
    model.denoiser.network.compile(options={"freezing": True})


def write_samples(
    model: ModelParts, settings: Sampling, output: Path, force: bool
) -> dict[str, Any]:
    """Write samples to `output`, and return their shape and type. Processes share the work."""
    samples = generation(model, settings)
    if not (settings.n or samples.default_count):
        samples = samples.with_settings(n=FILE_COUNT)
    with processes.sharing(model.device):
        writer = samples.writer()
        processes.first(lambda: refuse_existing(output, force))
        if processes.team.rank == 0:
            writer.write(output)
        elif output.suffix.lower() != ".gif":  # The first process makes a film alone.
            deque(writer.batches, maxlen=0)
    return {"shape": list(writer.shape), "dtype": writer.dtype}
