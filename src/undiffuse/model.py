"""`Model` and `load`: a trained model that takes and returns data in its own layout and units."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from undiffuse.jobs import export, interpolate, sample
from undiffuse.jobs.loading import open_model, preload
from undiffuse.kinds import Scores, kind_of
from undiffuse.kinds.results import DenoisingJob
from undiffuse.parts import ModelParts, info
from undiffuse.runtime.progress import track, tracking
from undiffuse.sampling.operators import Operator
from undiffuse.settings import (
    Data,
    Denoising,
    Encoding,
    Exporting,
    Filling,
    Forecasting,
    ModelSource,
    PathName,
    Placing,
    Reporting,
    Restoring,
    Sampling,
    Scoring,
    Writing,
)
from undiffuse.settings.keywords import keywords
from undiffuse.storage.folder import save_folder

__all__ = ["Model", "Scores", "load"]


class Model(ModelParts[Any]):
    """A trained model, as `train` and `load` return it. No call changes what a later one gives.

    Attributes:
        denoiser: The network with its parameterisation, a `core.Denoiser` on encoded tensors, which
            the library's solvers, guidance and likelihoods take.
        codec: The map between the data and those tensors: `encode(items)` and `decode(tensor)`.
        config: The description that the model's folder stores in config.json.
    """

    @classmethod
    def of(cls, parts: ModelParts) -> Self:
        """Wrap the parts that a job returns as a `Model`."""
        return cls(parts.config, parts.denoiser, parts.attachments)

    def __repr__(self) -> str:
        return f"<undiffuse.Model: {info.summary(self)}>"

    @keywords(Sampling, Reporting)
    def sample(self, n: int | None = None, **settings: Any) -> Any:
        """Draw samples in the training data's form and units: an array, DataFrame or DataArray."""
        with tracking("Sampling", Reporting.pop(settings)):
            return sample.writer(self, Sampling(n=n, **settings)).result()

    @keywords(Sampling)
    def stream(self, n: int | None = None, **settings: Any) -> Iterator[Any]:
        """Yield the samples that `sample` would return, a batch at a time."""
        return sample.writer(self, Sampling(n=n, **settings)).stream()

    @keywords(Sampling)
    def frames(self, n: int | None = None, **settings: Any) -> np.ndarray:
        """Return up to 50 frames of samples on their way from noise to data: (frames, n, ...)."""
        return kind_of(self).ability("frames")(sample.writer(self, Sampling(n=n, **settings)))

    @keywords(Scoring, Reporting)
    def likelihood(self, data: Data, **settings: Any) -> Scores:
        """Compute the log-likelihood of each item, in nats and in bits per dimension.

        Args:
            data: Items like the model's, from any source that `train` reads.
        """
        with tracking("Scoring", Reporting.pop(settings)):
            scoring = Scoring(**settings)
            batches = kind_of(self, scoring).ability("likelihood")(self, data, scoring)
            return Scores.join(list(track(*batches)))

    @keywords(Scoring)
    def scores(self, data: Data, **settings: Any) -> Iterator[Scores]:
        """Yield the scores that `likelihood` would return, a batch at a time.

        Args:
            data: Items like the model's.
        """
        scoring = Scoring(**settings)
        return kind_of(self, scoring).ability("likelihood")(self, data, scoring).batches

    @keywords(Denoising, Reporting)
    def denoise(self, data: Data, **settings: Any) -> Any:
        """Return the posterior mean of noisy items, in their own size, type and units.

        Args:
            data: Items like the model's; for a model of crops, of any larger size too.
        """
        reporting = Reporting.pop(settings)
        job = self.denoising(data, **settings)
        with tracking("Denoising", reporting):
            return job.result().mean

    @keywords(Denoising)
    def denoising(self, data: Data, **settings: Any) -> DenoisingJob:
        """Prepare to denoise, and return a job with more to give than the mean.

        The job's `error()` estimates the error that is left, and its `result()` holds the mean, the
        posterior samples and the uncertainty.

        Args:
            data: Noisy items, in any form that `denoise` takes.
        """
        denoising = Denoising(**settings)
        return kind_of(self, denoising).ability("denoise")(self, data, denoising)

    @keywords(Filling, Reporting)
    def fill(self, data: Data, mask: Data | None = None, **settings: Any) -> Any:
        """Fill in the missing or masked values of items (inpainting, or imputation).

        Each gap gets a posterior sample. Without `draws`, a model of a table or of data with gaps
        gives its best guess instead. With `uncertainty`, the result is a `Filled`, which holds the
        `values` and their `uncertainty`.

        Args:
            data: Items or rows like the model's, with NaN or empty cells where nothing is known.
        """
        reporting = Reporting.pop(settings)
        filling = Filling(mask=mask, **settings)
        job = kind_of(self, filling).ability("fill")(self, data, filling)
        for notice in job.notices:
            warnings.warn(notice, stacklevel=3)
        with tracking("Filling", reporting):
            return job.result()

    @keywords(Forecasting, Reporting)
    def forecast(self, data: Data, **settings: Any) -> Any:
        """Forecast time series, and return a DataFrame of quantiles or of sample paths.

        Args:
            data: The history: a DataFrame or a table's file, with the model's columns.
        """
        reporting = Reporting.pop(settings)
        forecasting = Forecasting(**settings)
        job = kind_of(self, forecasting).ability("forecast")(self, data, forecasting)
        for notice in job.notices:
            warnings.warn(notice, stacklevel=3)
        with tracking("Forecasting", reporting):
            return job.result()

    @keywords(Restoring, Reporting)
    def restore(
        self,
        observed: Data,
        operator: Operator | None = None,
        noise_std: float | None = None,
        **settings: Any,
    ) -> Any:
        """Sample items x, given observed = operator(x) + noise, all in the data's units.

        This solves inverse problems: deblurring, super-resolution, MRI, tomography or your own.
        With `uncertainty`, the result is a `Restored`, which holds the `values` and their
        `uncertainty`.

        Args:
            observed: The measurements, laid out as the operator's results or as the data. NaN marks
                a value that was not measured.
            operator: Any differentiable function of a tensor with its channels first, (B, C,
                *spatial). Without one, `blur`, `psf`, `downsample`, `kspace_mask` or `angles` says
                how the items were measured.
        """
        reporting = Reporting.pop(settings)
        restoring = Restoring(noise_std=noise_std, **settings)
        job = kind_of(self, restoring).ability("restore")(self, observed, operator, restoring)
        for notice in job.notices:
            warnings.warn(notice, stacklevel=3)
        with tracking("Restoring", reporting):
            return job.result()

    @keywords(Encoding)
    def encode(self, items: Data, **settings: Any) -> np.ndarray:
        """Return the standard normal noise that the probability flow ODE maps to each item.

        Args:
            items: An array of items of the model's shape.
        """
        return kind_of(self).ability("encode")(self, items, Encoding(**settings))

    @keywords(Encoding)
    def decode(self, noise: Data, **settings: Any) -> np.ndarray:
        """Return the items that the probability flow ODE maps noise to. This inverts `encode`.

        Args:
            noise: Standard normal noise, laid out as the items.
        """
        return sample.writer(self, interpolate.decoding(noise, Encoding(**settings))).result()

    @keywords(Encoding)
    def interpolate(self, first: Data, second: Data, n: int = 8, **settings: Any) -> np.ndarray:
        """Return items on a path from one item to another, by interpolating their noises.

        Args:
            first: The item to start from.
            second: The item to end at.
            n: The number of items, with both ends.
        """
        sampling = interpolate.between(self, first, second, n, Encoding(**settings))
        return sample.writer(self, sampling).result()

    @keywords(Exporting)
    def export(self, path: PathName, **settings: Any) -> dict[str, list[int]]:
        """Export a LoRA or a fine-tuned checkpoint for diffusers, or a student to ONNX.

        For ONNX, the result gives each input's shape without the batch axis.

        Args:
            path: The folder for diffusers, or the file that ends in .onnx.
        """
        return export.export(self, Path(path), Exporting(**settings))

    @keywords(Writing)
    def save(self, path: PathName, **settings: Any) -> None:
        """Save the model to a folder, which `load` opens.

        Args:
            path: The folder to write.
        """
        save_folder(Path(path), self, Writing(**settings).force)

    def compile(self) -> Self:
        """Compile the network for sampling, with its weights frozen. The first call is slow."""
        sample.compile_for_sampling(self)
        return self

    def info(self) -> dict[str, Any]:
        """Return a dictionary that describes the model and how it was trained."""
        return info.info(self)


@keywords(Placing)
def load(source: ModelSource, *, network: nn.Module | None = None, **settings: Any) -> Model:
    """Load a model from a folder or from the Hugging Face Hub, or wrap a diffusers pipeline.

    Args:
        source: A model folder, a diffusers folder, a .safetensors checkpoint or a Hub id. A loaded
            diffusers pipeline is used as it stands, on its own device.
        network: An instance of your own network, if the model was trained with one.
    """
    model = Model.of(open_model(source, Placing(**settings).device, network))
    preload(model)
    return model
