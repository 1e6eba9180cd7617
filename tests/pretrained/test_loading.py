"""The ways in: loaded pipelines, LoRAs, single files, .bin files, and models that do not fit."""

import json
import re
import shutil
from pathlib import Path

import accelerate
import diffusers
import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

import undiffuse
from undiffuse import InputError
from undiffuse.errors import OutOfMemory
from undiffuse.pretrained.families import placing
from undiffuse.pretrained.families.loading import offloading_for

from .test_lora import drawn, fresh, pixel_checkpoint
from .test_pipelines import WEIGHTS, copy_of, edit, hub  # noqa: F401

CALL = {"prompt": "a cat", "steps": 2, "size": 32}
FAMILIES = ["sd1", "xl", "sd3.5", "flux-dev"]


@pytest.fixture(autouse=True)
def offloading_to_the_cpu(monkeypatch):
    """Let a CPU stand in for the card. diffusers calls it cpu:0, on which accelerate fails."""
    offload = accelerate.cpu_offload
    monkeypatch.setattr(accelerate, "cpu_offload", lambda m, _, **how: offload(m, "cpu", **how))


def save_lora(folder, target, layers):
    """Save a random LoRA for the denoising network and the first text encoder."""
    pipeline, weights = fresh(folder), {}
    part = "unet" if "unet" in pipeline.components else "transformer"
    for name, modules in {part: layers, "text_encoder": ["q_proj"]}.items():
        network = getattr(pipeline, name)
        network.add_adapter(peft.LoraConfig(r=2, lora_alpha=2, target_modules=modules))
        found = peft.get_peft_model_state_dict(network)
        weights[f"{name}_lora_layers"] = {k: 0.3 * torch.randn_like(v) for k, v in found.items()}
    pipeline.save_lora_weights(target, **weights)
    return target


@pytest.mark.parametrize("name", FAMILIES)
def test_loras_act_as_in_diffusers_whether_named_or_loaded(published, theirs, tmp_path, name):
    folder = published(name)[0]
    first = save_lora(folder, tmp_path / "first", ["to_q", "to_v"])
    second = save_lora(folder, tmp_path / "second", ["to_v", "to_out.0"])
    model, pipeline = undiffuse.load(folder), fresh(folder)
    noise = torch.randn(1, model.codec.latents[0], 8, 8)
    options = {"size": 32, "guidance": model.config.sampler.guidance}
    live, plain = undiffuse.load(pipeline), theirs(pipeline, noise, num_inference_steps=2)
    np.testing.assert_allclose(drawn(live, noise, **options), plain, atol=1e-4)
    for lora in first, second:
        pipeline.load_lora_weights(lora, adapter_name=lora.name)
    pipeline.set_adapters(["first", "second"], [0.5, -1.0])
    expected = theirs(pipeline, noise, num_inference_steps=2)
    assert np.abs(expected - plain).max() > 0.01
    named = [f"{first}:0.5", f"{second}/pytorch_lora_weights.safetensors:-1"]
    np.testing.assert_allclose(drawn(model, noise, lora=named, **options), expected, atol=1e-4)
    np.testing.assert_allclose(drawn(live, noise, **options), expected, atol=1e-4)


def test_the_flag_repeats_and_a_wrong_lora_is_named(published, command, tmp_path):
    folder = published("sd1")[0]
    save_lora(folder, tmp_path / "a", ["to_q"]), save_lora(folder, tmp_path / "b", ["to_v"])
    line = f"sample {folder} --prompt cat --steps 1 -o out.npy --force"
    assert command(f"{line} --lora a --lora b:2")[0] == 0
    expected = undiffuse.load(folder).sample(prompt="cat", steps=1, lora=["a:1", "b:2"])
    assert (np.load("out.npy") == expected).all()
    save_lora(published("flux-dev")[0], tmp_path / "flux", ["to_q"])
    weights = load_file("flux/pytorch_lora_weights.safetensors")
    save_file({k: v for k, v in weights.items() if "text_e" not in k}, "flux.safetensors")
    Path("two").mkdir()
    for name in "two/x.safetensors", "two/y.safetensors":
        Path(name).write_text("damaged")
    messages = {
        "flux.safetensors": "no LoRA for this StableDiffusionPipeline",
        "two": "several LoRAs: name one, as two/x.safetensors",
        "two/x.safetensors": "is damaged",
        "missing.safetensors": "no file, folder or Hub id",
        "a:nan": "must be finite",
    }
    for lora, message in messages.items():
        status, _, error = command(f"{line} --lora {lora}")
        assert status == 2 and message in error


