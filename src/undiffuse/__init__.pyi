# Generated from undiffuse.settings by `make stubs`. Do not edit.

from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Self

from numpy import ndarray
from torch import Tensor
from torch.nn import Module

from undiffuse.api import TrainingProgress
from undiffuse.errors import InputError
from undiffuse.kinds.results import DenoisingJob, Scores
from undiffuse.parts import ModelParts
from undiffuse.runtime.progress import Progress
from undiffuse.sampling import Solver
from undiffuse.settings.types import Array, Loader, Pipeline

__version__: str
__all__ = [
    'InputError',
    'Model',
    'Progress',
    'TrainingProgress',
    'calibrate',
    'distill',
    'evaluate',
    'load',
    'train',
]

class Model(ModelParts[Any]):
    """A trained model, as `train` and `load` return it. No call changes what a later one gives.

    Attributes:
        denoiser: The network with its parameterisation, a `core.Denoiser` on encoded tensors, which
            the library's solvers, guidance and likelihoods take.
        codec: The map between the data and those tensors: `encode(items)` and `decode(tensor)`.
        config: The description that the model's folder stores in config.json.
    """

    def __repr__(
        self,
    ) -> str:
        """Return repr(self).
        """

    def sample(
        self,
        n: int | None = None,
        *,
        steps: int | None = None,
        draws: int | None = None,
        noise: str | PathLike[str] | Array | Loader | None = None,
        from_: str | PathLike[str] | Array | Loader | None = None,
        strength: float | None = None,
        given: list[str] | Mapping[Any, Any] | str | PathLike[str] | Array | Loader | None = None,
        solver: str | Solver | None = None,
        wrap: Callable[[Any], Any] | None = None,
        reward: Callable[[Any], Any] | None = None,
        particles: int | None = None,
        grid: str | Sequence[float] | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        variance: str | None = None,
        tolerance: float | None = None,
        clip: bool | None = None,
        precision: str | None = None,
        style: str | None = None,
        prompt: str | Sequence[str] | None = None,
        lora: list[str] | str | PathLike[str] | None = None,
        negative_prompt: str | None = None,
        size: str | int | tuple[int, int] | None = None,
        guidance: float | None = None,
        guide: str | PathLike[str] | Model | Pipeline | None = None,
        guidance_interval: tuple[float, float] | None = None,
        start: str | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        progress: bool = True,
        callback: Callable[[Any], object] | None = None,
    ) -> Any:
        """Draw samples in the training data's form and units: an array, DataFrame or DataArray.

        Args:
            n: The number of samples. By default there is one for each noise, condition, prompt
                or image that is given. Must be from 1 to 10,000,000,000.
            steps: The number of network calls (NFE) for each sample. Must be from 1 to 100,000.
            draws: The number of samples for each condition. They get an axis of their own. Must
                be from 1 to 1,000,000.
            noise: Standard normal noise to start from, in the shape of the samples.
            from_: One or more images or items to edit (image-to-image), in place of pure noise.
            strength: The fraction of the steps to redo when editing with `from_`. The default
                is 0.6. Must be from 0 to 1.
            given: Conditions on a table's rows, such as sex=Female, age>=65 or state=CA|NY; or
                a table of given values, with a row for each sample.
            solver: The solver, or sampler. Deterministic: deis, unipc, dpm++2m, dpm++3m, heun,
                ddim, euler, angular, adaptive, calibrated. Stochastic: dpm++2m-sde, ancestral,
                euler-maruyama, churn, langevin. Python also takes a sampling.Solver of your
                own.
            wrap: Your own guidance: a function from the model's denoiser to the one to sample
                with.
            reward: A function r to steer by, so that samples follow p(x) exp(r(x)). It takes a
                float tensor of items, in the layout and units of samples, and returns a number
                for each.
            particles: The number of particles behind each sample with a `reward`. One is plain
                guidance, and more are more exact. The default is 8. Must be from 1 to 10,000.
            grid: The noise levels that the solver visits: auto, karras, log-snr, time, angle,
                short, checkpoint (a pipeline's own), or decreasing values such as 15,5,1,0.2.
            eta: The amount of fresh noise that the solver adds at each step. Must be from 0 to
                1,000,000.
            gamma: The fraction of fresh noise between the steps of a ctm or meanflow student.
                Must be from 0 to 1.
            variance: The variance of the ancestral solver's steps: posterior or beta.
            tolerance: The error that the adaptive solver allows in each step. Must be above 0
                and at most 1,000,000.
            clip: Clip each step's estimate of the clean item to the range of the data.
            precision: The precision that the network computes in: auto, bfloat16, float16 or
                float32. The default is float32, except for tables.
            style: The form of a table's values: typed columns (the default), text as the data
                spelt it, or cells for Excel.
            prompt: The text that describes the image, for a text-to-image model. Python also
                takes a list of texts.
            lora: A LoRA for a published pipeline: its file, folder or Hub id, and any scale
                after a colon, as style.safetensors:0.8.
            negative_prompt: The text that guidance steers away from, for a text-to-image model.
            size: The image size, for a pretrained latent pipeline: height and width, as
                512x768, or one side.
            guidance: The guidance scale. 1 is unguided, and higher values give more typical and
                less varied samples. By default the model's own is used. Must be from -1,000,000
                to 1,000,000.
            guide: A weaker model to guide away from (autoguidance).
            guidance_interval: Apply guidance only between these two noise levels, sigma /
                alpha.
            start: What sampling starts from: the gaussian at the highest noise level, or the
                mixture that a model of small images has fitted, at a lower one. By default the
                mixture, if there is one.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
            progress: Show a progress bar on standard error during a long call.
            callback: A function to call after each step of the work. It is given an
                `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
        """

    def stream(
        self,
        n: int | None = None,
        *,
        steps: int | None = None,
        draws: int | None = None,
        noise: str | PathLike[str] | Array | Loader | None = None,
        from_: str | PathLike[str] | Array | Loader | None = None,
        strength: float | None = None,
        given: list[str] | Mapping[Any, Any] | str | PathLike[str] | Array | Loader | None = None,
        solver: str | Solver | None = None,
        wrap: Callable[[Any], Any] | None = None,
        reward: Callable[[Any], Any] | None = None,
        particles: int | None = None,
        grid: str | Sequence[float] | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        variance: str | None = None,
        tolerance: float | None = None,
        clip: bool | None = None,
        precision: str | None = None,
        style: str | None = None,
        prompt: str | Sequence[str] | None = None,
        lora: list[str] | str | PathLike[str] | None = None,
        negative_prompt: str | None = None,
        size: str | int | tuple[int, int] | None = None,
        guidance: float | None = None,
        guide: str | PathLike[str] | Model | Pipeline | None = None,
        guidance_interval: tuple[float, float] | None = None,
        start: str | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> Iterator[Any]:
        """Yield the samples that `sample` would return, a batch at a time.

        Args:
            n: The number of samples. By default there is one for each noise, condition, prompt
                or image that is given. Must be from 1 to 10,000,000,000.
            steps: The number of network calls (NFE) for each sample. Must be from 1 to 100,000.
            draws: The number of samples for each condition. They get an axis of their own. Must
                be from 1 to 1,000,000.
            noise: Standard normal noise to start from, in the shape of the samples.
            from_: One or more images or items to edit (image-to-image), in place of pure noise.
            strength: The fraction of the steps to redo when editing with `from_`. The default
                is 0.6. Must be from 0 to 1.
            given: Conditions on a table's rows, such as sex=Female, age>=65 or state=CA|NY; or
                a table of given values, with a row for each sample.
            solver: The solver, or sampler. Deterministic: deis, unipc, dpm++2m, dpm++3m, heun,
                ddim, euler, angular, adaptive, calibrated. Stochastic: dpm++2m-sde, ancestral,
                euler-maruyama, churn, langevin. Python also takes a sampling.Solver of your
                own.
            wrap: Your own guidance: a function from the model's denoiser to the one to sample
                with.
            reward: A function r to steer by, so that samples follow p(x) exp(r(x)). It takes a
                float tensor of items, in the layout and units of samples, and returns a number
                for each.
            particles: The number of particles behind each sample with a `reward`. One is plain
                guidance, and more are more exact. The default is 8. Must be from 1 to 10,000.
            grid: The noise levels that the solver visits: auto, karras, log-snr, time, angle,
                short, checkpoint (a pipeline's own), or decreasing values such as 15,5,1,0.2.
            eta: The amount of fresh noise that the solver adds at each step. Must be from 0 to
                1,000,000.
            gamma: The fraction of fresh noise between the steps of a ctm or meanflow student.
                Must be from 0 to 1.
            variance: The variance of the ancestral solver's steps: posterior or beta.
            tolerance: The error that the adaptive solver allows in each step. Must be above 0
                and at most 1,000,000.
            clip: Clip each step's estimate of the clean item to the range of the data.
            precision: The precision that the network computes in: auto, bfloat16, float16 or
                float32. The default is float32, except for tables.
            style: The form of a table's values: typed columns (the default), text as the data
                spelt it, or cells for Excel.
            prompt: The text that describes the image, for a text-to-image model. Python also
                takes a list of texts.
            lora: A LoRA for a published pipeline: its file, folder or Hub id, and any scale
                after a colon, as style.safetensors:0.8.
            negative_prompt: The text that guidance steers away from, for a text-to-image model.
            size: The image size, for a pretrained latent pipeline: height and width, as
                512x768, or one side.
            guidance: The guidance scale. 1 is unguided, and higher values give more typical and
                less varied samples. By default the model's own is used. Must be from -1,000,000
                to 1,000,000.
            guide: A weaker model to guide away from (autoguidance).
            guidance_interval: Apply guidance only between these two noise levels, sigma /
                alpha.
            start: What sampling starts from: the gaussian at the highest noise level, or the
                mixture that a model of small images has fitted, at a lower one. By default the
                mixture, if there is one.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
        """

    def frames(
        self,
        n: int | None = None,
        *,
        steps: int | None = None,
        draws: int | None = None,
        noise: str | PathLike[str] | Array | Loader | None = None,
        from_: str | PathLike[str] | Array | Loader | None = None,
        strength: float | None = None,
        given: list[str] | Mapping[Any, Any] | str | PathLike[str] | Array | Loader | None = None,
        solver: str | Solver | None = None,
        wrap: Callable[[Any], Any] | None = None,
        reward: Callable[[Any], Any] | None = None,
        particles: int | None = None,
        grid: str | Sequence[float] | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        variance: str | None = None,
        tolerance: float | None = None,
        clip: bool | None = None,
        precision: str | None = None,
        style: str | None = None,
        prompt: str | Sequence[str] | None = None,
        lora: list[str] | str | PathLike[str] | None = None,
        negative_prompt: str | None = None,
        size: str | int | tuple[int, int] | None = None,
        guidance: float | None = None,
        guide: str | PathLike[str] | Model | Pipeline | None = None,
        guidance_interval: tuple[float, float] | None = None,
        start: str | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> ndarray:
        """Return up to 50 frames of samples on their way from noise to data: (frames, n, ...).

        Args:
            n: The number of samples. By default there is one for each noise, condition, prompt
                or image that is given. Must be from 1 to 10,000,000,000.
            steps: The number of network calls (NFE) for each sample. Must be from 1 to 100,000.
            draws: The number of samples for each condition. They get an axis of their own. Must
                be from 1 to 1,000,000.
            noise: Standard normal noise to start from, in the shape of the samples.
            from_: One or more images or items to edit (image-to-image), in place of pure noise.
            strength: The fraction of the steps to redo when editing with `from_`. The default
                is 0.6. Must be from 0 to 1.
            given: Conditions on a table's rows, such as sex=Female, age>=65 or state=CA|NY; or
                a table of given values, with a row for each sample.
            solver: The solver, or sampler. Deterministic: deis, unipc, dpm++2m, dpm++3m, heun,
                ddim, euler, angular, adaptive, calibrated. Stochastic: dpm++2m-sde, ancestral,
                euler-maruyama, churn, langevin. Python also takes a sampling.Solver of your
                own.
            wrap: Your own guidance: a function from the model's denoiser to the one to sample
                with.
            reward: A function r to steer by, so that samples follow p(x) exp(r(x)). It takes a
                float tensor of items, in the layout and units of samples, and returns a number
                for each.
            particles: The number of particles behind each sample with a `reward`. One is plain
                guidance, and more are more exact. The default is 8. Must be from 1 to 10,000.
            grid: The noise levels that the solver visits: auto, karras, log-snr, time, angle,
                short, checkpoint (a pipeline's own), or decreasing values such as 15,5,1,0.2.
            eta: The amount of fresh noise that the solver adds at each step. Must be from 0 to
                1,000,000.
            gamma: The fraction of fresh noise between the steps of a ctm or meanflow student.
                Must be from 0 to 1.
            variance: The variance of the ancestral solver's steps: posterior or beta.
            tolerance: The error that the adaptive solver allows in each step. Must be above 0
                and at most 1,000,000.
            clip: Clip each step's estimate of the clean item to the range of the data.
            precision: The precision that the network computes in: auto, bfloat16, float16 or
                float32. The default is float32, except for tables.
            style: The form of a table's values: typed columns (the default), text as the data
                spelt it, or cells for Excel.
            prompt: The text that describes the image, for a text-to-image model. Python also
                takes a list of texts.
            lora: A LoRA for a published pipeline: its file, folder or Hub id, and any scale
                after a colon, as style.safetensors:0.8.
            negative_prompt: The text that guidance steers away from, for a text-to-image model.
            size: The image size, for a pretrained latent pipeline: height and width, as
                512x768, or one side.
            guidance: The guidance scale. 1 is unguided, and higher values give more typical and
                less varied samples. By default the model's own is used. Must be from -1,000,000
                to 1,000,000.
            guide: A weaker model to guide away from (autoguidance).
            guidance_interval: Apply guidance only between these two noise levels, sigma /
                alpha.
            start: What sampling starts from: the gaussian at the highest noise level, or the
                mixture that a model of small images has fitted, at a lower one. By default the
                mixture, if there is one.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
        """

    def likelihood(
        self,
        data: str | PathLike[str] | Array | Loader,
        *,
        steps: int | None = None,
        method: str | None = None,
        variance: str | None = None,
        probes: int | None = None,
        tolerance: float | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        key: str | None = None,
        axes: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: str | float | None = None,
        header: int | None = None,
        progress: bool = True,
        callback: Callable[[Any], object] | None = None,
    ) -> Scores:
        """Compute the log-likelihood of each item, in nats and in bits per dimension.

        Args:
            data: Items like the model's, from any source that `train` reads.
            steps: The number of noise levels at which elbo evaluates each item. Must be from 2
                to 100,000.
            method: The estimator: ode, or elbo for a lower bound. The default is elbo for
                integer data, and otherwise ode.
            variance: The variance of the reverse steps in a DDPM's elbo: beta or posterior.
            probes: The number of random probes with which ode estimates the divergence. Must be
                from 1 to 100,000.
            tolerance: The error that ode allows in each step. Must be above 0 and at most
                1,000,000.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
            key: The name of the array, variable or sheet to read from a file, or of the entry
                in a Dataset's dicts. Several variables, as a,b, become channels.
            axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
                default the file's own is used.
            encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
            delimiter: The character between a table's cells, such as ; or tab.
            decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
            dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
            missing: The value that marks missing data, such as -999. NaN and empty cells always
                do.
            header: The number of the line that holds a table's column names. Must be from 1 to
                1,000,000.
            progress: Show a progress bar on standard error during a long call.
            callback: A function to call after each step of the work. It is given an
                `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
        """

    def scores(
        self,
        data: str | PathLike[str] | Array | Loader,
        *,
        steps: int | None = None,
        method: str | None = None,
        variance: str | None = None,
        probes: int | None = None,
        tolerance: float | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        key: str | None = None,
        axes: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: str | float | None = None,
        header: int | None = None,
    ) -> Iterator[Scores]:
        """Yield the scores that `likelihood` would return, a batch at a time.

        Args:
            data: Items like the model's.
            steps: The number of noise levels at which elbo evaluates each item. Must be from 2
                to 100,000.
            method: The estimator: ode, or elbo for a lower bound. The default is elbo for
                integer data, and otherwise ode.
            variance: The variance of the reverse steps in a DDPM's elbo: beta or posterior.
            probes: The number of random probes with which ode estimates the divergence. Must be
                from 1 to 100,000.
            tolerance: The error that ode allows in each step. Must be above 0 and at most
                1,000,000.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
            key: The name of the array, variable or sheet to read from a file, or of the entry
                in a Dataset's dicts. Several variables, as a,b, become channels.
            axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
                default the file's own is used.
            encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
            delimiter: The character between a table's cells, such as ; or tab.
            decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
            dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
            missing: The value that marks missing data, such as -999. NaN and empty cells always
                do.
            header: The number of the line that holds a table's column names. Must be from 1 to
                1,000,000.
        """

    def denoise(
        self,
        data: str | PathLike[str] | Array | Loader,
        *,
        noise_std: float | Sequence[float] | str | None = None,
        uncertainty: bool = False,
        draws: int | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        key: str | None = None,
        axes: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: str | float | None = None,
        header: int | None = None,
        progress: bool = True,
        callback: Callable[[Any], object] | None = None,
    ) -> Any:
        """Return the posterior mean of noisy items, in their own size, type and units.

        Args:
            data: Items like the model's; for a model of crops, of any larger size too.
            noise_std: The standard deviation of the noise: one number, one for each channel, or
                auto. By default the model's own is used.
            uncertainty: Also estimate the posterior standard deviation of each value.
            draws: The number of posterior samples for each item. They lie on a second axis, or
                one after another in a file. Must be from 1 to 10,000.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
            key: The name of the array, variable or sheet to read from a file, or of the entry
                in a Dataset's dicts. Several variables, as a,b, become channels.
            axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
                default the file's own is used.
            encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
            delimiter: The character between a table's cells, such as ; or tab.
            decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
            dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
            missing: The value that marks missing data, such as -999. NaN and empty cells always
                do.
            header: The number of the line that holds a table's column names. Must be from 1 to
                1,000,000.
            progress: Show a progress bar on standard error during a long call.
            callback: A function to call after each step of the work. It is given an
                `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
        """

    def denoising(
        self,
        data: str | PathLike[str] | Array | Loader,
        *,
        noise_std: float | Sequence[float] | str | None = None,
        uncertainty: bool = False,
        draws: int | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        key: str | None = None,
        axes: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: str | float | None = None,
        header: int | None = None,
    ) -> DenoisingJob:
        """Prepare to denoise, and return a job with more to give than the mean.

        The job's `error()` estimates the error that is left, and its `result()` holds the mean, the
        posterior samples and the uncertainty.

        Args:
            data: Noisy items, in any form that `denoise` takes.
            noise_std: The standard deviation of the noise: one number, one for each channel, or
                auto. By default the model's own is used.
            uncertainty: Also estimate the posterior standard deviation of each value.
            draws: The number of posterior samples for each item. They lie on a second axis, or
                one after another in a file. Must be from 1 to 10,000.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
            key: The name of the array, variable or sheet to read from a file, or of the entry
                in a Dataset's dicts. Several variables, as a,b, become channels.
            axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
                default the file's own is used.
            encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
            delimiter: The character between a table's cells, such as ; or tab.
            decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
            dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
            missing: The value that marks missing data, such as -999. NaN and empty cells always
                do.
            header: The number of the line that holds a table's column names. Must be from 1 to
                1,000,000.
        """

    def fill(
        self,
        data: str | PathLike[str] | Array | Loader,
        mask: str | PathLike[str] | Array | Loader | None = None,
        *,
        steps: int | None = None,
        uncertainty: bool = False,
        guidance: float | None = None,
        precision: str | None = None,
        prompt: str | Sequence[str] | None = None,
        lora: list[str] | str | PathLike[str] | None = None,
        negative_prompt: str | None = None,
        draws: int | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        key: str | None = None,
        axes: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: str | float | None = None,
        header: int | None = None,
        progress: bool = True,
        callback: Callable[[Any], object] | None = None,
    ) -> Any:
        """Fill in the missing or masked values of items (inpainting, or imputation).

        Each gap gets a posterior sample. Without `draws`, a model of a table or of data with gaps
        gives its best guess instead. With `uncertainty`, the result is a `Filled`, which holds the
        `values` and their `uncertainty`.

        Args:
            data: Items or rows like the model's, with NaN or empty cells where nothing is known.
            steps: The number of network calls (NFE), each with backward passes. Must be from 1
                to 100,000.
            mask: A mask that is nonzero where to fill (inpaint): one for all items, or one for
                each. Missing values, such as NaN, are filled too.
            uncertainty: Also estimate the posterior standard deviation of each value.
            guidance: The guidance scale, for a pretrained latent pipeline. Must be from 0 to
                1,000,000.
            precision: The precision that a pretrained latent pipeline computes in: auto,
                bfloat16, float16 or float32.
            prompt: The text that describes the image, for a text-to-image model. Python also
                takes a list of texts.
            lora: A LoRA for a published pipeline: its file, folder or Hub id, and any scale
                after a colon, as style.safetensors:0.8.
            negative_prompt: The text that guidance steers away from, for a text-to-image model.
            draws: The number of posterior samples for each item. They lie on a second axis, or
                one after another in a file. Must be from 1 to 10,000.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
            key: The name of the array, variable or sheet to read from a file, or of the entry
                in a Dataset's dicts. Several variables, as a,b, become channels.
            axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
                default the file's own is used.
            encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
            delimiter: The character between a table's cells, such as ; or tab.
            decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
            dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
            missing: The value that marks missing data, such as -999. NaN and empty cells always
                do.
            header: The number of the line that holds a table's column names. Must be from 1 to
                1,000,000.
            progress: Show a progress bar on standard error during a long call.
            callback: A function to call after each step of the work. It is given an
                `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
        """

    def forecast(
        self,
        data: str | PathLike[str] | Array | Loader,
        *,
        steps: int | None = None,
        quantiles: str | float | Sequence[float | str] | None = None,
        draws: int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        key: str | None = None,
        axes: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: str | float | None = None,
        header: int | None = None,
        progress: bool = True,
        callback: Callable[[Any], object] | None = None,
    ) -> Any:
        """Forecast time series, and return a DataFrame of quantiles or of sample paths.

        Args:
            data: The history: a DataFrame or a table's file, with the model's columns.
            steps: The number of network calls (NFE) for each sample. Must be from 1 to 100,000.
            quantiles: The quantiles to forecast, each in a column of that name. The default is
                0.1,0.5,0.9.
            draws: Return this many sample paths in place of quantiles. With `quantiles`,
                compute those from this many paths. Must be from 1 to 1,000,000.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
            key: The name of the array, variable or sheet to read from a file, or of the entry
                in a Dataset's dicts. Several variables, as a,b, become channels.
            axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
                default the file's own is used.
            encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
            delimiter: The character between a table's cells, such as ; or tab.
            decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
            dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
            missing: The value that marks missing data, such as -999. NaN and empty cells always
                do.
            header: The number of the line that holds a table's column names. Must be from 1 to
                1,000,000.
            progress: Show a progress bar on standard error during a long call.
            callback: A function to call after each step of the work. It is given an
                `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
        """

    def restore(
        self,
        observed: str | PathLike[str] | Array | Loader,
        operator: Callable[[Tensor], Tensor] | None = None,
        noise_std: float | None = None,
        *,
        steps: int | None = None,
        blur: float | None = None,
        psf: str | PathLike[str] | Array | Loader | None = None,
        downsample: int | None = None,
        kspace_mask: str | PathLike[str] | Array | Loader | None = None,
        angles: int | None = None,
        size: int | Sequence[int] | None = None,
        noise_gain: float = 0.0,
        noise_offset: float = 0.0,
        mean: bool | None = None,
        uncertainty: bool = False,
        particles: int | None = None,
        draws: int | None = None,
        condition: str | PathLike[str] | Array | Loader | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        key: str | None = None,
        axes: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        missing: str | float | None = None,
        header: int | None = None,
        progress: bool = True,
        callback: Callable[[Any], object] | None = None,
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
            steps: The number of network calls (NFE), each with backward passes. Must be from 1
                to 100,000.
            blur: Undo a Gaussian blur with this standard deviation in pixels. Must be above 0
                and at most 1,000.
            psf: Undo the convolution with this point spread function: the image of a point.
            downsample: Enlarge by this factor. Each measured pixel is the mean of a block. Must
                be from 1 to 64.
            kspace_mask: Reconstruct undersampled MRI. This mask is nonzero at the measured
                frequencies, with 0 at its centre. The data is complex k-space, or the
                zero-filled image.
            angles: Reconstruct parallel-beam tomography, from sinograms with this many angles
                over 180 degrees. Must be from 1 to 100,000.
            size: The size of the items behind your own operator, if it cannot be inferred.
            noise_std: The standard deviation of the measurement's Gaussian noise. By default it
                is estimated from the data, or is 0 with `noise_gain` or an operator of your
                own. Must be from 0 to 1e+15.
            noise_gain: The value that one photon adds to the measurement, for photon (Poisson)
                noise. It is 1 for counts. Must be from 0 to 1e+15.
            noise_offset: A camera's dark level: the value at which the noise is just
                `noise_std`. Must be from -1e+30 to 1e+30.
            mean: Give the posterior mean, which has the least error, in place of draws. It is
                taken over `draws` of them, by default 4 for images. The command does so unless
                `draws` is given.
            uncertainty: Also estimate the posterior standard deviation of each value.
            particles: The number of particles behind each draw. More are slower, and weigh
                separate solutions more exactly. By default only small items with a nonlinear
                operator have several. Must be from 1 to 10,000.
            draws: The number of posterior samples for each item. They lie on a second axis, or
                one after another in a file. Must be from 1 to 10,000.
            condition: The input that each item is conditioned on: a number, a vector, or an
                image or grid that is aligned with the item.
            label: The class of the items, for a model that was trained with labels.
            batch_size: The number of items in a batch. By default it is chosen to suit the
                items and the device. Must be from 1 to 1,000,000,000.
            seed: The random seed, which decides every random draw. Must be from 0 to
                9,223,372,036,854,775,807.
            key: The name of the array, variable or sheet to read from a file, or of the entry
                in a Dataset's dicts. Several variables, as a,b, become channels.
            axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
                default the file's own is used.
            encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
            delimiter: The character between a table's cells, such as ; or tab.
            decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
            dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
            missing: The value that marks missing data, such as -999. NaN and empty cells always
                do.
            header: The number of the line that holds a table's column names. Must be from 1 to
                1,000,000.
            progress: Show a progress bar on standard error during a long call.
            callback: A function to call after each step of the work. It is given an
                `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
        """

    def encode(
        self,
        items: str | PathLike[str] | Array | Loader,
        *,
        steps: int = 100,
        label: str | int | None = None,
    ) -> ndarray:
        """Return the standard normal noise that the probability flow ODE maps to each item.

        Args:
            items: An array of items of the model's shape.
            steps: The number of network calls (NFE) in each direction. Must be from 1 to
                100,000.
            label: The class of the items, for a model that was trained with labels.
        """

    def decode(
        self,
        noise: str | PathLike[str] | Array | Loader,
        *,
        steps: int = 100,
        label: str | int | None = None,
    ) -> ndarray:
        """Return the items that the probability flow ODE maps noise to. This inverts `encode`.

        Args:
            noise: Standard normal noise, laid out as the items.
            steps: The number of network calls (NFE) in each direction. Must be from 1 to
                100,000.
            label: The class of the items, for a model that was trained with labels.
        """

    def interpolate(
        self,
        first: str | PathLike[str] | Array | Loader,
        second: str | PathLike[str] | Array | Loader,
        n: int = 8,
        *,
        steps: int = 100,
        label: str | int | None = None,
    ) -> ndarray:
        """Return items on a path from one item to another, by interpolating their noises.

        Args:
            first: The item to start from.
            second: The item to end at.
            n: The number of items, with both ends.
            steps: The number of network calls (NFE) in each direction. Must be from 1 to
                100,000.
            label: The class of the items, for a model that was trained with labels.
        """

    def export(
        self,
        path: str | PathLike[str],
        *,
        steps: int | None = None,
        force: bool = False,
    ) -> dict[str, list[int]]:
        """Export a LoRA or a fine-tuned checkpoint for diffusers, or a student to ONNX.

        For ONNX, the result gives each input's shape without the batch axis.

        Args:
            path: The folder for diffusers, or the file that ends in .onnx.
            steps: The number of network calls (NFE) that the exported graph makes. Must be from
                1 to 1,000.
            force: Overwrite the output if it exists.
        """

    def save(
        self,
        path: str | PathLike[str],
        *,
        force: bool = False,
    ) -> None:
        """Save the model to a folder, which `load` opens.

        Args:
            path: The folder to write.
            force: Overwrite the output if it exists.
        """

    def compile(
        self,
    ) -> Self:
        """Compile the network for sampling, with its weights frozen. The first call is slow.
        """

    def info(
        self,
    ) -> dict[str, Any]:
        """Return a dictionary that describes the model and how it was trained.
        """

def calibrate(
    model: str | PathLike[str] | Model | Pipeline,
    steps: int,
    *,
    minutes: float = 10.0,
    jump: bool = False,
    shortcuts: bool = True,
    prompts: str | PathLike[str] | Sequence[str] | None = None,
    negative_prompt: str | None = None,
    size: str | int | tuple[int, int] | None = None,
    guidance: float | None = None,
    guide: str | PathLike[str] | Model | Pipeline | None = None,
    guidance_interval: tuple[float, float] | None = None,
    start: str | None = None,
    condition: str | PathLike[str] | Array | Loader | float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool = True,
    callback: Callable[[Any], object] | None = None,
) -> Model:
    """Fit a few-step solver to a model, and return a copy of the model that samples with it.

    The result's `config.calibrations` gives the solver's error beside the best standard one's, and
    the speed-up from its shortcuts.

    Args:
        model: A model, its folder or a Hub id.
        minutes: The time limit, in minutes. Must be above 0 and at most 10,000,000.
        steps: The number of network calls (NFE) for each sample. Must be from 1 to 32.
        jump: Also fit the input of the first network call for a diffusers checkpoint, as is
            always done for undiffuse's own models. The error is a little lower, and a
            diffusers pipeline makes one more call.
        shortcuts: Also try bfloat16, int8 and a guidance interval, and keep those that save
            more time than they add error.
        prompts: A file of typical prompts, one on each line, for a text-to-image model.
        negative_prompt: The text that guidance steers away from, for a text-to-image model.
        size: The image size, for a pretrained latent pipeline: height and width, as
            512x768, or one side.
        guidance: The guidance scale. 1 is unguided, and higher values give more typical and
            less varied samples. By default the model's own is used. Must be from -1,000,000
            to 1,000,000.
        guide: A weaker model to guide away from (autoguidance).
        guidance_interval: Apply guidance only between these two noise levels, sigma /
            alpha.
        start: What sampling starts from: the gaussian at the highest noise level, or the
            mixture that a model of small images has fitted, at a lower one. By default the
            mixture, if there is one.
        condition: The input that each item is conditioned on: a number, a vector, or an
            image or grid that is aligned with the item.
        batch_size: The number of items in a batch. By default it is chosen to suit the
            items and the device. Must be from 1 to 1,000,000,000.
        seed: The random seed, which decides every random draw. Must be from 0 to
            9,223,372,036,854,775,807.
        progress: Show a progress bar on standard error during a long call.
        callback: A function to call after each step of the work. It is given an
            `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
    """

def distill(
    model: str | PathLike[str] | Model | Pipeline,
    data: str | PathLike[str] | Array | Loader | None = None,
    output: str | PathLike[str] | None = None,
    *,
    minutes: float | None = None,
    iterations: int | None = None,
    steps: int | None = None,
    method: str = 'vsd',
    guidance: float | None = None,
    guide: str | PathLike[str] | Model | Pipeline | None = None,
    guidance_interval: tuple[float, float] | None = None,
    start: str | None = None,
    labels: str | PathLike[str] | Array | Loader | None = None,
    init: str | PathLike[str] | Model | Pipeline | None = None,
    resume: bool = False,
    checkpoint_seconds: float = 60.0,
    accumulate: int = 1,
    tensorboard: bool = False,
    learning_rate: float | None = None,
    precision: str = 'auto',
    condition: str | PathLike[str] | Array | Loader | float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str = 'auto',
    force: bool = False,
    key: str | None = None,
    axes: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: str | float | None = None,
    header: int | None = None,
    progress: bool = True,
    callback: Callable[[Any], object] | None = None,
) -> Model:
    """Distil a model into a student that samples in one or two network calls.

    Args:
        model: The teacher: a model, its folder or a Hub id.
        data: The teacher's training data, which makes a better student. Without it, the teacher's
            own samples are used.
        output: The model folder to write. It gets checkpoints during the run.
        minutes: The wall-clock time of the whole run. The default is 2, unless `iterations`
            is given. Must be above 0 and at most 10,000,000.
        iterations: The number of optimiser updates. With the same `seed`, such a run is
            reproducible. Must be above 0 and at most 10,000,000,000.
        steps: The number of network calls (NFE) to train a vsd or progressive student for.
            Must be from 1 to 8.
        method: The distillation method: vsd, kd, progressive, consistency, continuous, ctm
            or meanflow.
        guidance: The guidance scale. 1 is unguided, and higher values give more typical and
            less varied samples. By default the model's own is used. Must be from -1,000,000
            to 1,000,000.
        guide: A weaker model to guide away from (autoguidance).
        guidance_interval: Apply guidance only between these two noise levels, sigma /
            alpha.
        start: What sampling starts from: the gaussian at the highest noise level, or the
            mixture that a model of small images has fitted, at a lower one. By default the
            mixture, if there is one.
        labels: The class of each item: an array, a file, or the name of an array in the
            data. Give none to ignore the data's own labels.
        init: A model whose weights to start from, to fine-tune it or to train it for
            longer.
        resume: Continue from the checkpoint in the output folder, if there is one.
        checkpoint_seconds: The seconds between checkpoints. Must be above 0 and at most
            1e+18.
        accumulate: Split each batch into this many passes, to save memory (gradient
            accumulation). Must be from 1 to 1,000,000.
        tensorboard: Also write TensorBoard logs, to tensorboard/ in the output folder.
        learning_rate: Adam's learning rate. Muon's rate is scaled in proportion. Must be
            above 0 and at most 1,000,000.
        precision: The precision that the network computes in: auto, float32, bfloat16 or
            float16.
        condition: The input that each item is conditioned on: a number, a vector, or an
            image or grid that is aligned with the item.
        batch_size: The number of items in a batch. By default it is chosen to suit the
            items and the device. Must be from 1 to 1,000,000,000.
        seed: The random seed, which decides every random draw. Must be from 0 to
            9,223,372,036,854,775,807.
        device: The device that runs the network: auto, cpu, cuda, cuda:1 or mps.
        force: Overwrite the output if it exists.
        key: The name of the array, variable or sheet to read from a file, or of the entry
            in a Dataset's dicts. Several variables, as a,b, become channels.
        axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
            default the file's own is used.
        encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
        delimiter: The character between a table's cells, such as ; or tab.
        decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
        dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
        missing: The value that marks missing data, such as -999. NaN and empty cells always
            do.
        header: The number of the line that holds a table's column names. Must be from 1 to
            1,000,000.
        progress: Show a progress bar on standard error during a long call.
        callback: A function to call after each step of the work. It is given an
            `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
    """

def evaluate(
    model: str | PathLike[str] | Model | Pipeline,
    data: str | PathLike[str] | Array | Loader,
    output: str | PathLike[str] | None = None,
    *,
    n: int | None = None,
    steps: int | None = None,
    draws: int | None = None,
    target: str | None = None,
    show_real: bool = False,
    condition: str | PathLike[str] | Array | Loader | float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str = 'auto',
    force: bool = False,
    key: str | None = None,
    axes: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: str | float | None = None,
    header: int | None = None,
    progress: bool = True,
    callback: Callable[[Any], object] | None = None,
) -> dict[str, Any]:
    """Report whether a model leaks its data, how good its samples are, and what to try next.

    Args:
        model: A model, its folder or a Hub id.
        data: The model's training data, in which its validation items are found again.
        output: The .html page to write.
        n: The most samples to compare, or the most forecast origins to backtest. Must be
            from 1 to 1,000,000,000.
        steps: The number of network calls (NFE) for each sample. Must be from 1 to 100,000.
        draws: The number of samples for each `condition`, forecast origin or filled item.
            The default is between 9 and 100. Must be from 2 to 1,000.
        target: The column of a table to predict, when measuring how useful the samples are
            for training other models.
        show_real: Show real rows, keys and image names in the report, which must then be
            kept private.
        condition: The input that each item is conditioned on: a number, a vector, or an
            image or grid that is aligned with the item.
        batch_size: The number of items in a batch. By default it is chosen to suit the
            items and the device. Must be from 1 to 1,000,000,000.
        seed: The random seed, which decides every random draw. Must be from 0 to
            9,223,372,036,854,775,807.
        device: The device that runs the network: auto, cpu, cuda, cuda:1 or mps.
        force: Overwrite the output if it exists.
        key: The name of the array, variable or sheet to read from a file, or of the entry
            in a Dataset's dicts. Several variables, as a,b, become channels.
        axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
            default the file's own is used.
        encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
        delimiter: The character between a table's cells, such as ; or tab.
        decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
        dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
        missing: The value that marks missing data, such as -999. NaN and empty cells always
            do.
        header: The number of the line that holds a table's column names. Must be from 1 to
            1,000,000.
        progress: Show a progress bar on standard error during a long call.
        callback: A function to call after each step of the work. It is given an
            `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
    """

def load(
    source: str | PathLike[str] | Model | Pipeline,
    *,
    network: Module | None = None,
    device: str = 'auto',
) -> Model:
    """Load a model from a folder or from the Hugging Face Hub, or wrap a diffusers pipeline.

    Args:
        source: A model folder, a diffusers folder, a .safetensors checkpoint or a Hub id. A loaded
            diffusers pipeline is used as it stands, on its own device.
        network: An instance of your own network, if the model was trained with one.
        device: The device that runs the network: auto, cpu, cuda, cuda:1 or mps.
    """

def train(
    data: str | PathLike[str] | Array | Loader,
    output: str | PathLike[str] | None = None,
    *,
    minutes: float | None = None,
    iterations: int | None = None,
    size: int | None = None,
    crop: int | str | tuple[int, ...] | None = None,
    condition_key: str | None = None,
    augment: bool | None = None,
    perceptual: bool | None = None,
    autoencoder: str | PathLike[str] | None = None,
    captions: bool | None = None,
    prompt: str | None = None,
    lora: int | None = None,
    upscale: int | None = None,
    channel_axis: int | str = 'auto',
    transform: str | None = None,
    floor: float | str | None = None,
    ceiling: float | str | None = None,
    alpha: bool = False,
    clip: bool | None = None,
    holdout: float | None = None,
    noise_std: float | Sequence[float] | str | None = None,
    noise_gain: float | Sequence[float] | str | None = None,
    noise_offset: float = 0.0,
    clean: str | PathLike[str] | Array | Loader | None = None,
    types: Mapping[Any, str] | None = None,
    rule: list[str] | str | None = None,
    rules: bool | None = None,
    person: str | int | None = None,
    pool: int | None = None,
    keep_outliers: bool | None = None,
    time: str | int | None = None,
    horizon: int | None = None,
    context: int | None = None,
    id: str | Sequence[str] | None = None,
    known: str | Sequence[str] | None = None,
    absent: str | None = None,
    encoder: str | None = None,
    objective: str | None = None,
    head: str | None = None,
    schedule: str | Sequence[float] | None = None,
    levels: str | None = None,
    weighting: str | None = None,
    network: str | Callable[..., Any] = 'auto',
    periodic: bool = False,
    width: int | None = None,
    compile: bool | None = None,
    labels: str | PathLike[str] | Array | Loader | None = None,
    init: str | PathLike[str] | Model | Pipeline | None = None,
    resume: bool = False,
    checkpoint_seconds: float = 60.0,
    accumulate: int = 1,
    tensorboard: bool = False,
    learning_rate: float | None = None,
    precision: str = 'auto',
    condition: str | PathLike[str] | Array | Loader | float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    device: str = 'auto',
    force: bool = False,
    key: str | None = None,
    axes: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: str | float | None = None,
    header: int | None = None,
    progress: bool = True,
    callback: Callable[[Any], object] | None = None,
) -> Model:
    """Train a model. Settings that are left out are chosen from the data and the time budget.

    Args:
        data: A path, a built-in name, an array, a tensor, a torch Dataset or DataLoader, a
            DataFrame, or a DataArray or Dataset of xarray.
        output: The model folder to write. It gets checkpoints during the run.
        minutes: The wall-clock time of the whole run. The default is 2, unless `iterations`
            is given. Must be above 0 and at most 10,000,000.
        iterations: The number of optimiser updates. With the same `seed`, such a run is
            reproducible. Must be above 0 and at most 10,000,000,000.
        size: Crop each item to its central square, and resize that to this side. Must be
            from 1 to 4,194,304.
        crop: Train on random crops with this side, or with a size for each axis, as
            8x64x64.
        condition_key: The variables to read from `condition`, such as a,b. By default they
            are those of `key`.
        augment: Augment the data with flips, turns or zooms, which do not leak into
            samples. It is on by default for photographs and for crops of noisy data.
        perceptual: Train with the help of a pretrained network's features. It is on by
            default for photographs.
        autoencoder: The Hub id or the folder of the autoencoder in whose latents to train,
            or none for pixels. Photographs of 96 pixels or more get madebyollin/taef2 by
            default.
        captions: Learn from the captions in a folder's NAME.txt files or its
            metadata.jsonl. It is on by default if there are any.
        prompt: The caption of the images that have none of their own.
        lora: Train a LoRA adapter of this rank for the published model in `init`, and leave
            its own weights as they are. Must be from 1 to 1,024.
        upscale: Train a super-resolution model that enlarges images by this factor. Must be
            from 2 to 16.
        channel_axis: The axis of the data that holds the channels, or none.
        transform: The transform for heavy-tailed values: log, asinh or none. By default it
            is chosen from the data.
        floor: The lowest possible value, such as 0 for rain, or none. By default it is
            inferred from the data.
        ceiling: The highest possible value, or none. By default it is inferred from the
            data.
        alpha: Keep the images' transparency as a channel. Otherwise they are laid over
            white.
        clip: Clip samples to the range of the data. It is on by default for unsigned
            integers.
        holdout: The fraction of the items held out for validation. The default is a tenth,
            and at most 1,000 items. Must be from 0 to 1.
        noise_std: Train on noisy data, whose noise has this standard deviation: one number,
            one for each channel (3,5,4), or auto, which also estimates any gain and
            correlation.
        noise_gain: The gain of a camera's shot noise, which is the variance added per unit
            of value, or auto.
        noise_offset: A camera's dark level: the value at which the noise is just
            `noise_std`. Must be from -1e+30 to 1e+30.
        clean: A few clean items, from which a model of noisy data learns the detail that
            the noise hides.
        types: The types of a table's columns: number, integer, date, duration, category,
            identifier, or text, which is left out.
        rule: A constraint that every row of a table satisfies, such as "end >= start".
        rules: Discover the constraints that a table's rows satisfy. It is on by default.
        person: The column that identifies the person behind each row of a table, or none.
            By default it is inferred from the values.
        pool: The fewest people who must share a value of a table for it to be kept. Rarer
            categories become (other). The default is 5. Must be from 1 to 1,000,000,000.
        keep_outliers: Also train on the rows of a table that look like errors.
        time: The time column of a table. With it, the rows are a time series to forecast.
        horizon: The number of time steps to forecast. The default is one season. Must be
            from 1 to 2,048.
        context: The number of past time steps that a forecast sees. The default depends on
            the frequency. Must be from 2 to 2,048.
        id: The column that identifies each of many series, or several columns, as a,b.
        known: The columns of a series whose future values are known (covariates), as a,b.
        absent: The meaning of a time that has no row in a series of counts: zero, or gap
            for a missing value.
        encoder: How the network reads the `condition` of a vector: as a vector, as a grid
            (a series or an image), or as trials in no order. By default it is inferred from
            the data.
        objective: The training objective: edm (the default), ddpm, score, flow, elbo or
            hyvarinen. To train a few-step generator without a teacher: consistency,
            continuous or meanflow.
        head: The parameterisation, or what the network predicts: edm, bounded, wiener,
            direct, noise, clean, score, velocity or v.
        schedule: The noise schedule: ve, vp, cosine, linear, ddpm, ddpm-cosine, or DDPM's
            betas, as numbers or a file.
        levels: The distribution of noise levels in training: log-normal, log-uniform or
            uniform.
        weighting: The loss weighting, named by the target whose squared error counts:
            noise, clean, score, velocity or v.
        network: The network architecture: auto, unet, mlp, transformer, unet-inverted,
            unet-patches, unet-fine, unet-frames, unet-large or transformer-large. Python
            also takes a module that is called as network(x, time).
        periodic: Treat the grid as periodic, so that it wraps around at its edges.
        width: The width of the network. By default it suits the time and the amount of
            data. Must be from 1 to 16,384.
        compile: Compile the network with torch.compile. It is on by default for long runs
            on CUDA. Switching it off also switches off CUDA graphs.
        labels: The class of each item: an array, a file, or the name of an array in the
            data. Give none to ignore the data's own labels.
        init: A model whose weights to start from, to fine-tune it or to train it for
            longer.
        resume: Continue from the checkpoint in the output folder, if there is one.
        checkpoint_seconds: The seconds between checkpoints. Must be above 0 and at most
            1e+18.
        accumulate: Split each batch into this many passes, to save memory (gradient
            accumulation). Must be from 1 to 1,000,000.
        tensorboard: Also write TensorBoard logs, to tensorboard/ in the output folder.
        learning_rate: Adam's learning rate. Muon's rate is scaled in proportion. Must be
            above 0 and at most 1,000,000.
        precision: The precision that the network computes in: auto, float32, bfloat16 or
            float16.
        condition: The input that each item is conditioned on: a number, a vector, or an
            image or grid that is aligned with the item.
        batch_size: The number of items in a batch. By default it is chosen to suit the
            items and the device. Must be from 1 to 1,000,000,000.
        seed: The random seed, which decides every random draw. Must be from 0 to
            9,223,372,036,854,775,807.
        device: The device that runs the network: auto, cpu, cuda, cuda:1 or mps.
        force: Overwrite the output if it exists.
        key: The name of the array, variable or sheet to read from a file, or of the entry
            in a Dataset's dicts. Several variables, as a,b, become channels.
        axes: The order of the data's axes, as letters (TZCYX) or names (time,lat,lon). By
            default the file's own is used.
        encoding: The text encoding of a table, such as cp1252. The default is UTF-8.
        delimiter: The character between a table's cells, such as ; or tab.
        decimal: The decimal mark of a table's numbers: a point (.) or a comma (,).
        dates: The order of day and month in dates such as 01/02/2024: dmy or mdy.
        missing: The value that marks missing data, such as -999. NaN and empty cells always
            do.
        header: The number of the line that holds a table's column names. Must be from 1 to
            1,000,000.
        progress: Show a progress bar on standard error during a long call.
        callback: A function to call after each step of the work. It is given an
            `undiffuse.Progress`, which for train and distill is a `TrainingProgress`.
    """
