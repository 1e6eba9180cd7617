"""Draw docs/pictures/wrap.png: the first example of docs/solvers.md, without and with `wrap`."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

DOCS = Path(__file__).parents[2] / "docs"

example: dict = {}
exec(re.findall(r"```python\n(.*?)```", (DOCS / "solvers.md").read_text("utf-8"), re.S)[0], example)
rows = example["model"].sample(8, solver="dpm++2m-sde"), example["images"]
sheet = Image.fromarray(np.vstack([np.hstack(row) for row in rows]))
size = 3 * sheet.width, 3 * sheet.height
sheet.resize(size, Image.Resampling.NEAREST).save(DOCS / "pictures" / "wrap.png")
