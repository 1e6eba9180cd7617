"""Train a diffusers U-Net on digits under accelerate, in mixed precision and with an EMA.

Run it with `python`, or on several devices with `accelerate launch`. It needs the `hub` extra.
It saves a checkpoint after each epoch, and goes on from there when it is run again.
"""

from pathlib import Path

import torch
from accelerate import Accelerator
from diffusers import UNet2DModel
from PIL import Image
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

from undiffuse.nets import from_diffusers
from undiffuse.objectives import Denoising
from undiffuse.sampling import ClassifierFree, sample
from undiffuse.training import EMA

NO_CLASS = 10  # The label that stands for none, as classifier-free guidance needs.


def train(dataset: TensorDataset, checkpoint: Path, epochs: int, accelerator: Accelerator) -> EMA:
    """Train on standardised images and their labels, and return the EMA of the denoiser."""
    unet = UNet2DModel(
        in_channels=1,
        out_channels=1,
        block_out_channels=(16, 32),
        down_block_types=("DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
        num_class_embeds=NO_CLASS + 1,
    )
    denoiser = from_diffusers(unet)
    # The objective is what the loop calls, so that is what accelerate wraps.
    objective, optimiser, loader = accelerator.prepare(
        Denoising(denoiser),
        torch.optim.Adam(denoiser.parameters(), 2e-3),
        DataLoader(dataset, batch_size=64, shuffle=True),
    )
    ema = EMA(denoiser)
    accelerator.register_for_checkpointing(ema)
    if checkpoint.exists():
        accelerator.load_state(str(checkpoint))

    for epoch in range(ema.updates // len(loader), epochs):
        for images, labels in loader:
            labels = labels.where(torch.rand(len(labels), device=labels.device) > 0.1, NO_CLASS)
            loss = objective(images, {"class_labels": labels}).mean()
            optimiser.zero_grad()
            accelerator.backward(loss)
            optimiser.step()
            ema.update()
        accelerator.save_state(str(checkpoint))
        accelerator.print(f"Epoch {epoch + 1}: loss {loss.item():.3f}")
    return ema


def main() -> None:
    """Train for 30 epochs, and save a picture of four samples of each digit."""
    accelerator = Accelerator(mixed_precision="bf16")
    torch.manual_seed(accelerator.process_index)  # Each process needs noise of its own.
    digits = load_digits()
    images = torch.tensor(digits.images[:, None], dtype=torch.float32)
    std, mean = torch.std_mean(images)
    dataset = TensorDataset((images - mean) / std, torch.tensor(digits.target))
    ema = train(dataset, Path("digits-checkpoint"), 30, accelerator)

    if accelerator.is_main_process:
        guided = ClassifierFree(ema.module, 1.5, negative={"class_labels": NO_CLASS})
        labels = torch.arange(10, device=accelerator.device).repeat(4)
        with accelerator.autocast():
            samples = sample(guided, (40, 1, 8, 8), {"class_labels": labels})
        pixels = (15 * (mean + std * samples.cpu()).clamp(0, 16)).byte()
        sheet = pixels.view(4, 10, 8, 8).transpose(1, 2).reshape(32, 80)
        Image.fromarray(sheet.numpy().repeat(8, 0).repeat(8, 1)).save("digits.png")


if __name__ == "__main__":
    main()
