"""Time and peak memory of one picture, beside diffusers' pipeline.

    python benchmarks/pipelines.py [--model FOLDER_OR_HUB_ID] [--size 512] [--steps 4]

Without --model, it saves a pipeline of Stable Diffusion 1.5's sizes with random weights in --out,
which takes 4.3 GB. The two libraries take turns for --rounds rounds. Each turn is a process that
makes --repeats calls, and the best figure counts.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

PROMPT = "a"


def save_random(folder: Path) -> None:
    import diffusers
    import transformers

    words = {"a</w>": 0, "<|startoftext|>": 1, "<|endoftext|>": 2}
    tokenizer = transformers.CLIPTokenizer(words, [], model_max_length=77)
    text = transformers.CLIPTextConfig(
        hidden_size=768, intermediate_size=3072, num_attention_heads=12
    )
    blocks = ["DownEncoderBlock2D"] * 4, ["UpDecoderBlock2D"] * 4
    betas = 1000, 0.00085, 0.012, "scaled_linear"
    diffusers.StableDiffusionPipeline(
        diffusers.AutoencoderKL(3, 3, *blocks, [128, 256, 512, 512], 2),
        transformers.CLIPTextModel(text),
        tokenizer,
        diffusers.UNet2DConditionModel(64, cross_attention_dim=768),
        diffusers.DDIMScheduler(*betas, clip_sample=False, steps_offset=1),
        *(None, None),
        requires_safety_checker=False,
    ).save_pretrained(folder)


def ours(given: argparse.Namespace) -> Callable[[], object]:
    import undiffuse

    model = undiffuse.load(given.model, device="cpu")
    return lambda: model.sample(prompt=PROMPT, size=given.size, steps=given.steps)


def theirs(given: argparse.Namespace) -> Callable[[], object]:
    import diffusers

    pipeline = diffusers.DiffusionPipeline.from_pretrained(given.model, safety_checker=None)
    size = {"height": given.size, "width": given.size}
    return lambda: pipeline(PROMPT, num_inference_steps=given.steps, **size)


SIDES = {"undiffuse": ours, "diffusers": theirs}


def measure(call: Callable[[], object], repeats: int) -> dict:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"seconds": min(seconds), "peak_gb": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    parser.add_argument("--part", choices=[*SIDES, "save"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    random = given.model is None
    given.model = given.model or str(given.out / "random-stable-diffusion")

    def apart(part: str) -> bytes:
        line = [sys.executable, *sys.argv, "--part", part]
        return subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout

    if given.part == "save":
        save_random(Path(given.model))
    elif given.part:
        print(json.dumps(measure(SIDES[given.part](given), given.repeats)))
    else:
        if random and not Path(given.model).exists():
            apart("save")
        turns = [{side: json.loads(apart(side)) for side in SIDES} for _ in range(given.rounds)]
        rows = {
            side: {name: min(turn[side][name] for turn in turns) for name in turns[0][side]}
            for side in SIDES
        }
        ratios = {
            name: value / rows["diffusers"][name] for name, value in rows["undiffuse"].items()
        }
        print(json.dumps(rows | {"ratio": ratios, "turns": turns}))


if __name__ == "__main__":
    main()
