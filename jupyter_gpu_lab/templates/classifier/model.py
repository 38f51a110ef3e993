"""The classifier that comes back. Stored results name this class and its attributes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .own_code import OwnCode
from .pixels import as_tensor, upright


def are_chances(scores: torch.Tensor) -> bool:
    return bool((scores >= 0).all() and (scores.sum(1) - 1).abs().max() < 1e-3)


class Classifier(nn.Module):
    """Takes batches of pixels from 0 to 255. `predict` takes one picture."""

    ends_in_softmax = False

    def __init__(
        self,
        name: str,
        network: nn.Module,
        size: int,
        mean: Sequence[float],
        std: Sequence[float],
        code: OwnCode | None = None,
    ) -> None:
        self.code = code  # before the layers, so that a pickle has it when they are loaded
        super().__init__()
        self.name, self.network, self.size = name, network, size
        self.classes: list[str] = []
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    @property
    def channels(self) -> int:
        return len(self.mean)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        scores = self.network((pixels.to(self.mean.device) / 255 - self.mean) / self.std)
        scores = getattr(scores, "logits", scores)
        # The loss and `predict` apply a softmax, and a second would flatten the chances.
        # It is looked for each time, as some networks leave theirs out while they train.
        if self.ends_in_softmax and are_chances(scores):
            return scores.clamp_min(1e-30).log()
        return scores

    def predict(self, picture: Any) -> dict[str, Any]:
        """The likeliest class of a picture (bytes, a path or a PIL image), and all chances."""
        pixels = as_tensor(upright(picture, self.size, self.channels), self.size)
        with torch.no_grad():
            chances = self.eval()(pixels[None])[0].softmax(0)
        by_class = dict(zip(self.classes, chances.tolist(), strict=True))
        return {"class": self.classes[int(chances.argmax())], "probabilities": by_class}