def test_a_fill_takes_a_lora_too(published, tmp_path, rng):
    folder, image = published("sd1")[0], rng.integers(0, 256, (32, 32, 3), np.uint8)
    lora, pipeline = save_lora(folder, tmp_path, ["to_v"]), fresh(folder)
    pipeline.load_lora_weights(lora)
    model, call = undiffuse.load(folder, device="cpu"), (image, np.eye(32))
    expected = undiffuse.load(pipeline).fill(*call, prompt="a", steps=2).astype(int)
    assert np.abs(model.fill(*call, prompt="a", steps=2, lora=lora) - expected).max() <= 1
    assert np.abs(model.fill(*call, prompt="a", steps=2) - expected).max() > 1


def test_a_lora_comes_from_the_hub(published, hub, tmp_path):  # noqa: F811
    model = undiffuse.load(published("sd1")[0])
    hub.folder = save_lora(published("sd1")[0], tmp_path / "lora", ["to_v"])
    expected = model.sample(lora=f"{hub.folder}:0.5", **CALL)
    for name in "some/lora:0.5", "some/lora/pytorch_lora_weights.safetensors:0.5":
        assert (model.sample(lora=name, **CALL) == expected).all()


@pytest.mark.parametrize("name", ["sd1", "sd3.5"])
@pytest.mark.parametrize("method", [placing.BY_NETWORK, placing.BY_LAYER])
def test_an_offloaded_pipeline_is_used_as_it_stands(published, name, method):
    folder = published(name)[0]
    pipeline = fresh(folder)
    getattr(pipeline, method)(device="cpu")
    expected = undiffuse.load(folder, device="cpu").sample(**CALL).astype(int)
    assert np.abs(undiffuse.load(pipeline).sample(**CALL) - expected).max() <= 1
    assert (pipeline.vae.device.type == "meta") == (method == placing.BY_LAYER)


def test_weights_in_8_bits_stay_so(published, theirs):
    pipeline, noise = fresh(published("sd3")[0]), torch.randn(1, 16, 8, 8)
    exact = theirs(pipeline, noise, num_inference_steps=2)
    pipeline.transformer.enable_layerwise_casting(torch.float8_e4m3fn, torch.float32)
    pipeline.transformer.register_to_config(quantization_config={"bits": 8})
    expected = theirs(pipeline, noise, num_inference_steps=2)
    ours = drawn(undiffuse.load(pipeline), noise, guidance=7)
    assert np.abs(ours - expected).max() < 1e-4 < np.abs(exact - expected).max()
    assert torch.float8_e4m3fn in {weight.dtype for weight in pipeline.transformer.parameters()}


