"""Sampling."""

from pathlib import Path
from typing import Any

from undiffuse.files.disk.output import refuse_existing
from undiffuse.jobs.loading import with_guide
from undiffuse.kinds import kind_of
from undiffuse.parts import ModelParts
from undiffuse.parts.generation import Generation
from undiffuse.runtime import processes
from undiffuse.runtime.progress import Track
from undiffuse.settings import Sampling

FILE_COUNT = 16  # The samples in a file, if nothing says how many.


def unusual(seed: int) -> int:
    """A seed apart from any that a user is likely to give, so that its noises are fresh."""
    return seed ^ 2**62


def generation(model: ModelParts, settings: Sampling) -> Generation:
    return kind_of(model, settings).generation(model, with_guide(settings, model.device)).for_user()


def compile_for_sampling(model: ModelParts) -> None:
    model.denoiser.network.compile(options={"freezing": True})


def write_samples(
    model: ModelParts, settings: Sampling, output: Path, force: bool, track: Track
) -> dict[str, Any]:
    """Write samples to `output`, and give their shape and type. Processes share the work."""
    samples = generation(model, settings)
    if samples.stated_count is None:
        samples = samples.varied(n=FILE_COUNT)
    with processes.sharing(model.device):
        processes.first(lambda: refuse_existing(output, force))
        if processes.team.rank == 0:
            samples.write(output, track)
        else:
            samples.assist(output)
    return samples.describe()
