"""Training a LoRA: its loss beside the usual formula, and its images beside diffusers'."""

import json
import shutil
from pathlib import Path

import diffusers
import numpy as np
import peft
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn.functional import mse_loss
from torch.testing import assert_close

import undiffuse
from undiffuse import InputError
from undiffuse.core import Draws
from undiffuse.errors import Interrupted, OutOfMemory
from undiffuse.jobs import sample
from undiffuse.jobs.train import training
from undiffuse.pretrained.families import placing
from undiffuse.pretrained.families.base import Family
from undiffuse.pretrained.lora.adapter import for_diffusers
from undiffuse.pretrained.pipelines import head
from undiffuse.pretrained.pipelines.buckets import buckets
from undiffuse.settings import Sampling, Training

FAMILIES = ["sd1", "sd2-v", "sd2-zero-snr", "xl", "sd3", "sd3.5", "flux-dev", "flux-schnell"]
QUICK = {"lora": 2, "size": 32, "batch_size": 2, "device": "cpu"}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Return a folder of three square and two wide images. Two have no caption."""
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for number, shape in enumerate([(32, 32)] * 3 + [(48, 80)] * 2):
        Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)).save(folder / f"{number}.png")
    for number, text in {0: "a cat", 1: "a dog", 3: "a fox"}.items():
        (folder / f"{number}.txt").write_text(text)
    return folder


def fresh(folder):
    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder, **absent(folder))
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def absent(folder):
    index = json.loads((folder / "model_index.json").read_text())
    return {part: None for part, entry in index.items() if entry == [None, None]}


class Fixed(Draws):
    """Draws whose noise and quantiles the test knows."""

    def __init__(self, noise, quantiles):
        super().__init__([0], range(1), 1)
        self.noise, self.quantiles = noise, quantiles

    def stratified(self):
        return self.quantiles

    def normal(self, like):
        return self.noise


def latents_of(pipeline, image):
    pixels = torch.tensor(np.array(image)).movedim(-1, 0)[None] / 127.5 - 1
    config, mean = pipeline.vae.config, pipeline.vae.encode(pixels).latent_dist.mean
    return (mean - (config.shift_factor or 0)) * config.scaling_factor


def diffusion_loss(pipeline, clean, noise, quantile, caption):
    """Write out the loss of diffusers' training scripts for Stable Diffusion 1, 2 and XL."""
    scheduler = diffusers.DDIMScheduler.from_config(pipeline.scheduler.config)
    step, added = (1000 * quantile).long(), None
    text, *others = pipeline.encode_prompt(
        caption, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=False
    )
    if others[1:]:
        added = {"text_embeds": others[1], "time_ids": torch.tensor([[32.0, 32, 0, 0, 32, 32]])}
    noisy = scheduler.add_noise(clean, noise, step)
    output = pipeline.unet(noisy, step, text, added_cond_kwargs=added).sample
    is_v = scheduler.config.prediction_type == "v_prediction"
    return mse_loss(output, scheduler.get_velocity(clean, noise, step) if is_v else noise)


def flow_loss(pipeline, clean, noise, quantile, caption):
    """Write out the loss for Stable Diffusion 3 and Flux, at a shifted logit-normal time."""
    config = pipeline.scheduler.config
    shift = config.shift
    if config.use_dynamic_shifting:  # For 16 patches.
        shift = np.exp(0.5 + (16 - 256) * (1.15 - 0.5) / (4096 - 256))
    time = torch.special.ndtri(quantile).sigmoid()
    time = shift * time / (1 + (shift - 1) * time)
    noisy = (1 - time) * clean + time * noise
    if isinstance(pipeline, diffusers.StableDiffusion3Pipeline):
        text, _, pooled, _ = pipeline.encode_prompt(caption, None, None, "cpu", 1, False)
        output = pipeline.transformer(noisy, text, pooled, 1000 * time).sample
        return mse_loss(output, noise - clean)
    text, pooled, text_ids = pipeline.encode_prompt(caption, None)
    ids = pipeline._prepare_latent_image_ids(1, 4, 4, "cpu", torch.float32)
    guidance = torch.ones(1) if pipeline.transformer.config.guidance_embeds else None
    packed = pipeline._pack_latents(noisy, *noisy.shape)
    output = pipeline.transformer(packed, text, pooled, time, ids, text_ids, guidance).sample
    return mse_loss(pipeline._unpack_latents(output, 32, 32, 4), noise - clean)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_loss_and_the_gradient_are_the_usual_ones(published, pictures, tmp_path, name):
    folder, one = published(name)[0], tmp_path / "one"
    one.mkdir()
    for file in "1.png", "1.txt":
        shutil.copy(pictures / file, one)
    task = training(one, None, Training(init=folder, iterations=1, **QUICK)).task
    for weight in task.denoiser.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    clean, condition, _ = task.batches(0)
    noise, quantile = torch.randn_like(clean[:1]), torch.tensor([0.6304])
    loss = task.objective(clean[:1], condition[:1], Fixed(noise, quantile)).mean()
    loss.backward()

    pipeline, part = fresh(folder), task.config.network["part"]
    pipeline.load_lora_weights(for_diffusers(task.denoiser.learned(), part), adapter_name="a")
    formula = diffusion_loss if part == "unet" else flow_loss
    latents = latents_of(pipeline, Image.open(one / "1.png"))
    expected = formula(pipeline, latents, noise, quantile, "a dog")
    expected.backward()
    assert_close(loss, expected, rtol=1e-4, atol=0)
    gradients = {k: w.grad for k, w in task.denoiser.named_parameters() if w.grad is not None}
    ours, network = for_diffusers(gradients, part), getattr(pipeline, part)
    theirs = {
        f"{part}.{key.replace('.a.', '.')}": weight.grad
        for key, weight in network.named_parameters()
        if "lora" in key and weight.grad is not None
    }
    largest = max(float(gradient.abs().max()) for gradient in theirs.values())
    assert largest > 1e-3
    assert_close(ours, theirs, rtol=0, atol=2e-3 * largest)


