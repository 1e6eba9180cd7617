import re

import torch
from transformers import ResNetConfig, ResNetModel

from undiffuse.kinds.photo import features
from undiffuse.kinds.photo.resnet import ResNet

RENAMED = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)\.": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers.",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}


def test_it_gives_the_features_that_transformers_does_from_the_same_weights():
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 40], "depths": [2] * 4}
    peer, theirs = ResNetModel(ResNetConfig(layer_type="basic", **sizes)).eval(), {}
    for name, weight in features.weights().items():
        for pattern, new in RENAMED.items():
            name = re.sub(pattern, new, name)
        theirs[name] = weight
    peer.load_state_dict(theirs)
    x, ours = torch.randn(2, 3, 40, 56), ResNet(features.weights(), 4)
    expected = peer(x, output_hidden_states=True).hidden_states[1:]
    torch.testing.assert_close(ours(x), list(expected), atol=1e-4, rtol=1e-4)
    assert not ours.state_dict()
