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
from undiffuse.settings.types import Array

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
    """What `train` and `load` return. No call changes what a later one gives.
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
        noise: str | PathLike[str] | Array | None = None,
        from_: str | PathLike[str] | Array | None = None,
        strength: float | None = None,
        given: list[str] | Mapping[Any, Any] | str | PathLike[str] | Array | None = None,
        solver: str | None = None,
        grid: str | Sequence[float] | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        variance: str | None = None,
        tolerance: float | None = None,
        clip: bool | None = None,
        precision: str | None = None,
        style: str | None = None,
        prompt: str | Sequence[str] | None = None,
        negative_prompt: str | None = None,
        size: str | int | tuple[int, int] | None = None,
        guidance: float | None = None,
        guide: str | PathLike[str] | Model | None = None,
        guidance_interval: tuple[float, float] | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        progress: bool = True,
        callback: Callable[[Any], object] | None = None,
    ) -> Any:
        """New items in the training data's form and units: an array, DataFrame or DataArray.

        Args:
            n: How many samples; by default one for each noise, condition, prompt or picture.
                Must be from 1 to 10,000,000,000.
            steps: Network calls for each sample. Must be from 1 to 100,000.
            draws: Samples for each condition, on an axis of their own. Must be from 1 to
                1,000,000.
            noise: Standard normal noise to start from, laid out as the samples.
            from_: A picture or item to edit, or several, in place of pure noise.
            strength: With `from_`: the share of the steps to redo, by default 0.6. Must be from
                0 to 1.
            given: For a table: conditions such as sex=Female, age>=65 or state=CA|NY; or a
                table of them, with a row for each sample.
            solver: Deterministic: deis, unipc, dpm++2m, dpm++3m, heun, ddim, euler, angular,
                adaptive, calibrated. Stochastic: dpm++2m-sde, ancestral, euler-maruyama, churn,
                langevin.
            grid: The levels: auto, karras, log-snr, time, angle, a pipeline's own as
                checkpoint, or falling values such as 15,5,1,0.2.
            eta: How much fresh noise the solver adds. Must be from 0 to 1,000,000.
            gamma: For a ctm or meanflow student: the share of fresh noise. Must be from 0 to 1.
            variance: For ancestral: posterior or beta.
            tolerance: For adaptive: each step's error. Must be above 0 and at most 1,000,000.
            clip: Keep each step's clean estimate in the data's range.
            precision: The network's arithmetic: auto, bfloat16 or float32, the default but for
                tables.
            style: For a table: typed columns (the default), text as the data spelt it, or cells
                for Excel.
            prompt: For a model of text: what to show. In Python, also a list.
            negative_prompt: For a model of text: what guidance pushes away from.
            size: For a published latent pipeline: the height and width, as 512x768, or one
                side.
            guidance: Above 1 trades variety for typicality; 1 is unguided. By default, the
                model's own. Must be from -1,000,000 to 1,000,000.
            guide: A weaker model to guide away from.
            guidance_interval: Guide only between these two values of sigma / alpha.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
            progress: Show a progress bar on standard error, if the call is long.
            callback: A function to call after each step of the work. It gets an
                `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
        """

    def stream(
        self,
        n: int | None = None,
        *,
        steps: int | None = None,
        draws: int | None = None,
        noise: str | PathLike[str] | Array | None = None,
        from_: str | PathLike[str] | Array | None = None,
        strength: float | None = None,
        given: list[str] | Mapping[Any, Any] | str | PathLike[str] | Array | None = None,
        solver: str | None = None,
        grid: str | Sequence[float] | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        variance: str | None = None,
        tolerance: float | None = None,
        clip: bool | None = None,
        precision: str | None = None,
        style: str | None = None,
        prompt: str | Sequence[str] | None = None,
        negative_prompt: str | None = None,
        size: str | int | tuple[int, int] | None = None,
        guidance: float | None = None,
        guide: str | PathLike[str] | Model | None = None,
        guidance_interval: tuple[float, float] | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> Iterator[Any]:
        """The items of `sample`, a batch at a time.

        Args:
            n: How many samples; by default one for each noise, condition, prompt or picture.
                Must be from 1 to 10,000,000,000.
            steps: Network calls for each sample. Must be from 1 to 100,000.
            draws: Samples for each condition, on an axis of their own. Must be from 1 to
                1,000,000.
            noise: Standard normal noise to start from, laid out as the samples.
            from_: A picture or item to edit, or several, in place of pure noise.
            strength: With `from_`: the share of the steps to redo, by default 0.6. Must be from
                0 to 1.
            given: For a table: conditions such as sex=Female, age>=65 or state=CA|NY; or a
                table of them, with a row for each sample.
            solver: Deterministic: deis, unipc, dpm++2m, dpm++3m, heun, ddim, euler, angular,
                adaptive, calibrated. Stochastic: dpm++2m-sde, ancestral, euler-maruyama, churn,
                langevin.
            grid: The levels: auto, karras, log-snr, time, angle, a pipeline's own as
                checkpoint, or falling values such as 15,5,1,0.2.
            eta: How much fresh noise the solver adds. Must be from 0 to 1,000,000.
            gamma: For a ctm or meanflow student: the share of fresh noise. Must be from 0 to 1.
            variance: For ancestral: posterior or beta.
            tolerance: For adaptive: each step's error. Must be above 0 and at most 1,000,000.
            clip: Keep each step's clean estimate in the data's range.
            precision: The network's arithmetic: auto, bfloat16 or float32, the default but for
                tables.
            style: For a table: typed columns (the default), text as the data spelt it, or cells
                for Excel.
            prompt: For a model of text: what to show. In Python, also a list.
            negative_prompt: For a model of text: what guidance pushes away from.
            size: For a published latent pipeline: the height and width, as 512x768, or one
                side.
            guidance: Above 1 trades variety for typicality; 1 is unguided. By default, the
                model's own. Must be from -1,000,000 to 1,000,000.
            guide: A weaker model to guide away from.
            guidance_interval: Guide only between these two values of sigma / alpha.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
        """

    def frames(
        self,
        n: int | None = None,
        *,
        steps: int | None = None,
        draws: int | None = None,
        noise: str | PathLike[str] | Array | None = None,
        from_: str | PathLike[str] | Array | None = None,
        strength: float | None = None,
        given: list[str] | Mapping[Any, Any] | str | PathLike[str] | Array | None = None,
        solver: str | None = None,
        grid: str | Sequence[float] | None = None,
        eta: float | None = None,
        gamma: float | None = None,
        variance: str | None = None,
        tolerance: float | None = None,
        clip: bool | None = None,
        precision: str | None = None,
        style: str | None = None,
        prompt: str | Sequence[str] | None = None,
        negative_prompt: str | None = None,
        size: str | int | tuple[int, int] | None = None,
        guidance: float | None = None,
        guide: str | PathLike[str] | Model | None = None,
        guidance_interval: tuple[float, float] | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
        label: str | int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> ndarray:
        """The items of `sample` from noise to data, in up to 50 frames: (frames, n, ...).

        Args:
            n: How many samples; by default one for each noise, condition, prompt or picture.
                Must be from 1 to 10,000,000,000.
            steps: Network calls for each sample. Must be from 1 to 100,000.
            draws: Samples for each condition, on an axis of their own. Must be from 1 to
                1,000,000.
            noise: Standard normal noise to start from, laid out as the samples.
            from_: A picture or item to edit, or several, in place of pure noise.
            strength: With `from_`: the share of the steps to redo, by default 0.6. Must be from
                0 to 1.
            given: For a table: conditions such as sex=Female, age>=65 or state=CA|NY; or a
                table of them, with a row for each sample.
            solver: Deterministic: deis, unipc, dpm++2m, dpm++3m, heun, ddim, euler, angular,
                adaptive, calibrated. Stochastic: dpm++2m-sde, ancestral, euler-maruyama, churn,
                langevin.
            grid: The levels: auto, karras, log-snr, time, angle, a pipeline's own as
                checkpoint, or falling values such as 15,5,1,0.2.
            eta: How much fresh noise the solver adds. Must be from 0 to 1,000,000.
            gamma: For a ctm or meanflow student: the share of fresh noise. Must be from 0 to 1.
            variance: For ancestral: posterior or beta.
            tolerance: For adaptive: each step's error. Must be above 0 and at most 1,000,000.
            clip: Keep each step's clean estimate in the data's range.
            precision: The network's arithmetic: auto, bfloat16 or float32, the default but for
                tables.
            style: For a table: typed columns (the default), text as the data spelt it, or cells
                for Excel.
            prompt: For a model of text: what to show. In Python, also a list.
            negative_prompt: For a model of text: what guidance pushes away from.
            size: For a published latent pipeline: the height and width, as 512x768, or one
                side.
            guidance: Above 1 trades variety for typicality; 1 is unguided. By default, the
                model's own. Must be from -1,000,000 to 1,000,000.
            guide: A weaker model to guide away from.
            guidance_interval: Guide only between these two values of sigma / alpha.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
        """

    def likelihood(
        self,
        data: str | PathLike[str] | Array,
        *,
        steps: int | None = None,
        method: str | None = None,
        variance: str | None = None,
        probes: int | None = None,
        tolerance: float | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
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
        """The log-density of each item.

        Args:
            data: Items like the model's, from any source that `train` reads.
            steps: For elbo: the levels tried for each item. Must be from 2 to 100,000.
            method: ode or elbo; by default elbo for integers, and else ode.
            variance: For DDPM's elbo: beta or posterior.
            probes: For ode: probes of the divergence. Must be from 1 to 100,000.
            tolerance: For ode: each step's error. Must be above 0 and at most 1,000,000.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
            key: Which array, variable or sheet of a file. Several variables, a,b, become
                channels.
            axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
                file's own.
            encoding: A table's encoding, such as cp1252; by default UTF-8.
            delimiter: What parts a table's cells, such as ; or tab.
            decimal: A table's decimal mark: . or ,
            dates: The order in dates such as 01/02/2024: dmy or mdy.
            missing: What marks a gap, such as -999, besides NaN or an empty cell.
            header: The line with a table's column names. Must be from 1 to 1,000,000.
            progress: Show a progress bar on standard error, if the call is long.
            callback: A function to call after each step of the work. It gets an
                `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
        """

    def scores(
        self,
        data: str | PathLike[str] | Array,
        *,
        steps: int | None = None,
        method: str | None = None,
        variance: str | None = None,
        probes: int | None = None,
        tolerance: float | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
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
        """The scores of `likelihood`, a batch at a time.

        Args:
            data: Items like the model's.
            steps: For elbo: the levels tried for each item. Must be from 2 to 100,000.
            method: ode or elbo; by default elbo for integers, and else ode.
            variance: For DDPM's elbo: beta or posterior.
            probes: For ode: probes of the divergence. Must be from 1 to 100,000.
            tolerance: For ode: each step's error. Must be above 0 and at most 1,000,000.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
            key: Which array, variable or sheet of a file. Several variables, a,b, become
                channels.
            axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
                file's own.
            encoding: A table's encoding, such as cp1252; by default UTF-8.
            delimiter: What parts a table's cells, such as ; or tab.
            decimal: A table's decimal mark: . or ,
            dates: The order in dates such as 01/02/2024: dmy or mdy.
            missing: What marks a gap, such as -999, besides NaN or an empty cell.
            header: The line with a table's column names. Must be from 1 to 1,000,000.
        """

    def denoise(
        self,
        data: str | PathLike[str] | Array,
        *,
        noise_std: float | Sequence[float] | str | None = None,
        uncertainty: bool = False,
        draws: int | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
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
        """The posterior mean of noisy items, in their own size, type and units.

        Args:
            data: Items like the model's; for a model of crops, of any larger size too.
            noise_std: The noise's deviation, one for each channel, or auto; by default the
                model's.
            uncertainty: Also find each value's posterior deviation.
            draws: Posterior samples for each item: on a second axis, or in a file one after
                another. Must be from 1 to 10,000.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
            key: Which array, variable or sheet of a file. Several variables, a,b, become
                channels.
            axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
                file's own.
            encoding: A table's encoding, such as cp1252; by default UTF-8.
            delimiter: What parts a table's cells, such as ; or tab.
            decimal: A table's decimal mark: . or ,
            dates: The order in dates such as 01/02/2024: dmy or mdy.
            missing: What marks a gap, such as -999, besides NaN or an empty cell.
            header: The line with a table's column names. Must be from 1 to 1,000,000.
            progress: Show a progress bar on standard error, if the call is long.
            callback: A function to call after each step of the work. It gets an
                `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
        """

    def denoising(
        self,
        data: str | PathLike[str] | Array,
        *,
        noise_std: float | Sequence[float] | str | None = None,
        uncertainty: bool = False,
        draws: int | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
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
        """`denoise` as a job: with `error()`, and a `result()` that holds draws and uncertainty.

        Args:
            data: As for `denoise`.
            noise_std: The noise's deviation, one for each channel, or auto; by default the
                model's.
            uncertainty: Also find each value's posterior deviation.
            draws: Posterior samples for each item: on a second axis, or in a file one after
                another. Must be from 1 to 10,000.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
            key: Which array, variable or sheet of a file. Several variables, a,b, become
                channels.
            axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
                file's own.
            encoding: A table's encoding, such as cp1252; by default UTF-8.
            delimiter: What parts a table's cells, such as ; or tab.
            decimal: A table's decimal mark: . or ,
            dates: The order in dates such as 01/02/2024: dmy or mdy.
            missing: What marks a gap, such as -999, besides NaN or an empty cell.
            header: The line with a table's column names. Must be from 1 to 1,000,000.
        """

    def fill(
        self,
        data: str | PathLike[str] | Array,
        mask: str | PathLike[str] | Array | None = None,
        *,
        steps: int | None = None,
        uncertainty: bool = False,
        guidance: float | None = None,
        precision: str | None = None,
        prompt: str | Sequence[str] | None = None,
        negative_prompt: str | None = None,
        draws: int | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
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
        """The items with a sample in each gap.

        Without `draws`, a model of a table or of data with gaps gives best guesses. With
        `uncertainty`, the result is a `Filled`, which has those `values` and their `uncertainty`.

        Args:
            data: Items or rows like the model's, with NaN or empty cells where nothing is known.
            steps: Network calls, each with backward passes. Must be from 1 to 100,000.
            mask: Nonzero where to fill, for all items or for each. Gaps, such as NaN, are
                filled too.
            uncertainty: Also find each value's posterior deviation.
            guidance: For a published latent pipeline: as for sample. Must be from 0 to
                1,000,000.
            precision: For a published latent pipeline: as for sample.
            prompt: For a model of text: what to show. In Python, also a list.
            negative_prompt: For a model of text: what guidance pushes away from.
            draws: Posterior samples for each item: on a second axis, or in a file one after
                another. Must be from 1 to 10,000.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
            key: Which array, variable or sheet of a file. Several variables, a,b, become
                channels.
            axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
                file's own.
            encoding: A table's encoding, such as cp1252; by default UTF-8.
            delimiter: What parts a table's cells, such as ; or tab.
            decimal: A table's decimal mark: . or ,
            dates: The order in dates such as 01/02/2024: dmy or mdy.
            missing: What marks a gap, such as -999, besides NaN or an empty cell.
            header: The line with a table's column names. Must be from 1 to 1,000,000.
            progress: Show a progress bar on standard error, if the call is long.
            callback: A function to call after each step of the work. It gets an
                `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
        """

    def forecast(
        self,
        data: str | PathLike[str] | Array,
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
        """The next steps of series, as a DataFrame of quantiles or of paths.

        Args:
            data: The history: a DataFrame or a table's file, with the model's columns.
            steps: Network calls for each sample. Must be from 1 to 100,000.
            quantiles: Those to give, each in a column of that name; by default 0.1,0.5,0.9.
            draws: Give this many joint paths instead; or with `quantiles`, theirs. Must be from
                1 to 1,000,000.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
            key: Which array, variable or sheet of a file. Several variables, a,b, become
                channels.
            axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
                file's own.
            encoding: A table's encoding, such as cp1252; by default UTF-8.
            delimiter: What parts a table's cells, such as ; or tab.
            decimal: A table's decimal mark: . or ,
            dates: The order in dates such as 01/02/2024: dmy or mdy.
            missing: What marks a gap, such as -999, besides NaN or an empty cell.
            header: The line with a table's column names. Must be from 1 to 1,000,000.
            progress: Show a progress bar on standard error, if the call is long.
            callback: A function to call after each step of the work. It gets an
                `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
        """

    def restore(
        self,
        observed: str | PathLike[str] | Array,
        operator: Callable[[Tensor], Tensor],
        noise_std: float = 0.0,
        *,
        steps: int | None = None,
        draws: int | None = None,
        condition: str | PathLike[str] | Array | float | None = None,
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
    ) -> ndarray:
        """Samples of items x, given observed = operator(x) + Gaussian noise, in the data's units.

        Args:
            observed: Laid out as the operator's results are, or as the data is.
            operator: Any linear function of a tensor with its channels first: (B, C, *spatial).
            noise_std: The deviation of the noise in `observed`.
            steps: Network calls, each with backward passes. Must be from 1 to 100,000.
            draws: Posterior samples for each item: on a second axis, or in a file one after
                another. Must be from 1 to 10,000.
            condition: What each item is conditioned on: a number, a vector or an aligned grid.
            label: The class that the items belong to.
            batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
            seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
            key: Which array, variable or sheet of a file. Several variables, a,b, become
                channels.
            axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
                file's own.
            encoding: A table's encoding, such as cp1252; by default UTF-8.
            delimiter: What parts a table's cells, such as ; or tab.
            decimal: A table's decimal mark: . or ,
            dates: The order in dates such as 01/02/2024: dmy or mdy.
            missing: What marks a gap, such as -999, besides NaN or an empty cell.
            header: The line with a table's column names. Must be from 1 to 1,000,000.
        """

    def encode(
        self,
        items: str | PathLike[str] | Array,
        *,
        steps: int = 100,
        label: str | int | None = None,
    ) -> ndarray:
        """The standard normal noise that the ODE carries to each item, laid out as they are.

        Args:
            items: An array of items of the model's shape.
            steps: Network calls each way. Must be from 1 to 100,000.
            label: The class that the items belong to.
        """

    def decode(
        self,
        noise: str | PathLike[str] | Array,
        *,
        steps: int = 100,
        label: str | int | None = None,
    ) -> ndarray:
        """The inverse of `encode`.

        Args:
            noise: Standard normal noise, laid out as the items.
            steps: Network calls each way. Must be from 1 to 100,000.
            label: The class that the items belong to.
        """

    def interpolate(
        self,
        first: str | PathLike[str] | Array,
        second: str | PathLike[str] | Array,
        n: int = 8,
        *,
        steps: int = 100,
        label: str | int | None = None,
    ) -> ndarray:
        """Items from one to another, through their noises.

        Args:
            first: The item to start from.
            second: The item to end at.
            n: How many, both ends included.
            steps: Network calls each way. Must be from 1 to 100,000.
            label: The class that the items belong to.
        """

    def export(
        self,
        path: str | PathLike[str],
        *,
        steps: int | None = None,
        force: bool = False,
    ) -> dict[str, list[int]]:
        """Write a student as an ONNX file, and give each input's shape without the batch's axis.

        Args:
            path: The file, which ends in .onnx.
            steps: The network calls that the graph makes. Must be from 1 to 1,000.
            force: Overwrite the output if it exists.
        """

    def save(
        self,
        path: str | PathLike[str],
        *,
        force: bool = False,
    ) -> None:
        """Write a model folder.

        Args:
            path: The folder.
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
        """What the model is, and how it was trained.
        """

    @property
    def caveat(
        self,
    ) -> str | None:
        """What its samples lack, if anything is known to.
        """

def calibrate(
    model: str | PathLike[str] | Model,
    steps: int,
    *,
    minutes: float = 14.0,
    jump: bool = False,
    prompts: str | PathLike[str] | Sequence[str] | None = None,
    negative_prompt: str | None = None,
    size: str | int | tuple[int, int] | None = None,
    guidance: float | None = None,
    guide: str | PathLike[str] | Model | None = None,
    guidance_interval: tuple[float, float] | None = None,
    condition: str | PathLike[str] | Array | float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool = True,
    callback: Callable[[Any], object] | None = None,
) -> Model:
    """The same model, with a few-call solver fitted to it, which `sample` then finds.

    The result's `config.calibrations` gives the solver's error beside the best standard one's.

    Args:
        model: A model, its folder or a Hub id.
        minutes: The most time to take. Must be above 0 and at most 10,000,000.
        steps: Network calls for each sample. Must be from 1 to 32.
        jump: For a diffusers checkpoint: fit the first call's input too, as for our own
            models. That gives a little less error, and costs a diffusers pipeline one more
            call.
        prompts: For a model of text: a file of typical prompts, one a line.
        negative_prompt: For a model of text: what guidance pushes away from.
        size: For a published latent pipeline: the height and width, as 512x768, or one
            side.
        guidance: Above 1 trades variety for typicality; 1 is unguided. By default, the
            model's own. Must be from -1,000,000 to 1,000,000.
        guide: A weaker model to guide away from.
        guidance_interval: Guide only between these two values of sigma / alpha.
        condition: What each item is conditioned on: a number, a vector or an aligned grid.
        batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
        seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
        progress: Show a progress bar on standard error, if the call is long.
        callback: A function to call after each step of the work. It gets an
            `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
    """

def distill(
    model: str | PathLike[str] | Model,
    data: str | PathLike[str] | Array | None = None,
    output: str | PathLike[str] | None = None,
    *,
    minutes: float | None = None,
    iterations: int | None = None,
    steps: int | None = None,
    method: str = 'vsd',
    guidance: float | None = None,
    guide: str | PathLike[str] | Model | None = None,
    guidance_interval: tuple[float, float] | None = None,
    labels: str | PathLike[str] | Array | None = None,
    init: str | PathLike[str] | Model | None = None,
    resume: bool = False,
    checkpoint_seconds: float = 60.0,
    accumulate: int = 1,
    tensorboard: bool = False,
    learning_rate: float | None = None,
    precision: str = 'auto',
    condition: str | PathLike[str] | Array | float | None = None,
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
    """Make a student that samples in one or two network calls.

    Args:
        model: The teacher: a model, its folder or a Hub id.
        data: The teacher's data. It makes a better student. Without it, the samples stand in.
        output: The model folder to write. It gets checkpoints during the run.
        minutes: Wall-clock time; 2 without `iterations`. Must be above 0 and at most
            10,000,000.
        iterations: Updates; reproducible with `seed`. Must be above 0 and at most
            10,000,000,000.
        steps: For vsd and progressive: the calls to train for. Must be from 1 to 8.
        method: The recipe: vsd, kd, progressive, consistency, continuous, ctm or meanflow.
        guidance: Above 1 trades variety for typicality; 1 is unguided. By default, the
            model's own. Must be from -1,000,000 to 1,000,000.
        guide: A weaker model to guide away from.
        guidance_interval: Guide only between these two values of sigma / alpha.
        labels: Each item's class: an array or a file, the name of an array in the data, or
            none.
        init: A model to start from: to fine-tune it, or to go on.
        resume: Go on with the run in the output folder.
        checkpoint_seconds: The time between checkpoints. Must be above 0 and at most 1e+18.
        accumulate: Passes that share each batch, to save memory. Must be from 1 to
            1,000,000.
        tensorboard: Also log to tensorboard/ in the output folder.
        learning_rate: Adam's rate; Muon's follows. Must be above 0 and at most 1,000,000.
        precision: The network's arithmetic: auto, float32 or bfloat16.
        condition: What each item is conditioned on: a number, a vector or an aligned grid.
        batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
        seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
        device: Where the network runs: auto, cpu, cuda, cuda:1 or mps.
        force: Overwrite the output if it exists.
        key: Which array, variable or sheet of a file. Several variables, a,b, become
            channels.
        axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
            file's own.
        encoding: A table's encoding, such as cp1252; by default UTF-8.
        delimiter: What parts a table's cells, such as ; or tab.
        decimal: A table's decimal mark: . or ,
        dates: The order in dates such as 01/02/2024: dmy or mdy.
        missing: What marks a gap, such as -999, besides NaN or an empty cell.
        header: The line with a table's column names. Must be from 1 to 1,000,000.
        progress: Show a progress bar on standard error, if the call is long.
        callback: A function to call after each step of the work. It gets an
            `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
    """

def evaluate(
    model: str | PathLike[str] | Model,
    data: str | PathLike[str] | Array,
    output: str | PathLike[str] | None = None,
    *,
    n: int | None = None,
    steps: int | None = None,
    draws: int | None = None,
    target: str | None = None,
    show_real: bool = False,
    condition: str | PathLike[str] | Array | float | None = None,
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
    """Say whether a model may be shared, whether it is any good, and what to try next.

    Args:
        model: A model, its folder or a Hub id.
        data: The training data, whose held-out items are found again.
        output: The .html page to write.
        n: The most samples to compare, or origins to test. Must be from 1 to 1,000,000,000.
        steps: Network calls for each sample. Must be from 1 to 100,000.
        draws: The samples for each `condition`, origin or filling: by default 9 to 100.
            Must be from 2 to 1,000.
        target: A table's column, to measure utility for.
        show_real: Put real rows, keys and the names of pictures in the report, which is
            then private.
        condition: What each item is conditioned on: a number, a vector or an aligned grid.
        batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
        seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
        device: Where the network runs: auto, cpu, cuda, cuda:1 or mps.
        force: Overwrite the output if it exists.
        key: Which array, variable or sheet of a file. Several variables, a,b, become
            channels.
        axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
            file's own.
        encoding: A table's encoding, such as cp1252; by default UTF-8.
        delimiter: What parts a table's cells, such as ; or tab.
        decimal: A table's decimal mark: . or ,
        dates: The order in dates such as 01/02/2024: dmy or mdy.
        missing: What marks a gap, such as -999, besides NaN or an empty cell.
        header: The line with a table's column names. Must be from 1 to 1,000,000.
        progress: Show a progress bar on standard error, if the call is long.
        callback: A function to call after each step of the work. It gets an
            `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
    """

def load(
    source: str | PathLike[str],
    *,
    network: Module | None = None,
    device: str = 'auto',
) -> Model:
    """Open a model.

    Args:
        source: A model folder, a diffusers folder or a Hub id.
        network: For a model that was trained with a network of your own, an instance of it.
        device: Where the network runs: auto, cpu, cuda, cuda:1 or mps.
    """

def train(
    data: str | PathLike[str] | Array,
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
    clean: str | PathLike[str] | Array | None = None,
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
    labels: str | PathLike[str] | Array | None = None,
    init: str | PathLike[str] | Model | None = None,
    resume: bool = False,
    checkpoint_seconds: float = 60.0,
    accumulate: int = 1,
    tensorboard: bool = False,
    learning_rate: float | None = None,
    precision: str = 'auto',
    condition: str | PathLike[str] | Array | float | None = None,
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
    """Train a model. Whatever is not given is worked out from the data and the time.

    Args:
        data: A path, a built-in name, an array, a tensor, a torch Dataset, a DataFrame, or a
            DataArray or Dataset of xarray.
        output: The model folder to write. It gets checkpoints during the run.
        minutes: Wall-clock time; 2 without `iterations`. Must be above 0 and at most
            10,000,000.
        iterations: Updates; reproducible with `seed`. Must be above 0 and at most
            10,000,000,000.
        size: Resize each item's centre to this side. Must be from 1 to 4,194,304.
        crop: Train on random crops of this side, or with a size for each axis, as 8x64x64.
        condition_key: Which variables of `condition` to take, such as a,b; by default those
            of `key`.
        augment: Also learn from mirrored or reframed items, without making such; on for
            photographs and for crops of noisy data.
        perceptual: Learn with the help of a pretrained network's features; on for
            photographs.
        autoencoder: Train in the latents of this diffusers AutoencoderKL: a Hub id or a
            folder.
        upscale: Learn to enlarge pictures by this factor. Must be from 2 to 16.
        channel_axis: The axis of the data that holds channels, or none.
        transform: For heavy tails: log, asinh or none. By default the data decides.
        floor: The least possible value, or none. By default the data decides.
        ceiling: The greatest, likewise.
        alpha: Keep the images' transparency as a channel, not laid over white.
        clip: Keep samples in the data's range; on for unsigned integers.
        holdout: The share kept for validation; by default a tenth, up to 1,000 items. Must
            be from 0 to 1.
        noise_std: The data is noisy: a deviation, one for each channel (3,5,4), or auto,
            which also finds any gain and correlation.
        noise_gain: A camera's noise: the variance gained per unit of value, or auto.
        noise_offset: A camera's dark value, at which `noise_std` holds. Must be from -1e+30
            to 1e+30.
        clean: A few clean items, to teach what the noise hides.
        types: The kinds of a table's columns: number, integer, date, duration, category,
            identifier, or text, which is left out.
        rule: A rule that every row of a table keeps, such as "end >= start".
        rules: Find the rules that a table's rows keep; on by default.
        person: The column that says whose a table's row is, or none. By default the values
            decide.
        pool: The fewest people who must share a table's value for it to be kept; 5 by
            default. Rarer categories become (other). Must be from 1 to 1,000,000,000.
        keep_outliers: Learn from a table's rows that look like errors, too.
        time: A table's column of times: its rows are a series to forecast.
        horizon: How many steps to forecast; by default one season. Must be from 1 to 2,048.
        context: How many steps a forecast looks back; by default the frequency decides.
            Must be from 2 to 2,048.
        id: The column that tells many series apart, or several as a,b.
        known: A series' columns whose future is given, such as a,b.
        absent: What a time without a row means in a series of counts: zero or gap.
        encoder: What a vector's `condition` is: a vector, a grid (a series or an image), or
            trials in no order. By default the data decides.
        objective: The recipe: edm (the default), ddpm, score, flow, elbo or hyvarinen. For
            a few-step generator: consistency, continuous or meanflow.
        head: What the network predicts: edm, bounded, wiener, direct, noise, clean, score,
            velocity or v.
        schedule: The schedule: ve, vp, cosine, linear, ddpm, ddpm-cosine, or DDPM's betas
            or their file.
        levels: The training levels: log-normal, log-uniform or uniform.
        weighting: Whose error counts: noise, clean, score, velocity or v.
        network: The backbone: auto, unet, mlp, transformer, unet-patches, unet-fine,
            unet-frames, unet-large or transformer-large. In Python, also a module that is
            called as network(x, time).
        periodic: The grid wraps around at its edges.
        width: The network's width. Must be from 1 to 16,384.
        compile: Compile the network; by default for long runs on CUDA.
        labels: Each item's class: an array or a file, the name of an array in the data, or
            none.
        init: A model to start from: to fine-tune it, or to go on.
        resume: Go on with the run in the output folder.
        checkpoint_seconds: The time between checkpoints. Must be above 0 and at most 1e+18.
        accumulate: Passes that share each batch, to save memory. Must be from 1 to
            1,000,000.
        tensorboard: Also log to tensorboard/ in the output folder.
        learning_rate: Adam's rate; Muon's follows. Must be above 0 and at most 1,000,000.
        precision: The network's arithmetic: auto, float32 or bfloat16.
        condition: What each item is conditioned on: a number, a vector or an aligned grid.
        batch_size: Items in one network call. Must be from 1 to 1,000,000,000.
        seed: Decides every random draw. Must be from 0 to 9,223,372,036,854,775,807.
        device: Where the network runs: auto, cpu, cuda, cuda:1 or mps.
        force: Overwrite the output if it exists.
        key: Which array, variable or sheet of a file. Several variables, a,b, become
            channels.
        axes: The data's axes, as TZCYX or as names such as time,lat,lon; by default the
            file's own.
        encoding: A table's encoding, such as cp1252; by default UTF-8.
        delimiter: What parts a table's cells, such as ; or tab.
        decimal: A table's decimal mark: . or ,
        dates: The order in dates such as 01/02/2024: dmy or mdy.
        missing: What marks a gap, such as -999, besides NaN or an empty cell.
        header: The line with a table's column names. Must be from 1 to 1,000,000.
        progress: Show a progress bar on standard error, if the call is long.
        callback: A function to call after each step of the work. It gets an
            `undiffuse.Progress`, or from train and distill a `TrainingProgress`.
    """