def drawn(model, noise, **settings):
    """Return our images from 0 to 1, before they are rounded."""
    samples = sample.generation(model, Sampling(noise=noise, prompt="a cat", steps=2, **settings))
    pixels = samples.family.decode(samples.encoded(range(len(noise))))
    return (pixels.movedim(1, -1).cpu().numpy() + 1) / 2


@pytest.mark.parametrize("name", ["sd1", "xl", "sd3.5", "flux-dev"])
def test_diffusers_draws_our_images_from_the_export(published, pictures, theirs, tmp_path, name):
    folder, ours = published(name)[0], tmp_path / "ours"
    trained = undiffuse.train(pictures, ours, init=folder, iterations=4, learning_rate=0.1, **QUICK)
    model = undiffuse.load(ours)
    model.export(tmp_path / "out")
    noise, pipeline = torch.randn(1, *model.codec.latents), fresh(folder)
    before = theirs(pipeline, noise, num_inference_steps=2)
    pipeline.load_lora_weights(tmp_path / "out")
    expected, options = theirs(pipeline, noise, num_inference_steps=2), {"size": 32}
    options |= {"guidance": model.config.sampler.guidance}
    assert np.abs(expected - before).max() > 0.01
    for each in model, trained:
        np.testing.assert_allclose(drawn(each, noise, **options), expected, atol=1e-4)
    base = undiffuse.load(folder)
    model.export(tmp_path / "one.safetensors")
    for lora in ours, tmp_path / "one.safetensors":
        np.testing.assert_allclose(drawn(base, noise, lora=lora, **options), expected, atol=1e-4)
    np.testing.assert_allclose(drawn(base, noise, **options), before, atol=1e-4)
    stored = load_file(ours / "weights.safetensors")
    assert all("lora" in key or key.startswith("prior.") for key in stored)
    assert len([*ours.glob("previews/*.png")]) >= 1


def test_encoders_run_once_and_are_then_unloaded(published, pictures, monkeypatch, tmp_path):
    monkeypatch.setenv("UNDIFFUSE_CACHE", str(tmp_path))
    texts, embed = [], diffusers.StableDiffusionPipeline.encode_prompt
    monkeypatch.setattr(
        diffusers.StableDiffusionPipeline,
        "encode_prompt",
        lambda self, prompt, *more: texts.append(prompt) or embed(self, prompt, *more),
    )
    settings = Training(init=published("sd1")[0], iterations=3, prompt="a toy", **QUICK)
    for _ in range(2):
        run = training(pictures, tmp_path / "out", Training(**vars(settings) | {"force": True}))
        run.complete()
        assert sorted(texts) == ["", "a cat", "a dog", "a fox", "a toy"]
    loaded = run.task.config.codec.family.pipeline
    assert loaded.text_encoder.device.type == "meta" and loaded.unet.device.type == "cpu"
    assert "5 images (3 at 32x32, 2 at 24x40), 5 captions" in run.task.opening


