"""Pictures of items, and distances in DINOv2's features (Oquab et al., 2024)."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from undiffuse.data.geometry import channels_first
from undiffuse.data.pictures import picture
from undiffuse.errors import InputError, optional
from undiffuse.evaluation import page
from undiffuse.evaluation.distances import frechet, kernel
from undiffuse.evaluation.page import Section
from undiffuse.evaluation.sets import Sets

DINO, SIDE = "facebook/dinov2-small", 112
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def are_images(sets: Sets) -> bool:
    layout = sets.model.codec.layout
    return (
        len(layout.spatial) == 2 and layout.channels in (1, 3) and sets.samples.dtype.kind in "bu"
    )


def gallery(sets: Sets) -> Section:
    codec, count = sets.model.codec, 64 if sets.model.codec.layout.spatial else None
    shown = {"Samples": sets.samples[:count], "Real items": sets.reference[:count]}
    kind = "items" if len(codec.layout.spatial) > 1 else "items chart"
    return Section(
        "", "Samples", {}, [page.image(picture(x, codec), name, kind) for name, x in shown.items()]
    )


def pairs(sets: Sets, samples: np.ndarray, nearest: np.ndarray) -> list[str]:
    codec = sets.model.codec
    if not codec.layout.spatial:
        both = {"sample": samples, "nearest": nearest}
        rows = (
            [name, *x[i].reshape(-1)[:12].tolist()]
            for i in range(len(samples))
            for name, x in both.items()
        )
        return [page.table([], rows)]
    first, second = (picture(x, codec) for x in (samples, nearest))
    if len(codec.layout.spatial) == 1:
        return [
            page.image(first, "Samples", "items chart"),
            page.image(second, "Their nearest training items", "items chart"),
        ]
    return [
        page.image(
            Image.fromarray(np.vstack([np.asarray(first), np.asarray(second)])),
            "Samples, above their nearest training items",
        )
    ]


@torch.no_grad()
def dino(sets: Sets) -> Section:
    codec, title, device = sets.model.codec, "Distances in DINOv2's features", sets.model.device
    try:
        transformers = optional("transformers", "hub")
        transformers.logging.disable_progress_bar()
        network = transformers.Dinov2Model.from_pretrained(DINO, use_safetensors=True).to(device)
    except (InputError, OSError) as error:
        return Section("dino", title, {}, [f"{DINO} could not be loaded. {error}"])

    def embed(items: np.ndarray) -> Tensor:
        x = torch.from_numpy(channels_first(items, codec.channel_axis).astype(np.float32))
        x = (x - min(codec.low)) / (max(codec.high) - min(codec.low))
        parts = (interpolate(part, SIDE, mode="bicubic", antialias=True) for part in x.split(32))
        return torch.cat(
            [network(((part - MEAN) / STD).to(device)).pooler_output.cpu() for part in parts]
        )

    reference, samples, real = map(embed, (sets.reference, sets.samples, sets.real))
    figures = {
        name: {"samples": distance(reference, samples), "real": distance(reference, real)}
        for name, distance in {"frechet_distance": frechet, "kernel_distance": kernel}.items()
    }
    words = f"At {SIDE} pixels. Few items raise the Fréchet distance, so read it beside real ones."
    return Section("dino", title, figures, [words, page.beside(figures)])
