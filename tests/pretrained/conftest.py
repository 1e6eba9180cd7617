"""Tiny pipelines with random weights. Only their widths and depths differ from the published."""

import string
from functools import cache

import diffusers as d
import pytest
import torch
import transformers as t

from undiffuse.pretrained.families.base import Family
from undiffuse.runtime.devices import without_tf32

BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
STABLE = BETAS | {"steps_offset": 1}
DDIM = STABLE | {"clip_sample": False, "set_alpha_to_one": False}
PNDM = STABLE | {"skip_prk_steps": True, "set_alpha_to_one": False}
ZERO_SNR = {
    "prediction_type": "v_prediction",
    "rescale_betas_zero_snr": True,
    "timestep_spacing": "trailing",
}
BLOCKS = {
    "down_block_types": ["DownEncoderBlock2D"] * 3,
    "up_block_types": ["UpDecoderBlock2D"] * 3,
    "block_out_channels": [8, 8, 8],
    "norm_num_groups": 2,
}
WIDE_LATENTS = {"latent_channels": 16, "use_quant_conv": False, "use_post_quant_conv": False}


def clip_tokenizer():
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    words = [*letters, "<|startoftext|>", "<|endoftext|>"]
    return t.CLIPTokenizer({word: n for n, word in enumerate(words)}, [], model_max_length=77)


def clip(sort=t.CLIPTextModel, act="quick_gelu"):
    sizes = {"hidden_size": 8, "intermediate_size": 16, "projection_dim": 8, "vocab_size": 54}
    ends = {"bos_token_id": 52, "eos_token_id": 53, "pad_token_id": 53}
    layers = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_act": act}
    return sort(t.CLIPTextConfig(**sizes, **ends, **layers))


def t5():
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase]
    tokenizer = t.T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0)
    sizes = {"d_model": 24, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config = t.T5Config(vocab_size=30, feed_forward_proj="gated-gelu", **sizes)
    return t.T5EncoderModel(config), tokenizer


def unet(blocks=("CrossAttnDownBlock2D", "DownBlock2D"), **options):
    return d.UNet2DConditionModel(
        sample_size=8,
        down_block_types=blocks,
        up_block_types=[name.replace("Down", "Up") for name in reversed(blocks)],
        **{"block_out_channels": [8, 16], "layers_per_block": 1, "norm_num_groups": 2},
        **{"cross_attention_dim": 8, "attention_head_dim": 2} | options,
    )


def stable(scheduler, act="quick_gelu", **options):
    parts = d.AutoencoderKL(**BLOCKS), clip(act=act), clip_tokenizer(), unet(**options), scheduler
    return d.StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)


def stable_2(scheduler):
    options = {"use_linear_projection": True, "upcast_attention": True}
    return stable(scheduler, "gelu", attention_head_dim=[2, 4], **options)


def xl(scheduler):
    network = unet(
        ("DownBlock2D", "CrossAttnDownBlock2D"),
        cross_attention_dim=16,
        use_linear_projection=True,
        transformer_layers_per_block=[1, 2],
        addition_embed_type="text_time",
        addition_time_embed_dim=4,
        projection_class_embeddings_input_dim=6 * 4 + 8,
    )
    encoders = clip(), clip(t.CLIPTextModelWithProjection, "gelu")
    vae, tokenizers = d.AutoencoderKL(**BLOCKS, scaling_factor=0.13025), [clip_tokenizer()] * 2
    return d.StableDiffusionXLPipeline(vae, *encoders, *tokenizers, network, scheduler)


def stable_3(with_t5=True, **options):
    network = d.SD3Transformer2DModel(
        **{"sample_size": 8, "patch_size": 2, "in_channels": 16, "out_channels": 16},
        **{"num_layers": 2, "attention_head_dim": 4, "num_attention_heads": 2},
        **{"joint_attention_dim": 24, "caption_projection_dim": 8, "pooled_projection_dim": 16},
        pos_embed_max_size=12,
        **options,
    )
    vae = d.AutoencoderKL(**BLOCKS, **WIDE_LATENTS, scaling_factor=1.5305, shift_factor=0.0609)
    clips = [part for _ in "12" for part in (clip(t.CLIPTextModelWithProjection), clip_tokenizer())]
    scheduler, third = d.FlowMatchEulerDiscreteScheduler(shift=3.0), t5() if with_t5 else [None] * 2
    return d.StableDiffusion3Pipeline(network, scheduler, vae, *clips, *third)


