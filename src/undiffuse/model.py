"""`Model` and `load`: a trained model as its user sees it, in the data's own layout and units."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import nn

from undiffuse.jobs import info, interpolate, sample
from undiffuse.jobs.loading import open_model, preload
from undiffuse.kinds import Scores, kind_of
from undiffuse.kinds.results import DenoisingJob
from undiffuse.parts import ModelParts
from undiffuse.runtime.progress import track, tracking
from undiffuse.sampling.operators import Operator
from undiffuse.settings import (
    Data,
    Denoising,
    Encoding,
    Exporting,
    Filling,
    Forecasting,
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
    """What `train` and `load` return. No call changes what a later one gives."""

    @classmethod
    def of(cls, parts: ModelParts) -> Self:
        """The model of a job's result."""
        return cls(parts.config, parts.denoiser, parts.attachments)

    def __repr__(self) -> str:
        return f"<undiffuse.Model: {info.summary(self)}>"

    @keywords(Sampling, Reporting)
    def sample(self, n: int | None = None, **settings: Any) -> Any:
        """New items in the training data's form and units: an array, DataFrame or DataArray."""
        with tracking("Sampling", Reporting.pop(settings)):
            return sample.writer(self, Sampling(n=n, **settings)).result()

    @keywords(Sampling)
    def stream(self, n: int | None = None, **settings: Any) -> Iterator[Any]:
        """The items of `sample`, a batch at a time."""
        return sample.writer(self, Sampling(n=n, **settings)).stream()

    @keywords(Sampling)
    def frames(self, n: int | None = None, **settings: Any) -> np.ndarray:
        """The items of `sample` from noise to data, in up to 50 frames: (frames, n, ...)."""
        return kind_of(self).ability("frames")(sample.writer(self, Sampling(n=n, **settings)))

    @keywords(Scoring, Reporting)
    def likelihood(self, data: Data, **settings: Any) -> Scores:
        """The log-density of each item.

        Args:
            data: Items like the model's, from any source that `train` reads.
        """
        with tracking("Scoring", Reporting.pop(settings)):
            scoring = Scoring(**settings)
            batches = kind_of(self, scoring).ability("likelihood")(self, data, scoring)
            return Scores.join(list(track(*batches)))

    @keywords(Scoring)
    def scores(self, data: Data, **settings: Any) -> Iterator[Scores]:
        """The scores of `likelihood`, a batch at a time.

        Args:
            data: Items like the model's.
        """
        scoring = Scoring(**settings)
        return kind_of(self, scoring).ability("likelihood")(self, data, scoring).batches

    @keywords(Denoising, Reporting)
    def denoise(self, data: Data, **settings: Any) -> Any:
        """The posterior mean of noisy items, in their own size, type and units.

        Args:
            data: Items like the model's; for a model of crops, of any larger size too.
        """
        reporting = Reporting.pop(settings)
        job = self.denoising(data, **settings)
        with tracking("Denoising", reporting):
            return job.result().mean

    @keywords(Denoising)
    def denoising(self, data: Data, **settings: Any) -> DenoisingJob:
        """`denoise` as a job: with `error()`, and a `result()` that holds draws and uncertainty.

        Args:
            data: As for `denoise`.
        """
        denoising = Denoising(**settings)
        return kind_of(self, denoising).ability("denoise")(self, data, denoising)

    @keywords(Filling, Reporting)
    def fill(self, data: Data, mask: Data | None = None, **settings: Any) -> Any:
        """The items with a sample in each gap.

        Without `draws`, a model of a table or of data with gaps gives best guesses. With
        `uncertainty`, the result is a `Filled`, which has those `values` and their `uncertainty`.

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
        """The next steps of series, as a DataFrame of quantiles or of paths.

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

    @keywords(Restoring)
    def restore(
        self, observed: Data, operator: Operator, noise_std: float = 0.0, **settings: Any
    ) -> np.ndarray:
        """Samples of items x, given observed = operator(x) + Gaussian noise, in the data's units.

        Args:
            observed: Laid out as the operator's results are, or as the data is.
            operator: Any linear function of a tensor with its channels first: (B, C, *spatial).
            noise_std: The deviation of the noise in `observed`.
        """
        restoring = Restoring(**settings)
        return kind_of(self, restoring).ability("restore")(
            self, observed, operator, noise_std, restoring
        )

    @keywords(Encoding)
    def encode(self, items: Data, **settings: Any) -> np.ndarray:
        """The standard normal noise that the ODE carries to each item, laid out as they are.

        Args:
            items: An array of items of the model's shape.
        """
        return kind_of(self).ability("encode")(self, items, Encoding(**settings))

    @keywords(Encoding)
    def decode(self, noise: Data, **settings: Any) -> np.ndarray:
        """The inverse of `encode`.

        Args:
            noise: Standard normal noise, laid out as the items.
        """
        return sample.writer(self, interpolate.decoding(noise, Encoding(**settings))).result()

    @keywords(Encoding)
    def interpolate(self, first: Data, second: Data, n: int = 8, **settings: Any) -> np.ndarray:
        """Items from one to another, through their noises.

        Args:
            first: The item to start from.
            second: The item to end at.
            n: How many, both ends included.
        """
        sampling = interpolate.between(self, first, second, n, Encoding(**settings))
        return sample.writer(self, sampling).result()

    @keywords(Exporting)
    def export(self, path: PathName, **settings: Any) -> dict[str, list[int]]:
        """Write a student as an ONNX file, and give each input's shape without the batch's axis.

        Args:
            path: The file, which ends in .onnx.
        """
        return kind_of(self).ability("export")(self, Path(path), Exporting(**settings))

    @keywords(Writing)
    def save(self, path: PathName, **settings: Any) -> None:
        """Write a model folder.

        Args:
            path: The folder.
        """
        save_folder(Path(path), self, Writing(**settings).force)

    def compile(self) -> Self:
        """Compile the network for sampling, with its weights frozen. The first call is slow."""
        sample.compile_for_sampling(self)
        return self

    def info(self) -> dict[str, Any]:
        """What the model is, and how it was trained."""
        return info.info(self)

    @property
    def caveat(self) -> str | None:
        """What its samples lack, if anything is known to."""
        return kind_of(self).caveat(self)


@keywords(Placing)
def load(source: PathName, *, network: nn.Module | None = None, **settings: Any) -> Model:
    """Open a model.

    Args:
        source: A model folder, a diffusers folder or a Hub id.
        network: For a model that was trained with a network of your own, an instance of it.
    """
    model = Model.of(open_model(source, Placing(**settings).device, network))
    preload(model)
    return model
