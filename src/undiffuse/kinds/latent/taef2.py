"""TAEF2, Ollin Boer Bohan's tiny autoencoder for FLUX.2's latents, under the MIT licence.

It has 32 channels at an eighth of an image's side. Its repository holds weights and no code, and
diffusers has no class for it, so the network is laid out here under the names of those weights.
"""

import os
from collections.abc import Iterator

from safetensors.torch import load_file
from torch import Tensor, nn

NAME, FILE = "madebyollin/taef2", "taef2.safetensors"
CHANNELS, WIDTH, HALVINGS, BLOCKS = 32, 64, 3, 3
LIMIT = 3.0  # The decoder squashes latents to within this.


def _convolution(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)


class _Block(nn.Module):
    """A residual block. A `coarsest` one first adds a branch whose group norm sees the whole."""

    def __init__(self, coarsest: bool = False) -> None:
        super().__init__()
        first, second, third = (_convolution(WIDTH, WIDTH) for _ in range(3))
        self.conv = nn.Sequential(
            first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), third
        )
        self.pool = None
        if coarsest:
            self.pool = nn.Sequential(
                nn.Conv2d(WIDTH, 4 * WIDTH, 1, bias=False),
                nn.GroupNorm(4, 4 * WIDTH),
                nn.ReLU(inplace=True),
                nn.Conv2d(4 * WIDTH, WIDTH, 1, bias=False),
            )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.pool(x) if self.pool else x
        return self.conv(x).add_(x).relu_()


def _encoder() -> Iterator[nn.Module]:
    yield from (_convolution(3, WIDTH), _Block())
    for halving in range(1, HALVINGS + 1):
        yield _convolution(WIDTH, WIDTH, stride=2, bias=False)
        yield from (_Block(coarsest=halving == HALVINGS) for _ in range(BLOCKS))
    yield _convolution(WIDTH, CHANNELS)


def _decoder() -> Iterator[nn.Module]:
    yield from (_convolution(CHANNELS, WIDTH), nn.ReLU(inplace=True))
    for doubling in range(HALVINGS):
        yield from (_Block(coarsest=doubling == 0) for _ in range(BLOCKS))
        yield from (nn.Upsample(scale_factor=2), _convolution(WIDTH, WIDTH, bias=False))
    yield from (_Block(), _convolution(WIDTH, 3))


class TAEF2(nn.Module):
    """The network, with random weights. Its methods take and give pixels from -1 to 1."""

    factor: int = 2**HALVINGS

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleDict({"layers": nn.Sequential(*_encoder())})
        self.decoder = nn.ModuleDict({"layers": nn.Sequential(*_decoder())})

    def encode(self, pixels: Tensor) -> Tensor:
        """Return the latents, (B, 32, H / 8, W / 8), of pixels, (B, 3, H, W)."""
        return self.encoder["layers"]((pixels + 1) / 2)

    def decode(self, latents: Tensor) -> Tensor:
        """Return the pixels, (B, 3, 8 h, 8 w), of latents, (B, 32, h, w)."""
        return 2 * self.decoder["layers"](LIMIT * (latents / LIMIT).tanh()).float() - 1


def is_named_by(name: str) -> bool:
    """Return whether `name` is TAEF2's Hub id, or a folder that holds its weights."""
    return name == NAME or os.path.isfile(os.path.join(name, FILE))


def load(name: str) -> TAEF2:
    """Load the network from a folder, or from the Hugging Face Hub, which is a download of 5 MB."""
    from huggingface_hub import hf_hub_download

    path = os.path.join(name, FILE) if os.path.isdir(name) else hf_hub_download(name, FILE)
    network = TAEF2()
    network.load_state_dict(load_file(path))
    return network
