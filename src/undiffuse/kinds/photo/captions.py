"""Learning from captions, and drawing the representation that goes with a prompt.

The network is given a caption's embedding c beside the image's representation v. So sampling needs
p(v | c). It takes a training image j whose caption is near, and moves its v_j by the difference:

    v = v_j + (c - c_j) S + blur noise,    P(j) proportional to exp(-|c - c_j|^2 / bandwidth)

S is the slope of a ridge regression of v on c. A caption that many images share thus draws among
them all, and a new one borrows by analogy from its neighbours.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from undiffuse.core import Condition, Part
from undiffuse.errors import InputError
from undiffuse.files.items import Items
from undiffuse.kinds.photo import representations, sentences
from undiffuse.parts import Config
from undiffuse.settings import Training

NAME = "captions"  # The name under which a model stores its `CaptionPrior`.
MOST_KEPT = 2**14  # The most captions whose embeddings a model stores.
# Hand-set: the bandwidth is this share of the nearest caption's squared distance, plus the second.
WIDENING, NARROWEST = 0.05, 0.005
# Hand-set: the most that log(sigma / alpha) is raised by in training, and the share of the images'
# coarse variance that captions must explain for that.
MOST_SHIFT, TELLING = 1.2, 0.3
COARSE, MOST_FITTED = 8, 4096  # The side of the images, and their count, for finding that share.


def _ridge(inputs: Tensor, targets: Tensor) -> tuple[Tensor, float]:
    """Return the slope of a ridge regression, and the share of variance that it explains.

    The ridge is the one that predicts each left-out row best, and the share is of those rows.
    """
    if not (targets.numel() and len(inputs.unique(dim=0)) > 1):
        return inputs.new_zeros(inputs.shape[1], targets.shape[1]), 0.0
    from sklearn.linear_model import RidgeCV

    fit = RidgeCV(np.logspace(-2, 2, 9)).fit(inputs.double().numpy(), targets.double().numpy())
    variance = max(float(targets.var(0).mean()), 1e-12)
    return torch.from_numpy(fit.coef_.T).float().contiguous(), 1 + fit.best_score_ / variance


def level_shift(embeddings: Tensor, items: Items, trained: np.ndarray) -> float:
    """Return the amount by which to raise the training levels' log(sigma / alpha).

    Captions that decide an image's layout are learned only where noise hides that layout. Those
    that say little of it gain nothing there, and fine detail would lose.
    """
    rows = trained[embeddings[trained].any(1).numpy()][:MOST_FITTED]
    images = (Image.fromarray(items[row]).resize((COARSE, COARSE)) for row in rows)
    coarse = torch.tensor(
        np.array([np.asarray(image).ravel() for image in images]), dtype=torch.float32
    )
    share = _ridge(embeddings[rows], coarse)[1] if len(rows) else 0.0
    return MOST_SHIFT * float(np.clip(share / TELLING, 0, 1))


def as_text(embeddings: Tensor) -> Condition:
    """Make the condition of sentence embeddings, (B, D), in which zeros stand for no text."""
    tokens = embeddings[:, None]
    return Condition(text=Part(tokens, (tokens != 0).any(2, keepdim=True)))


def embed_captions(
    items: Items, settings: Training, earlier: Config | None
) -> tuple[Tensor | None, list[str]]:
    """Return the embedding of each item's caption, or None if the run uses none, and notices.

    Unless the user asked for them, captions that cannot be used are passed over with a notice.
    """
    learned = bool(earlier and earlier.network.get("text"))
    if items.captions is None:
        if learned:
            raise InputError(
                "The earlier model learned from captions: it needs some, or a `prompt`."
            )
        return None, []
    asked = learned or settings.captions or settings.prompt
    try:
        if isinstance(settings.network, nn.Module) and not asked:
            raise InputError("Your own network is given `text` only with `captions=True`.")
        if settings.network == "mlp":
            raise InputError("An MLP takes no captions.")
        if earlier and not learned:
            raise InputError("The earlier model was trained without captions.")
        embeddings, cut = sentences.embed(items.captions)
    except InputError as error:
        if asked:
            raise
        return None, [f"{error} Training goes on without the captions."]
    notice = f"Only the first {sentences.MOST_TOKENS} tokens of {len(cut):,} caption(s) are read."
    return embeddings, [notice] if cut else []


@dataclass(frozen=True)
class CaptionPrior:
    """The training images' captions and representations, from which sampling draws a condition.

    Attributes:
        embeddings: The c_j, in half precision, with zeros for no caption: (K, D).
        centres: The v_j: (K, V). V is 0 for a model that has no representations.
        labels: Each image's class: (K,).
        slope: The matrix S: (D, V).
        blur: The standard deviation of the noise on a representation, as a scalar.
    """

    embeddings: Tensor
    centres: Tensor
    labels: Tensor
    slope: Tensor
    blur: Tensor

    @classmethod
    def of(cls, embeddings: Tensor, centres: Tensor, labels: Tensor, blur: float) -> Self:
        """Build the prior of the training images, and fit its slope."""
        captioned = embeddings.any(1)
        slope, _ = _ridge(embeddings[captioned], centres[captioned])
        return cls(embeddings.half(), centres, labels, slope, torch.tensor(blur))

    def _chances(self, condition: Condition, count: int) -> Tensor:
        """Return the unnormalised P(j) for each of `count` items: (count, K)."""
        known = self.embeddings.float()
        squares = known.new_zeros(count, len(known))
        if text := condition.text:  # Between unit vectors. No caption counts as the farthest.
            squares = (2 - 2 * text.values[:, 0] @ known.T).where((known != 0).any(1), 4)
            squares = squares.clamp(min=0) * text.given[:, 0]
        if label := condition.label:
            matches = label.values[:, None] == self.labels
            excluded = ~matches & label.given[:, None] & matches.any(1, keepdim=True)
            squares = squares.masked_fill(excluded, torch.inf)
        nearest = squares.amin(1, keepdim=True)
        return torch.exp((nearest - squares) / (WIDENING * nearest + NARROWEST))

    def draw(self, condition: Condition, noise: Tensor) -> Condition:
        """Complete `condition` from a training image that suits whatever label and text it has.

        An item without a prompt takes that image's caption. The starting `noise` decides the draw.
        """
        quantile, normal = representations.randomness(noise)
        totals = self._chances(condition, noise.shape[0]).cumsum(1)
        rows = (totals[:, :-1] <= quantile[:, None] * totals[:, -1:]).sum(1)
        text = own = self.embeddings[rows].float()
        if stated := condition.text:
            text = stated.values[:, 0].where(stated.given[:, 0], own)
        if label := condition.label:
            condition |= Condition.of(label=label.values.where(label.given, self.labels[rows]))
        if self.centres.shape[1]:
            moved = self.centres[rows] + (text - own) @ self.slope
            condition |= Condition.of(vector=representations.add_noise(moved, normal, self.blur))
        return condition | as_text(text)
