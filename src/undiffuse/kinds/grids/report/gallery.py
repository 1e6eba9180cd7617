"""The report's pictures of items, and its distances in DINOv2's features.

DINOv2 is by Oquab et al. 2024, arXiv:2304.07193.
"""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from undiffuse.errors import InputError, optional
from undiffuse.files.arrays.previews import picture
from undiffuse.files.arrays.transparency import over_white
from undiffuse.files.geometry import channels_first
from undiffuse.kinds.grids.outputs import contents_of
from undiffuse.kinds.grids.reading import has_alpha
from undiffuse.report import page
from undiffuse.report.copying import pairs_of_values
from undiffuse.report.distances import coverage, frechet_distance, kernel_distance
from undiffuse.report.page import Element, Section
from undiffuse.report.sets import Sets

DINO, SIDE = "facebook/dinov2-small", 112
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def are_images(sets: Sets) -> bool:
    """Return whether the items are grey or colour images of unsigned integers or booleans."""
    layout = sets.model.codec.layout
    are_pixels = layout.channels in (1, 3) or has_alpha(sets.model)
    return len(layout.spatial) == 2 and are_pixels and sets.samples.dtype.kind in "bu"


def _picture(sets: Sets, items: np.ndarray) -> Image.Image:
    """Draw items side by side in one image."""
    return picture(items, contents_of(sets.model, sets.model.codec, len(items)))


def gallery(sets: Sets) -> Section:
    """Show samples beside real items."""
    axes = len(sets.model.codec.layout.spatial)
    count, style = 64 if axes else None, "items" if axes > 1 else "items chart"
    shown = {"Samples": sets.samples[:count], "Real items": sets.reference[:count]}
    figures = [page.Figure(_picture(sets, items), name, style) for name, items in shown.items()]
    return Section("", "Samples", {}, figures)


def pairs(sets: Sets, samples: np.ndarray, nearest: np.ndarray) -> list[Element]:
    """Show samples beside their nearest training items."""
    axes = len(sets.model.codec.layout.spatial)
    if not axes:
        return pairs_of_values(sets, samples, nearest)
    first, second = _picture(sets, samples), _picture(sets, nearest)
    if axes == 1:
        return [
            page.Figure(first, "Samples", "items chart"),
            page.Figure(second, "Their nearest training items", "items chart"),
        ]
    mode = max(first.mode, second.mode, key=len)  # Gaps are coloured, even among grey values.
    stacked = Image.fromarray(
        np.vstack([np.asarray(each.convert(mode)) for each in (first, second)])
    )
    return [page.Figure(stacked, "Samples, above their nearest training items")]


@torch.no_grad()
def dino(sets: Sets) -> Section:
    """Measure the Fréchet distance, the kernel distance and coverage, in DINOv2's features."""
    codec, title, device = sets.model.codec, "Distances in DINOv2's features", sets.model.device
    try:
        transformers = optional("transformers", "hub")
        transformers.logging.disable_progress_bar()
        network = transformers.Dinov2Model.from_pretrained(DINO, use_safetensors=True).to(device)
    except (InputError, OSError) as error:
        return Section("dino", title, {}, [f"{DINO} could not be loaded. {error}"])

    def embed(items: np.ndarray) -> Tensor:
        if has_alpha(sets.model):
            items = over_white(items).reshape(*items.shape[:3], -1)
        x = torch.from_numpy(channels_first(items, codec.channel_axis).astype(np.float32))
        x = (x - min(codec.low)) / (max(codec.high) - min(codec.low))
        parts = (interpolate(part, SIDE, mode="bicubic", antialias=True) for part in x.split(32))
        return torch.cat(
            [network(((part - MEAN) / STD).to(device)).pooler_output.cpu() for part in parts]
        )

    reference, samples, real = map(embed, (sets.reference, sets.samples, sets.real))
    distances = {
        "frechet_distance": frechet_distance,
        "kernel_distance": kernel_distance,
        "coverage": coverage,
    }
    figures = {
        name: {"samples": distance(reference, samples), "real": distance(reference, real)}
        for name, distance in distances.items()
    }
    words = f"At {SIDE} pixels. Few items raise the Fréchet distance, so read it beside real ones."
    return Section("dino", title, figures, [words, page.beside(figures)])