def test_a_loaded_pipeline_is_left_alone(published, tmp_path):
    pipeline = fresh(published("sd1")[0])
    model = undiffuse.load(diffusers.StableDiffusionImg2ImgPipeline(**pipeline.components))
    model.sample(reward=lambda x: -x.mean((1, 2, 3)), particles=1, **CALL)
    assert all(w.requires_grad and w.grad is None for w in pipeline.unet.parameters())
    assert model.info()["parameters"] == pipeline.unet.num_parameters()
    for call, message in (
        (lambda: model.save(tmp_path / "out"), "save_pretrained"),
        (lambda: model.sample(lora="a/b", **CALL), "as it stands"),
        (lambda: model.sample(precision="bfloat16", **CALL), "as it stands"),
        (lambda: undiffuse.train(np.zeros((2, 8, 8, 3), "u1"), init=model, lora=2), "as it stands"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_a_loaded_unet_on_pixels_brings_its_lora(tmp_path):
    pipeline, x = pixel_checkpoint(tmp_path), torch.randn(2, 3, 8, 8)
    config = peft.LoraConfig(r=2, target_modules=["conv1"], init_lora_weights=False)
    peft.inject_adapter_in_model(config, pipeline.unet)
    model, time = undiffuse.load(pipeline), torch.full((2,), 0.501)
    assert model.config.schedule == undiffuse.load(tmp_path).config.schedule
    torch.testing.assert_close(
        model.denoiser.network(x, time), pipeline.unet(x, 500).sample, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("room", "method"), [(4, placing.BY_NETWORK), (1, placing.BY_LAYER)])
def test_what_exceeds_the_card_is_offloaded_and_tiled(published, monkeypatch, room, method):
    folder, pipeline = published("xl")
    expected = undiffuse.load(folder, device="cpu").sample(**CALL).astype(int)
    monkeypatch.setattr(placing, "room", lambda device: room * pipeline.unet.num_parameters())
    model = undiffuse.load(folder, device="cpu")
    assert offloading_for(model.codec.family) == method
    assert model.codec.family.pipeline.vae.use_tiling
    assert np.abs(model.sample(**CALL) - expected).max() <= 1


def test_info_and_a_refusal_for_size_download_no_weights(published, hub, command, monkeypatch):  # noqa: F811
    hub.folder, pipeline = published("flux-dev")
    facts = json.loads(command("info some/model --json")[1])
    assert facts["parameters"] == pipeline.transformer.num_parameters()
    monkeypatch.setattr(placing, "capacity", lambda: 1000)
    with pytest.raises(OutOfMemory, match=r"has room for .*bfloat16"):
        undiffuse.load("some/model", device="cpu")
    assert all(name.endswith(".json") for name in hub.fetched)


def test_the_smaller_files_are_fetched_and_their_size_is_told(copy_of, hub, capsys):  # noqa: F811
    hub.folder = copy_of("xl")
    fresh(hub.folder).to(torch.float16).save_pretrained(hub.folder, variant="fp16")
    undiffuse.load("some/model").save("half")
    assert {".fp16." in name for name in hub.fetched if name.endswith("tensors")} == {True}
    assert "Downloading 0.4 GB of some/model." in capsys.readouterr().err
    # The full files are taken where they are at hand, but a saved folder keeps to its own.
    shutil.copy(hub.folder / "unet" / WEIGHTS, "cache/unet")
    assert undiffuse.load("some/model").codec.variant == ""
    assert undiffuse.load("half").codec.family.digest == undiffuse.load("half").codec.digest


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("name", ["dit", "sd1", "pixels"])
def test_bin_files_are_read_but_never_run(copy_of, tmp_path, monkeypatch, name):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    folder, call = Path(name), {"n": 1, "steps": 1} | (CALL if name == "sd1" else {})
    pixel_checkpoint(folder) if name == "pixels" else copy_of(name)
    expected, paths = undiffuse.load(folder).sample(**call), []
    for path in [*folder.rglob("*.safetensors")]:
        paths.append(
            path.with_name(
                path.stem.replace("model", "pytorch_model", path.stem == "model") + ".bin"
            )
        )
        torch.save(load_file(path), paths[-1])
        path.unlink()
    assert (undiffuse.load(folder).sample(**call) == expected).all()
    for path in paths:
        whole = path.read_bytes()
        torch.save(torch.load(path) | {"trap": Trap()}, path)
        with pytest.raises(InputError, match="holds more than weights"):
            undiffuse.load(folder)
        path.write_bytes(whole)
    assert not Path("sprung").exists()


def original_name(key):
    """Return the name that the latent diffusion code gives a weight of the tiny sd1's U-Net."""
    inner = {"norm1": "in_layers.0", "conv1": "in_layers.2", "norm2": "out_layers.0"}
    inner |= {"conv2": "out_layers.3", "time_emb_proj": "emb_layers.1"}
    inner |= {"conv_shortcut": "skip_connection"}
    key = re.sub(r"(resnets\.\d\.)(\w+)", lambda m: m[1] + inner[m[2]], key)
    parts = {"resnets": 0, "attentions": 1}
    for pattern, name in {
        r"time_embedding\.linear_(\d)": lambda m: f"time_embed.{2 * int(m[1]) - 2}",
        "conv_in": "input_blocks.0.0",
        "conv_norm_out": "out.0",
        "conv_out": "out.2",
        r"down_blocks\.0\.downsamplers\.0\.conv": "input_blocks.2.0.op",
        r"up_blocks\.0\.upsamplers\.0": "output_blocks.1.1",
        r"down_blocks\.(\d)\.(\w+)\.0": lambda m: f"input_blocks.{2 * int(m[1]) + 1}.{parts[m[2]]}",
        r"mid_block\.(\w+)\.(\d)": lambda m: f"middle_block.{2 * int(m[2]) + parts[m[1]]}",
        r"up_blocks\.(\d)\.(\w+)\.(\d)": (
            lambda m: f"output_blocks.{2 * int(m[1]) + int(m[3])}.{parts[m[2]]}"
        ),
    }.items():
        key = re.sub(f"^{pattern}", name, key)
    return f"model.diffusion_model.{key}"


def test_a_single_file_takes_what_it_lacks_from_its_base(published, copy_of, hub):  # noqa: F811
    hub.folder, tuned = published("sd1")[0], copy_of("sd1")
    weights = {k: 1.5 * v for k, v in load_file(tuned / "unet" / WEIGHTS).items()}
    save_file(weights, tuned / "unet" / WEIGHTS)
    single = {original_name(key): value for key, value in weights.items()}
    save_file(single, "single.safetensors")
    model, expected = undiffuse.load("single.safetensors"), undiffuse.load(tuned).sample(**CALL)
    model.save("saved")
    assert (model.sample(**CALL) == expected).all()
    assert (undiffuse.load("saved").sample(**CALL) == expected).all()
    assert f"unet/{WEIGHTS}" not in hub.fetched and f"vae/{WEIGHTS}" in hub.fetched

    save_file(single | {"v_pred": torch.zeros(0)}, tuned / "v.safetensors")
    assert undiffuse.load(tuned / "v.safetensors").info()["head"] == "v"
    for weights, message in (
        ({k: v for k, v in single.items() if "proj_out" not in k}, "lacks (the )?weights"),
        ({"lora_unet_a.alpha": torch.ones(1)}, "is a LoRA"),
        ({"a": torch.ones(1)}, "no denoising network"),
    ):
        save_file(weights, "other.safetensors")
        with pytest.raises(InputError, match=message):
            undiffuse.load("other.safetensors")


@pytest.mark.parametrize(
    ("name", "folder", "scheduler", "steps", "guidance"),
    [
        ("xl-trailing", "sdxl", "EulerAncestralDiscreteScheduler", 1, 1),
        ("xl-trailing", "sd-turbo", None, 1, 1),
        ("xl-trailing", "plain", None, 50, 5),
        ("xl", "a-turbo-merge", None, 50, 5),
        ("sd3.5", "large-turbo", None, 4, 1),
        ("flux-schnell", "schnell", None, 4, 1),
        ("flux-dev", "dev", None, 28, 3.5),
    ],
)
def test_distilled_checkpoints_get_their_own_steps(
    published, tmp_path, name, folder, scheduler, steps, guidance
):
    folder = shutil.copytree(published(name)[0], tmp_path / folder)
    if scheduler:
        edit(folder / "model_index.json", scheduler=["diffusers", scheduler])
    model, sizes = undiffuse.load(folder), []
    model.codec.family.network.register_forward_hook(lambda _, x, y: sizes.append(len(y.sample)))
    assert (model.config.sampler.steps, model.config.sampler.guidance) == (steps, guidance)
    if steps < 5:
        model.sample(prompt="a", size=32)
        assert sizes == [1] * steps


def test_latents_of_a_vq_model_are_not_scaled_unless_its_config_says_so(copy_of):  # noqa: F811
    path = copy_of("ldm") / "vqvae" / "config.json"
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if "scaling" not in k})
    )
    family, latents = undiffuse.load(path.parents[1]).codec.family, torch.randn(1, 3, 8, 8) / 16
    expected = family.pipeline.vqvae.decode(latents).sample.clamp(-1, 1)
    torch.testing.assert_close(family.decode(latents), expected, atol=1e-4, rtol=0)
