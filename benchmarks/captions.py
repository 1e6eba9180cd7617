"""Prompts on real data: Noto's colour emoji, captioned by their Unicode names.

    apt-get install fonts-noto-color-emoji unicode-data
    python benchmarks/captions.py --minutes 20

Two sets of 200 captions are held out: any emoji, and emoji with a skin tone. A sample is right if
its caption's picture is among the 5 nearest of those 200. Models are kept in --out, and reused.
"""

import argparse
import json
import re
from pathlib import Path

import numpy as np
import torch
from photographs import Judge, command
from PIL import Image, ImageDraw, ImageFont

import undiffuse
from undiffuse.kinds.photo import sentences

NAMES = "/usr/share/unicode/emoji/emoji-test.txt"
FONT = "/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf"
SIDE, HELD_OUT, NEAREST = 64, 200, 5


def render() -> tuple[list[str], np.ndarray]:
    """Return the name and the picture, on white, of each emoji that the font draws as one."""
    font, found = ImageFont.truetype(FONT, 109), {}
    for text, name in re.findall(r"fully-qualified +# (\S+) E\S+ (.+)", Path(NAMES).read_text()):
        picture = Image.new("RGB", (136, 136), "white")
        ImageDraw.Draw(picture).text((0, 4), text, font=font, embedded_color=True)
        if 0 < font.getlength(text) < 140:
            found[name] = np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.LANCZOS))
    return list(found), np.stack(list(found.values()))


def right(samples: torch.Tensor, truth: torch.Tensor) -> float:
    """Return the share of samples whose own row of `truth` is among their nearest."""
    nearest = torch.cdist(samples, truth).topk(NEAREST, largest=False).indices
    return float((nearest == torch.arange(len(truth))[:, None]).any(1).float().mean())


def pixels(pictures: np.ndarray) -> torch.Tensor:
    return torch.tensor(pictures).flatten(1).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--model", type=Path, help="Judge this model, such as a student.")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    given = parser.parse_args()
    (names, pictures), rng = render(), np.random.default_rng(0)
    order = rng.permutation(len(names))
    toned = [row for row in order[HELD_OUT:] if "skin tone" in names[row]]
    sets = {"any": order[:HELD_OUT], "skin tones": np.array(toned[:HELD_OUT])}
    trained, data = np.setdiff1d(order, np.concatenate([*sets.values()])), given.out / "emoji"
    if not data.exists():
        data.mkdir(parents=True)
        for row in trained:
            Image.fromarray(pictures[row]).save(data / f"{row:04}.png")
            (data / f"{row:04}.txt").write_text(names[row], "utf-8")
    folder = given.model or given.out / f"emoji-{given.minutes:g}min"
    if not folder.exists():
        command("train", data, "-o", folder, "--minutes", given.minutes)
    model, judge = undiffuse.load(folder), Judge(pictures[:1], pictures[:1])
    embeddings = sentences.embed(names)[0]
    for title, rows in sets.items():
        prompts = [names[row] for row in rows]
        samples = model.sample(prompt=prompts, progress=False)
        rivals = {
            "prompted": samples,
            "shuffled captions": model.sample(prompt=rng.permutation(prompts).tolist()),
            "nearest training caption's picture": pictures[
                trained[(embeddings[rows] @ embeddings[trained].T).argmax(1)]
            ],
        }
        grid = [np.hstack(x[at : at + 20]) for at in (0, 20, 40) for x in (pictures[rows], samples)]
        Image.fromarray(np.vstack(grid)).save(f"{folder}-{title}.png")
        for space, describe in {"pixels": pixels, "DINOv2": judge.features}.items():
            truth = describe(pictures[rows])
            shares = {name: right(describe(found), truth) for name, found in rivals.items()}
            print(json.dumps({"held out": title, "nearest in": space} | shares), flush=True)


if __name__ == "__main__":
    main()
