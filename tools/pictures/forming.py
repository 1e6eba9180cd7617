"""Draw docs/pictures/forming.png: samples of google/ddpm-cifar10-32, over their last ten steps."""

from pathlib import Path

import numpy as np
from PIL import Image

import undiffuse

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "forming.png"

frames = undiffuse.load("google/ddpm-cifar10-32").frames(4)[11:]
sheet = Image.fromarray(np.hstack([np.vstack(frame) for frame in frames]))
sheet.resize((2 * sheet.width, 2 * sheet.height), Image.Resampling.NEAREST).save(
    PICTURE, optimize=True
)
