"""Draw docs/pictures/report.png: three charts of a report, side by side.

The argument is the report.html that docs/evaluation.md writes.
"""

import base64
import io
import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "report.png"
TITLES = "Quality against the number of steps", "Training", "Error by noise level"

page = Path(sys.argv[1]).read_text("utf-8")
figure, panels = plt.subplots(1, 3, figsize=(11, 2.9), layout="constrained")
for axes, title in zip(panels, TITLES, strict=True):
    encoded = re.findall(rf"{title}</h2>.*?base64,([^\"]+)", page, re.S)[0]
    axes.imshow(plt.imread(io.BytesIO(base64.b64decode(encoded))))
    axes.set_title(title, fontsize=11)
    axes.axis("off")
figure.savefig(PICTURE, dpi=110)