def test_every_image_is_equally_likely_and_keeps_its_caption(published, pictures):
    task = training(pictures, None, Training(init=published("sd1")[0], **QUICK)).task
    seen = {}
    for number in range(400):
        clean, condition, _ = task.batches(number)
        for latents, text in zip(clean, condition.values("text"), strict=True):
            seen.setdefault(float(latents.sum()), []).append(float(text[1:6].square().std()))
    assert [len(set(texts)) for texts in seen.values()] == [1] * 5
    assert len({texts[0] for texts in seen.values()}) == 4
    assert all(140 < len(texts) < 180 for texts in seen.values())


def test_buckets_have_the_area_and_the_multiples_of_the_real_models(published, monkeypatch):
    family = undiffuse.load(published("xl")[0]).codec.family
    monkeypatch.setattr(Family, "factor", 8)
    found = buckets(family, (1024, 1024))
    assert {(1024, 1024), (1152, 896), (832, 1216), (768, 1344)} <= set(found)
    assert all(h % 64 == w % 64 == 0 and 0.94 < h * w / 2**20 < 1.06 for h, w in found)


def test_a_resumed_run_ends_where_an_unbroken_one_does(published, pictures, tmp_path):
    settings = {"init": published("sd1")[0], "iterations": 5, "learning_rate": 0.01} | QUICK
    settings |= {"prompt": "a toy"}
    whole = undiffuse.train(pictures, **settings)

    def halt(progress):
        progress._run.state.budget.halt = 2 * (progress.iteration == 2)

    with pytest.raises(Interrupted):
        undiffuse.train(pictures, tmp_path / "out", callback=halt, **settings)
    resumed = undiffuse.train(pictures, tmp_path / "out", resume=True, **settings)
    assert_close(resumed.denoiser.learned(), whole.denoiser.learned(), rtol=0, atol=1e-6)
    further = undiffuse.train(pictures, init=tmp_path / "out", iterations=1, learning_rate=1e-6)
    assert_close(further.denoiser.learned(), whole.denoiser.learned(), rtol=0, atol=1e-5)
    assert further.config.training["inputs"] == resumed.config.training["inputs"]
    with pytest.raises(InputError, match="rank 2, which stays"):
        undiffuse.train(pictures, init=tmp_path / "out", lora=4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_recomputing_activations_changes_no_gradient(published, pictures, monkeypatch, precision):
    settings = {"init": published("xl")[0], "iterations": 2, "precision": precision} | QUICK
    plain = undiffuse.train(pictures, **settings).denoiser.learned()
    monkeypatch.setattr(head, "KEPT", 1e9)
    recomputed = undiffuse.train(pictures, **settings).denoiser.learned()
    ours, theirs = (
        torch.cat([v.flatten() for k, v in weights.items() if "lora_B" in k])
        for weights in (recomputed, plain)
    )
    assert torch.cosine_similarity(ours, theirs, 0) > (0.999 if precision == "float32" else 0.8)


def test_the_model_in_init_stays_as_it_was(published, pictures):
    base, settings = undiffuse.load(published("sd1")[0]), {"prompt": "a cat", "steps": 1}
    before = base.sample(**settings)
    tuned = undiffuse.train(pictures, init=base, iterations=2, learning_rate=0.1, **QUICK)
    after = tuned.sample(**settings)
    assert (after != before).any() and (base.sample(**settings) == before).all()
    assert (tuned.sample(**settings) == after).all()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sd1", {"lora": None}, "add a rank"),
        ("dit", {}, "has no LoRAs"),
        ("sd1", {"size": 30}, "multiple of 4"),
        ("sd1", {"objective": "flow"}, "checkpoint's own"),
        ("sd1", {"crop": 8, "size": None}, "`crop` is for"),
    ],
)
def test_bad_settings_are_named(published, pictures, name, settings, message):
    with pytest.raises(InputError, match=message):
        undiffuse.train(pictures, init=published(name)[0], **QUICK | settings)


def test_a_lora_needs_a_published_model_that_fits(published, pictures, blobs, monkeypatch, rng):
    with pytest.raises(InputError, match="needs `init`"):
        undiffuse.train(pictures, lora=2)
    with pytest.raises(InputError, match="fine-tune whole"):
        undiffuse.train(rng.random((20, 2)), init=blobs, lora=2)
    with pytest.raises(InputError, match="train a `lora` to export"):
        undiffuse.load(published("sd1")[0]).export("nowhere")
    monkeypatch.setattr(placing, "room", lambda device: 1000)
    with pytest.raises(OutOfMemory, match="has room for"):
        undiffuse.train(pictures, init=published("sd1")[0], **QUICK)


