"""From a folder or a Hub id to a model."""

import os
from pathlib import Path

from torch import nn

from undiffuse.core.devices import pick_device
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.model.model import Model
from undiffuse.storage import hub
from undiffuse.storage.config import Config
from undiffuse.storage.folder import Attachments, read_folder


def assemble(config: Config, denoiser: Head, attachments: Attachments | None = None) -> Model:
    """A model of the class that suits its data."""
    if config.head != "mixed":
        return Model(config, denoiser, attachments)
    from undiffuse.model.table import TableModel  # Only tables wait for pandas.

    return TableModel(config, denoiser, attachments)


def load(
    source: str | os.PathLike[str], *, device: str = "auto", network: nn.Module | None = None
) -> Model:
    """Open a model folder, a diffusers folder or a Hub id.

    A model that was trained with a network of your own needs an instance of it as `network`.
    """
    name, folder, place = os.fspath(source), Path(source), pick_device(device)
    if not folder.is_dir():
        if folder.exists() or name.count("/") != 1 or folder.parent.is_dir():
            raise InputError(f"There is no model folder {name}.")
        folder = hub.download(name)
    ours = hub.is_ours(folder)
    model = assemble(*(read_folder(folder, network) if ours else hub.read_diffusers(folder, name)))
    model.denoiser.to(place)
    return model
