"""The choice between latents and pixels, and of an autoencoder, where the user names none."""

from pathlib import Path
from typing import Any

from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError
from undiffuse.files.arrays.folder import scan
from undiffuse.files.photographs.folder import summarise_headers
from undiffuse.kinds.latent import taef2
from undiffuse.kinds.latent.autoencoder import load_autoencoder
from undiffuse.kinds.photo import preparing
from undiffuse.kinds.photo.reading import affordable_side
from undiffuse.settings import Training

SMALLEST = 96  # The side of images from which on latents are the default.
FACTOR = 8  # The downsampling factor of both autoencoders here.
SECOND_BEST, ITS_OPERATIONS = "stabilityai/sd-vae-ft-mse", 4.2e6  # To encode one pixel.


def latent_side(allowance: Allowance) -> int:
    """Return the side that the budget affords in latents: twice that in pixels, up to 256."""
    return min(256, 2 * affordable_side(allowance))


def suits_latents(data: Any, settings: Training) -> bool:
    """Return whether `data` is a folder of large colour photographs, with nothing set for pixels.

    A network, a head or an objective of the user's choice is taken to be meant for pixels.
    """
    if preparing.has_own_recipe(settings) or not isinstance(settings.network, str):
        return False
    if settings.size and (settings.size < SMALLEST or settings.size % FACTOR):
        return False
    found = summarise_headers(data)
    if not found or found.grey or not found.photographs:
        return False
    return (settings.size or found.side) >= SMALLEST


def _can_be_had(name: str) -> bool:
    try:
        load_autoencoder(name)
    except InputError:
        return False
    return True


def default_autoencoder(data: Any, allowance: Allowance, side: int) -> tuple[str | None, list[str]]:
    """Return the best autoencoder that can be had, or None for pixels, and any notice about it."""
    if _can_be_had(taef2.NAME):
        return taef2.NAME, []
    lacking = f"The Hugging Face Hub did not give the autoencoder {taef2.NAME}, so this run"
    advice = f"If you have its {taef2.FILE}, give that folder as `autoencoder`."
    needed = min(len(scan(Path(data)).paths), preparing.FEWEST_PREPARED)
    fits = allowance.passes(preparing.PREPARING, side**2 * ITS_OPERATIONS) >= needed
    if fits and _can_be_had(SECOND_BEST):
        return SECOND_BEST, [f"{lacking} uses {SECOND_BEST}, which is nine times slower. {advice}"]
    return None, [f"{lacking} is in pixels, and its samples will be poorer. {advice}"]
