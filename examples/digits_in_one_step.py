"""Train on handwritten digits, distil to one network call, and save a picture of both."""

import numpy as np
from PIL import Image

import undiffuse

teacher = undiffuse.train("digits", minutes=1)
student = undiffuse.distill(teacher, minutes=1)
rows = [
    np.hstack([model.sample(1, label=n, seed=n)[0] for n in range(10)])
    for model in (teacher, student)
]
Image.fromarray(15 * np.vstack(rows).repeat(8, 0).repeat(8, 1)).save("teacher-and-student.png")