def pixel_checkpoint(folder, **scheduler):
    blocks = {
        "down_block_types": ["DownBlock2D", "AttnDownBlock2D"],
        "up_block_types": ["AttnUpBlock2D", "UpBlock2D"],
    }
    unet = diffusers.UNet2DModel(8, block_out_channels=(8, 8), norm_num_groups=2, **blocks)
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler(**scheduler))
    pipeline.save_pretrained(folder)
    return pipeline


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_a_pixel_loras_loss_and_gradient_are_the_usual_ones(tmp_path, rng, prediction):
    pipeline = pixel_checkpoint(tmp_path, prediction_type=prediction)
    images = rng.integers(0, 256, (1, 8, 8, 3), np.uint8).repeat(2, 0)
    settings = Training(init=tmp_path, lora=2, iterations=1, levels="uniform", device="cpu")
    task = training(images, None, settings).task
    for weight in task.denoiser.parameters():
        torch.nn.init.normal_(weight, std=0.1)
    clean, noise = torch.tensor(images[:1]).movedim(-1, 1) / 127.5 - 1, torch.randn(1, 3, 8, 8)
    assert_close(task.batches(0).clean[:1], clean)
    loss = task.objective(clean, None, Fixed(noise, torch.tensor([0.3004]))).mean()
    loss.backward()

    layers, step = list(task.config.network["layers"]), torch.tensor([300])
    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=layers)
    unet, scheduler = peft.inject_adapter_in_model(config, pipeline.unet), pipeline.scheduler
    weights = for_diffusers(task.denoiser.learned(), "unet")
    peft.set_peft_model_state_dict(unet, {k.removeprefix("unet."): v for k, v in weights.items()})
    target = noise if prediction == "epsilon" else scheduler.get_velocity(clean, noise, step)
    expected = mse_loss(unet(scheduler.add_noise(clean, noise, step), step).sample, target)
    expected.backward()
    assert_close(loss, expected, rtol=1e-4, atol=0)
    ours = for_diffusers({k: w.grad for k, w in task.denoiser.named_parameters()}, "unet")
    named = ((k, w) for k, w in unet.named_parameters() if w.requires_grad)
    theirs = {f"unet.{k.replace('.default', '')}": w.grad for k, w in named}
    assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("flags", ["--lora 2", "--size 8 --labels none"])
def test_a_tuned_pixel_unet_goes_back_to_diffusers(tmp_path, album, command, flags):
    before = pixel_checkpoint(tmp_path / "base", num_train_timesteps=10, beta_end=0.3).unet
    line = f"train {album} --init base {flags} --iterations 3 --learning-rate 0.01 -o tuned"
    assert command(line)[0] == 0 and command("export tuned -o out")[0] == 0
    pipeline, model = diffusers.DDPMPipeline.from_pretrained("out"), undiffuse.load("tuned")
    x, ddim = (
        torch.randn(2, 3, 8, 8),
        diffusers.DDIMScheduler.from_config(pipeline.scheduler.config),
    )
    ours = model.sample(noise=x.movedim(1, -1), solver="ddim", grid="time", steps=10)
    with torch.no_grad():
        assert (pipeline.unet(x, 5).sample - before(x, 5).sample).abs().max() > 1e-3
        ddim.set_timesteps(10)
        for t in ddim.timesteps:
            output = pipeline.unet(x, t).sample
            x = ddim.step(output, t, x, use_clipped_model_output=True).prev_sample
    np.testing.assert_allclose(ours, 127.5 * (x.movedim(1, -1) + 1), atol=0.52)
    assert "already exists" in command("export tuned -o out")[2]
    assert "never replaces" in command("export tuned -o base --force")[2]
    assert command("export tuned -o out --force")[0] == 0


def test_a_pixel_lora_holds_only_itself_and_knows_its_checkpoint(tmp_path, album, command):
    pixel_checkpoint(tmp_path / "base")
    assert command(f"train {album} --init base --lora 2 --iterations 1 -o tuned")[0] == 0
    assert all("lora" in k or "prior" in k for k in load_file("tuned/weights.safetensors"))
    Path("grey").mkdir()
    for number in range(4):
        Image.new("L", (9, 12), 60 * number).save(f"grey/{number}.png")
    assert command("train grey --init tuned --iterations 1 -o further")[0] == 0
    pixel_checkpoint(tmp_path / "base")
    assert "other weights" in command("sample tuned -n 1 -o a.png")[2]
    shutil.rmtree("base")
    assert "is gone" in command("sample tuned -n 1 -o a.png")[2]