def flux(dev):
    network = d.FluxTransformer2DModel(
        **{"in_channels": 64, "num_layers": 1, "num_single_layers": 1, "guidance_embeds": dev},
        **{"attention_head_dim": 8, "num_attention_heads": 2, "axes_dims_rope": (2, 2, 4)},
        **{"joint_attention_dim": 24, "pooled_projection_dim": 8},
    )
    scheduler = d.FlowMatchEulerDiscreteScheduler(
        shift=3.0 if dev else 1.0, use_dynamic_shifting=dev
    )
    vae = d.AutoencoderKL(**BLOCKS, **WIDE_LATENTS, scaling_factor=0.3611, shift_factor=0.1159)
    return d.FluxPipeline(scheduler, vae, clip(), clip_tokenizer(), *t5(), network)


def dit():
    sizes = {"num_attention_heads": 2, "attention_head_dim": 4, "num_layers": 2, "sample_size": 8}
    network = d.DiTTransformer2DModel(in_channels=4, out_channels=8, **sizes)
    names = {1: "goldfish, Carassius auratus", 134: "crane", 517: "crane"}
    pipeline = d.DiTPipeline(network, d.AutoencoderKL(**BLOCKS), d.DDIMScheduler(clip_sample=False))
    pipeline.register_to_config(id2label=names)
    return pipeline


def latent_diffusion():
    blocks = {
        "down_block_types": ["DownBlock2D", "AttnDownBlock2D"],
        "up_block_types": ["AttnUpBlock2D", "UpBlock2D"],
    }
    network = d.UNet2DModel(8, block_out_channels=[8, 8], norm_num_groups=2, **blocks)
    scheduler = d.DDIMScheduler(1000, 0.0015, 0.0195, "scaled_linear", clip_sample=False)
    return d.LDMPipeline(d.VQModel(**BLOCKS, num_vq_embeddings=16), network, scheduler)


BUILDERS = {
    "sd1": lambda: stable(d.DDIMScheduler(**DDIM)),
    "sd1-pndm": lambda: stable(d.PNDMScheduler(**PNDM)),
    "sd1-dpm": lambda: stable(d.DPMSolverMultistepScheduler(**STABLE)),
    "sd2-v": lambda: stable_2(d.DDIMScheduler(**DDIM, prediction_type="v_prediction")),
    "sd2-zero-snr": lambda: stable_2(d.DDIMScheduler(**DDIM, **ZERO_SNR)),
    "xl": lambda: xl(d.EulerDiscreteScheduler(**STABLE, timestep_spacing="leading")),
    "xl-zero-snr": lambda: xl(d.EulerDiscreteScheduler(**STABLE, **ZERO_SNR)),
    "xl-trailing": lambda: xl(d.EulerDiscreteScheduler(**STABLE, timestep_spacing="trailing")),
    "sd3": lambda: stable_3(with_t5=False),
    "sd3.5": lambda: stable_3(qk_norm="rms_norm", dual_attention_layers=(0,)),
    "flux-dev": lambda: flux(True),
    "flux-schnell": lambda: flux(False),
    "dit": dit,
    "ldm": latent_diffusion,
}


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Return a function from a name in `BUILDERS` to the saved folder and the pipeline."""

    @cache
    def save(name):
        with torch.random.fork_rng([]):
            torch.manual_seed(1)
            pipeline, folder = BUILDERS[name](), tmp_path_factory.mktemp(name)
        for part in pipeline.components.values():
            if isinstance(part, torch.nn.Module):
                part.eval()
        pipeline.set_progress_bar_config(disable=True)
        pipeline.save_pretrained(folder)
        return folder, pipeline

    return save


@pytest.fixture
def theirs():
    """Return a function that runs diffusers' own pipeline on latent noise: images in [0, 1]."""

    def run(pipeline, noise, prompt="a cat", label=1, **options):
        name = type(pipeline).__name__
        if name in ("DiTPipeline", "LDMPipeline"):
            options |= {"class_labels": [label] * len(noise)} if name == "DiTPipeline" else {}
            options |= {"batch_size": len(noise)} if name == "LDMPipeline" else {}
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(f"{type(pipeline).__module__}.randn_tensor", lambda *_, **__: noise)
                return pipeline(output_type="np", **options).images
        height, width = (4 * side for side in noise.shape[2:])
        if name == "FluxPipeline":
            noise = pipeline._pack_latents(noise, *noise.shape)
        prompts = [prompt] * len(noise) if isinstance(prompt, str) else prompt
        if "negative_prompt" in options:
            options["negative_prompt"] = [options["negative_prompt"]] * len(noise)
        options |= {"height": height, "width": width, "latents": noise, "output_type": "np"}
        return pipeline(prompts, **options).images

    return run


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    """Default to float32 without TF32 on a GPU too, to match diffusers' results on the CPU."""
    usual = Family.dtype.fget
    exact = property(lambda family: usual(family) if family.precision else torch.float32)
    monkeypatch.setattr(Family, "dtype", exact)
    with without_tf32():
        yield
