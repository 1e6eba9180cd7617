"""What is done with a pipeline besides plain sampling, and what is refused."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from diffusers import StableDiffusionImg2ImgPipeline
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from huggingface_hub.errors import GatedRepoError
from PIL import Image
from safetensors.torch import load_file, save_file

import undiffuse
from undiffuse import InputError
from undiffuse.core import Draws
from undiffuse.kinds.latent import filling
from undiffuse.kinds.latent.filling import extend_into_gaps

FAMILIES = ["sd1", "xl", "sd3.5", "flux-dev", "dit", "ldm"]
WEIGHTS = "diffusion_pytorch_model.safetensors"


@pytest.fixture
def copy_of(published, tmp_path):
    return lambda name: shutil.copytree(published(name)[0], tmp_path / name)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def told(name):
    return {"dit": {"label": 1}, "ldm": {}}.get(name, {"prompt": "a cat"})


def test_the_commands(published, command):
    folder = published("sd1")[0]
    status, _, _ = command(
        f"sample {folder} --prompt cat --negative-prompt fog --size 32x48 --steps 2 -o a"
    )
    (path,) = Path("a").iterdir()
    settings = {"prompt": "cat", "negative_prompt": "fog", "steps": 2}
    model = undiffuse.load(folder)
    assert (
        status == 0
        and (np.array(Image.open(path)) == model.sample(size=(32, 48), **settings)).all()
    )
    assert command(f"sample {folder} --prompt cat --from {path} --strength 0.5 -o b.npy")[0] == 0
    assert (np.load("b.npy") == model.sample(prompt="cat", from_=path, strength=0.5)).all()
    Image.fromarray(np.pad(np.full((8, 8), 255, np.uint8), [(12, 12), (20, 20)])).save("mask.png")
    assert command(f"fill {folder} {path} --mask mask.png --prompt dog --steps 2 -o c.npy")[0] == 0
    changed = (np.load("c.npy")[0] != np.array(Image.open(path))).any(-1)
    assert changed[12:20, 20:28].mean() > 0.9 and changed.sum() <= 64
    status, out, _ = command(f"info {folder} --json")
    assert json.loads(out)["family"] == "StableDiffusionPipeline"
    status, _, error = command(f"sample {folder} --prompt cat --strength 0.5 -o d.png")
    assert status == 2 and "--strength needs --from," in error


def test_a_sample_depends_on_its_number_and_prompt_alone(published):
    model = undiffuse.load(published("sd1")[0])
    together = model.sample(3, prompt=["a cat", "a dog"], steps=2).astype(int)
    apart = model.sample(3, prompt="a cat", steps=2, batch_size=1)
    differences = np.abs(together - apart).max((1, 2, 3))
    assert differences[0] <= 1 and differences[1] > 1 and differences[2] <= 1
    assert len(model.sample(prompt=["a cat", "a dog"], steps=1)) == 2


def test_an_edit_equals_the_pipeline_for_that(published, rng, monkeypatch):
    folder, pipeline = published("sd1")
    picture, noise = rng.integers(0, 256, (32, 40, 3), np.uint8), torch.randn(1, 4, 8, 10)
    editor = StableDiffusionImg2ImgPipeline.from_pipe(pipeline)
    monkeypatch.setattr(f"{type(editor).__module__}.randn_tensor", lambda *_, **__: noise)
    monkeypatch.setattr(DiagonalGaussianDistribution, "sample", lambda self, *_, **__: self.mean)
    options = {"strength": 0.4, "num_inference_steps": 10, "output_type": "np"}
    expected = editor("a cat", Image.fromarray(picture), **options).images
    settings = {"prompt": "a cat", "strength": 0.4, "steps": 10, "noise": noise}
    found = undiffuse.load(folder).sample(from_=picture, **settings)
    assert np.abs(found - 255 * expected).max() < 0.53


@torch.no_grad()
def test_filling_is_the_usual_blending_of_latents(published, rng):
    folder, pipeline = published("sd3")
    picture, mask = rng.integers(0, 256, (32, 32, 3), np.uint8), np.zeros((32, 32), bool)
    mask[9:20, 8:16] = True
    known = torch.ones(8, 8, dtype=torch.bool)
    known[2:5, 2:4] = False
    vae, whole = pipeline.vae, extend_into_gaps(picture.transpose(2, 0, 1), mask[None])
    mean = vae.encode(torch.tensor(whole)[None] / 127.5 - 1).latent_dist.mean
    latents = (mean - vae.config.shift_factor) * vae.config.scaling_factor
    noise = Draws([0, 7, 0], range(1), 1).normal(latents)

    def blend(pipeline, step, timestep, state):
        noised = torch.lerp(latents, noise, pipeline.scheduler.sigmas[step + 1])
        return {"latents": noised.where(known, state["latents"])}

    options = {"num_inference_steps": 4, "callback_on_step_end": blend, "output_type": "np"}
    (expected,) = pipeline("a cat", latents=noise, **options).images
    (found,) = undiffuse.load(folder).fill(picture, mask, prompt="a cat", steps=4)
    planes = (a.transpose(2, 0, 1)[None] for a in (picture, 255 * expected, mask[..., None]))
    seamless = filling.blend(*planes)[0].transpose(1, 2, 0)
    assert np.abs(found - seamless.astype(int)).max() <= 1 and (found == picture)[~mask].all()


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_fills_and_edits_a_picture_of_an_odd_size(published, rng, name, monkeypatch):
    monkeypatch.setattr("undiffuse.pretrained.families.flux.LATENTS", 8)
    model = undiffuse.load(published(name)[0])
    picture, mask = rng.integers(0, 256, (1, 37, 45, 3), np.uint8), np.zeros((37, 45), bool)
    mask[5:20, 30:] = True
    filled = model.fill(picture, mask, steps=2, draws=2)[0]
    assert (filled == picture)[:, ~mask].all() and (filled[0] != filled[1])[mask].mean() > 0.3
    hidden = np.where(mask[..., None], 0, picture)
    assert (model.fill(hidden, mask, steps=2)[0] == filled[0]).all()
    kept, some, most = (
        model.sample(from_=picture, strength=strength, steps=8, size=32, **told(name)).astype(int)
        for strength in (0, 0.125, 1)
    )
    assert np.abs(some - kept).mean() < np.abs(most - kept).mean()


@pytest.mark.slow
def test_calibrating_keeps_the_weights_where_they_are(copy_of, command, tmp_path, monkeypatch):
    # Counts end each stage, and not the clock: the fewest trajectories, then a short search.
    job = "undiffuse.jobs.calibrate"
    monkeypatch.setattr(f"{job}.Calibrator._until", lambda self, share: 1e6 * (share == 1))
    monkeypatch.setattr(f"{job}.TRIALS", 12)
    monkeypatch.setattr(f"{job}.UPDATES", 30)
    folder = copy_of("sd1")
    (tmp_path / "prompts.txt").write_text("\ufeffa cat\r\n\r\ntwo dogs\r\na boat\r\n")
    line = f"calibrate {folder} --steps 3 --prompts prompts.txt -o out --json"
    status, out, _ = command(line)
    entry = json.loads(out)
    assert status == 0 and entry["error"] < entry["standard_error"] < 20 * entry["error"]
    assert (tmp_path / "out" / "weights.safetensors").stat().st_size < 1000
    model, settings = undiffuse.load("out"), {"prompt": "a fox", "n": 4}
    exact = model.sample(steps=48, solver="deis", grid="karras", **settings).astype(int)
    calibrated, plain = (model.sample(steps=3, solver=name, **settings) for name in (None, "ddim"))
    assert np.abs(calibrated - exact).mean() < 0.7 * np.abs(plain - exact).mean()
    for other in {"size": 40}, {"guidance": 2}:
        with pytest.raises(InputError, match="No solver is calibrated"):
            model.sample(steps=3, solver="calibrated", **other, **settings)
    weights = load_file(folder / "unet" / WEIGHTS)
    save_file({name: 2 * weight for name, weight in weights.items()}, folder / "unet" / WEIGHTS)
    with pytest.raises(InputError, match="has other weights"):
        undiffuse.load("out")
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="is gone"):
        undiffuse.load("out")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sd1", {}, "give `prompt`"),
        ("sd1", {"prompt": "a " * 76}, "78 tokens, and this model reads 77"),
        ("sd1", {"prompt": "a", "negative_prompt": "a " * 76}, "`negative_prompt` is too long"),
        ("sd3.5", {"prompt": "a " * 200}, "reads 256"),
        ("flux-dev", {"prompt": "a " * 300}, "reads 512"),
        ("flux-dev", {"prompt": "a", "negative_prompt": "b"}, "distilled in"),
        ("sd1", {"prompt": [1]}, "must be a text"),
        ("sd1", {"prompt": "a", "size": "30x32"}, "multiple of 4"),
        ("sd1", {"prompt": "a", "size": "wide"}, "as 512x768"),
        ("sd1", {"prompt": "a", "size": 8192}, "16,777,216 pixels"),
        (
            "sd1",
            {"prompt": "a", "noise": np.zeros((1, 32, 32, 3))},
            r"latents of shape \(4, 8, 8\)",
        ),
        ("sd3", {"prompt": "a", "size": 104}, "at most 96 a side"),
        ("dit", {"size": 64}, "only the `size` 32x32"),
        ("dit", {"label": "crane"}, r"\[134, 517\]"),
        ("dit", {"label": "goldfsh"}, "0 to 999. Did you mean 'goldfish'"),
        ("dit", {"prompt": "a cat"}, "DiTPipeline is told no text"),
        ("ldm", {"guidance": 2}, "has no `guidance`"),
    ],
)
def test_bad_settings_are_named(published, name, settings, message):
    with pytest.raises(InputError, match=message):
        undiffuse.load(published(name)[0]).sample(steps=1, **settings)


def test_other_jobs_and_other_models_refuse(published, blobs, rng):
    folder, pictures = published("ldm")[0], rng.integers(0, 256, (20, 32, 32, 3), np.uint8)
    for job in (
        lambda: undiffuse.distill(folder),
        lambda: undiffuse.evaluate(folder, pictures),
    ):
        with pytest.raises(InputError, match="only run here"):
            job()
    with pytest.raises(InputError, match="loses detail"):
        undiffuse.load(folder).likelihood(pictures)
    for settings in {"prompt": "a cat"}, {"size": 8}:
        with pytest.raises(InputError, match="published latent pipeline"):
            undiffuse.load(blobs).sample(1, **settings)


@pytest.mark.parametrize(
    ("part", "file", "lost"),
    [("unet", WEIGHTS, "conv_out.bias"), ("text_encoder", "model.safetensors", "final_layer_norm")],
)
def test_a_missing_weight_is_named(copy_of, part, file, lost):
    path = copy_of("sd1") / part / file
    save_file({k: v for k, v in load_file(path).items() if lost not in k}, path, {"format": "pt"})
    with pytest.raises(InputError, match=f"{part} does not fit .* lacks the weights .*{lost}"):
        undiffuse.load(path.parents[1])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{file} is damaged"):
        undiffuse.load(path.parents[1])
    path.rename(path.with_suffix(".ckpt"))
    with pytest.raises(InputError, match=f"no {part}/{file}, and no"):
        undiffuse.load(path.parents[1])


def test_a_tokenizer_needs_its_vocabulary_but_no_stated_length(copy_of):
    folder = copy_of("sd1")
    expected = undiffuse.load(folder).sample(prompt="a cat", steps=1)
    edit(folder / "tokenizer" / "tokenizer_config.json", model_max_length=10**30)
    assert (undiffuse.load(folder).sample(prompt="a cat", steps=1) == expected).all()
    for path in {*folder.glob("tokenizer/*")} - {*folder.glob("tokenizer/*config.json")}:
        path.unlink()
    with pytest.raises(InputError, match="no vocabulary"):
        undiffuse.load(folder)


@pytest.mark.filterwarnings("error::UserWarning")
def test_old_configs_are_repaired_as_their_pipeline_does(published, copy_of):
    folder, settings = copy_of("sd1"), {"prompt": "a cat", "steps": 2, "size": 32}
    edit(folder / "unet" / "config.json", _diffusers_version="0.6.0")
    edit(folder / "scheduler" / "scheduler_config.json", steps_offset=0, clip_sample=True)
    edit(folder / "model_index.json", safety_checker=["stable_diffusion", "SafetyChecker"])
    old, new = undiffuse.load(folder), undiffuse.load(published("sd1")[0])
    assert old.info()["shape"] == [256, 256, 3]
    assert (old.sample(**settings) == new.sample(**settings)).all()


def test_masks_as_people_save_them(published, rng, tmp_path):
    model = undiffuse.load(published("ldm")[0])
    picture, mask = rng.integers(0, 256, (32, 40, 3), np.uint8), np.zeros((32, 40), bool)
    mask[5:19, 11:30] = True
    expected, image = model.fill(picture, mask, steps=1), Image.fromarray(mask)
    image.convert("RGB").save(tmp_path / "lossy.jpg")
    image.resize((80, 64)).convert("RGBA").save(tmp_path / "large.png")
    for name in "lossy.jpg", "large.png":
        assert (model.fill(picture, tmp_path / name, steps=1) == expected).all()
    Image.fromarray(np.dstack([picture, ~mask * np.uint8(255)])).save(tmp_path / "erased.png")
    image.resize((32, 40)).save(tmp_path / "turned.png")
    for name, message in {"erased.png": "partly transparent", "turned.png": "has shape"}.items():
        with pytest.raises(InputError, match=message):
            model.fill(picture, tmp_path / name, steps=1)
    with pytest.raises(InputError, match="differ in shape"):
        model.sample(from_=[picture, picture.swapaxes(0, 1)])


def test_shards_of_a_variant_load(published, tmp_path):
    folder, pipeline = published("flux-schnell")
    pipeline.save_pretrained(tmp_path, variant="fp16", max_shard_size="20KB")
    settings = {"prompt": "a cat", "steps": 1, "size": 32}
    expected = undiffuse.load(folder).sample(**settings)
    assert (undiffuse.load(tmp_path).sample(**settings) == expected).all()
    (shard := sorted(tmp_path.glob("transformer/*.safetensors"))[1]).unlink()
    with pytest.raises(InputError, match=f"{shard.name} is missing"):
        undiffuse.load(tmp_path)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the Hub: it serves `folder`, and lists the files that were `fetched`."""
    state, cache = SimpleNamespace(folder=None, fetched=set()), tmp_path / "cache"

    def listing(name):
        return [f.relative_to(state.folder).as_posix() for f in state.folder.rglob("*.*")]

    def download(name, file):
        state.fetched.add(file)
        (cache / file).parent.mkdir(parents=True, exist_ok=True)
        return (
            cache / file
            if (cache / file).exists()
            else shutil.copy(state.folder / file, cache / file)
        )

    monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)

    def metadata(url):
        return SimpleNamespace(size=10**8)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", metadata)
    monkeypatch.chdir(tmp_path)
    return state


