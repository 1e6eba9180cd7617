"""Draw docs/pictures/super-resolution.jpg: an unseen photograph, enlarged four times."""

from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from skimage import data

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "super-resolution.jpg"
TRAINING, FACTOR, SIDE = ("coffee", "chelsea", "rocket", "immunohistochemistry"), 4, 160

with TemporaryDirectory() as folder:
    for name in TRAINING:
        Image.fromarray(getattr(data, name)()).save(f"{folder}/{name}.png")
    model = undiffuse.train(folder, upscale=FACTOR, iterations=1000, width=32, batch_size=16)

original = Image.fromarray(data.astronaut()[30 : 30 + SIDE, 140 : 140 + SIDE])
small = original.resize((SIDE // FACTOR,) * 2, Image.Resampling.BICUBIC)
panels = {
    "Input": small,
    "Bicubic": small.resize(original.size, Image.Resampling.BICUBIC),
    "--steps 1": model.sample(condition=np.asarray(small)[None], steps=1)[0],
    "Default": model.sample(condition=np.asarray(small)[None])[0],
    "Original": original,
}
figure, axes = plt.subplots(1, len(panels), figsize=(8.4, 1.9), layout="constrained")
for each, (title, image) in zip(axes, panels.items(), strict=True):
    each.imshow(image, interpolation="nearest")
    each.set_title(title, fontsize=10)
    each.axis("off")
figure.savefig(PICTURE, dpi=100, pil_kwargs={"quality": 95, "subsampling": 0})
