"""The settings of the jobs that recover the user's own items: denoise, restore and fill."""

from collections.abc import Sequence
from dataclasses import dataclass

from undiffuse.settings.declaring import Limits, count, positive, setting
from undiffuse.settings.shared import (
    Batching,
    Conditioned,
    Labelled,
    Prompting,
    Reading,
)
from undiffuse.settings.types import Data, PerChannel
from undiffuse.settings.using import RUNS, STEPS


@dataclass(frozen=True, kw_only=True)
class _Posterior(Conditioned, Labelled, Batching, Reading):
    draws: int | None = setting(
        None,
        "The number of posterior samples for each item. They lie on a second axis, or one after "
        "another in a file.",
        RUNS,
    )


@dataclass(frozen=True, kw_only=True)
class Denoising(_Posterior):
    """The keywords of `Model.denoise` and `Model.denoising`."""

    noise_std: PerChannel = setting(
        None,
        "The standard deviation of the noise: one number, one for each channel, or auto. By "
        "default the model's own is used.",
    )
    uncertainty: bool = setting(
        False, "Also estimate the posterior standard deviation of each value."
    )


@dataclass(frozen=True, kw_only=True)
class _Solving(_Posterior):
    steps: int | None = setting(
        None, "The number of network calls (NFE), each with backward passes.", STEPS
    )


@dataclass(frozen=True, kw_only=True)
class Restoring(_Solving):
    """The keywords of `Model.restore`."""

    blur: float | None = setting(
        None, "Undo a Gaussian blur with this standard deviation in pixels.", positive(1000)
    )
    psf: Data | None = setting(
        None, "Undo the convolution with this point spread function: the image of a point."
    )
    downsample: int | None = setting(
        None, "Enlarge by this factor. Each measured pixel is the mean of a block.", count(64)
    )
    kspace_mask: Data | None = setting(
        None,
        "Reconstruct undersampled MRI. This mask is nonzero at the measured frequencies, with 0 at "
        "its centre. The data is complex k-space, or the zero-filled image.",
    )
    angles: int | None = setting(
        None,
        "Reconstruct parallel-beam tomography, from sinograms with this many angles over 180 "
        "degrees.",
        count(10**5),
    )
    size: int | Sequence[int] | None = setting(
        None, "The size of the items behind your own operator, if it cannot be inferred."
    )
    noise_std: float | None = setting(
        None,
        "The standard deviation of the measurement's Gaussian noise. By default it is estimated "
        "from the data, or is 0 with `noise_gain` or an operator of your own.",
        Limits(0, 1e15),
    )
    noise_gain: float = setting(
        0.0,
        "The value that one photon adds to the measurement, for photon (Poisson) noise. It is 1 "
        "for counts.",
        Limits(0, 1e15),
    )
    noise_offset: float = setting(
        0.0,
        "A camera's dark level: the value at which the noise is just `noise_std`.",
        Limits(-1e30, 1e30),
    )
    mean: bool | None = setting(
        None,
        "Give the posterior mean, which has the least error, in place of draws. It is taken over "
        "`draws` of them, by default 4 for images. The command does so unless `draws` is given.",
    )
    uncertainty: bool = setting(
        False, "Also estimate the posterior standard deviation of each value."
    )
    particles: int | None = setting(
        None,
        "The number of particles behind each draw. More are slower, and weigh separate solutions "
        "more exactly. By default only small items with a nonlinear operator have several.",
        RUNS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.noise_gain:
            self.refuse(["noise_offset"], "needs `noise_gain`")


@dataclass(frozen=True, kw_only=True)
class Filling(Prompting, _Solving):
    """The keywords of `Model.fill`."""

    mask: Data | None = setting(
        None,
        "A mask that is nonzero where to fill (inpaint): one for all items, or one for each. "
        "Missing values, such as NaN, are filled too.",
    )
    uncertainty: bool = setting(
        False, "Also estimate the posterior standard deviation of each value.", particular=True
    )
    guidance: float | None = setting(
        None,
        "The guidance scale, for a pretrained latent pipeline.",
        Limits(0, 10**6),
        particular=True,
    )
    precision: str | None = setting(
        None,
        "The precision that a pretrained latent pipeline computes in: auto, bfloat16, float16 or "
        "float32.",
        particular=True,
    )