def test_only_what_is_used_is_downloaded(copy_of, hub):
    hub.folder = copy_of("xl")
    spare = ["whole.safetensors", "unet/weights.bin", "unet/code.py"]
    spare += ["unet/diffusion_pytorch_model.bin"]
    for name in spare:
        (hub.folder / name).write_text("spare")
    model, settings = undiffuse.load("some/model"), {"prompt": "a cat", "steps": 1}
    assert (model.sample(**settings) == undiffuse.load(hub.folder).sample(**settings)).all()
    model.save("ours")
    assert undiffuse.load("ours").info()["checkpoint"] == "some/model"
    assert hub.fetched.isdisjoint(spare)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model_index.json", {"_class_name": "KandinskyPipeline"}, "is a KandinskyPipeline"),
        ("model_index.json", {"_class_name": ["code", "Mine"]}, "Mine"),
        ("model_index.json", {"unet": ["code", "MyUNet"]}, "MyUNet of code, and no such code"),
        ("model_index.json", {"scheduler": ["diffusers", "LCMScheduler"]}, "LCMScheduler"),
        ("unet/config.json", {"in_channels": 9}, "inpainting"),
        ("unet/config.json", {"time_cond_proj_dim": 4}, "consistency"),
        ("unet/config.json", {"quantization_config": {"bits": 4}}, "quantised"),
        ("text_encoder/config.json", {"attn_implementation": "some/kernel"}, "no such code"),
    ],
)
def test_what_is_unsupported_is_named_before_any_weights_come(copy_of, hub, file, change, message):
    hub.folder = copy_of("sd1")
    edit(hub.folder / file, **change)
    with pytest.raises(InputError, match=message):
        undiffuse.load("some/model")
    assert hub.fetched and all(name.endswith(".json") for name in hub.fetched)


def test_no_weights_come_for_a_call_that_is_refused(copy_of, hub, command):
    hub.folder = copy_of("sd1")
    for flags in "", "--prompt cat --size 33", f"--prompt {'a' * 99}":
        assert command(f"sample some/model -o a.png {flags}")[0] == 2
    (hub.folder / "text_encoder" / "model.safetensors").unlink()
    assert "no text_encoder/model" in command("sample some/model -o a.png --prompt cat")[2]
    assert not any(name.endswith(".safetensors") for name in hub.fetched)


def test_a_gated_model_says_what_to_do(published, hub, monkeypatch):
    def refuse(name, file):
        raise GatedRepoError.__new__(GatedRepoError)

    hub.folder = published("sd1")[0]
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(InputError, match=r"gated: accept its licence .* hf auth login"):
        undiffuse.load("some/model")
