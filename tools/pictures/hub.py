"""Draw docs/pictures/hub.png: samples of google/ddpm-cifar10-32, and an edit of each."""

from pathlib import Path

import numpy as np
from PIL import Image

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "hub.png"

model = undiffuse.load("google/ddpm-cifar10-32")
samples = model.sample(8)
rows = samples, model.sample(from_=samples, strength=0.3, seed=1)
sheet = Image.fromarray(np.vstack([np.hstack(row) for row in rows]))
sheet.resize((3 * sheet.width, 3 * sheet.height), Image.Resampling.NEAREST).save(PICTURE)
