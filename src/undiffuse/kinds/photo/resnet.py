"""A pretrained ResNet-18, as a frozen feature extractor."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d


class _Convolution(nn.Module):
    """A convolution with its batch norm folded in. Its tensors stay out of the state dict."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weights: Mapping[str, Tensor], name: str, norm: str, stride: int) -> None:
        super().__init__()
        gain = weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + 1e-5).rsqrt()
        kernel = gain[:, None, None, None] * weights[f"{name}.weight"]
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        self.register_buffer("weight", kernel.contiguous(memory_format=torch.channels_last), False)
        self.register_buffer("bias", bias, False)
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        return conv2d(x, self.weight, self.bias, self.stride, self.weight.shape[-1] // 2)


class _Block(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], name: str) -> None:
        super().__init__()
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        self.first = _Convolution(weights, f"{name}.conv1", f"{name}.bn1", stride)
        self.second = _Convolution(weights, f"{name}.conv2", f"{name}.bn2", 1)
        self.skip: nn.Module = nn.Identity()
        if stride == 2:
            self.skip = _Convolution(weights, f"{name}.downsample.0", f"{name}.downsample.1", 2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


class ResNet(nn.Module):
    """ResNet-18 without its classifier: He, Zhang, Ren and Sun 2016, arXiv:1512.03385, table 1.

    Args:
        weights: A state dict with the names that torchvision and timm use.
        stages: How many of the four stages to keep.
    """

    def __init__(self, weights: Mapping[str, Tensor], stages: int) -> None:
        super().__init__()
        self.stem = _Convolution(weights, "conv1", "bn1", 2)
        self.stages = nn.ModuleList(
            nn.Sequential(*(_Block(weights, f"layer{stage}.{block}") for block in range(2)))
            for stage in range(1, stages + 1)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return each stage's features, in the network's dtype, for images x: (B, 3, H, W).

        The images must be standardised as ImageNet's were.
        """
        x = x.to(self.stem.weight.dtype).contiguous(memory_format=torch.channels_last)
        features = [max_pool2d(self.stem(x).relu(), 3, 2, 1)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features[1:]
