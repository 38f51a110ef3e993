"""The classifier that comes back. Stored results name this class and its attributes."""

import io
import os
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import nn

from ...errors import OptionError

_LENET_SIZE = 32


def pixels_of(picture: Any, size: int) -> torch.Tensor:
    """Bytes, a path or a PIL image as an upright RGB square."""
    if isinstance(picture, bytes | str | os.PathLike):
        picture = Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture)
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # converting would clip it to white
        picture = picture.point(lambda value: value / 256).convert("L")
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    data = bytearray(picture.convert("RGB").resize((size, size), Image.BILINEAR).tobytes())
    return torch.frombuffer(data, dtype=torch.uint8).view(size, size, 3).permute(2, 0, 1)


def _lenet(classes: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 20, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(50 * 5 * 5, 500), nn.ReLU(), nn.Linear(500, classes)),
    )


def _pretrained(name: str) -> tuple[nn.Module, dict[str, Any]]:
    try:
        import timm
    except (ImportError, RuntimeError) as error:
        raise OptionError(f"A pretrained network needs timm ({error}). Add --pip timm.") from None
    try:
        network = timm.create_model(name, pretrained=True)
    except Exception as error:
        raise OptionError(
            f"Cannot get the network {name!r} ({error}). Check the name. If compute nodes have no "
            "internet, run this once in the notebook: "
            f"import timm; timm.create_model({name!r}, pretrained=True)"
        ) from None
    return network, timm.data.resolve_model_data_config(network)


class Classifier(nn.Module):
    """Takes batches of pixels from 0 to 255. `predict` takes one picture."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.network = name.strip().lower(), nn.Identity()
        self.classes: list[str] = []
        inputs = {"input_size": (3, _LENET_SIZE, _LENET_SIZE), "mean": [0.5] * 3, "std": [0.5] * 3}
        if self.name != "lenet":
            self.network, inputs = _pretrained(name.strip())
        self.size: int = inputs["input_size"][-1]  # type: ignore[assignment]
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(inputs[key]).view(3, 1, 1))

    def set_classes(self, classes: list[str]) -> None:
        self.classes = classes
        if self.name == "lenet":
            self.network = _lenet(len(classes))
        else:
            self.network.reset_classifier(len(classes))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network((pixels.to(self.mean.device) / 255 - self.mean) / self.std)

    def predict(self, picture: Any) -> dict[str, Any]:
        """The likeliest class of a picture (bytes, a path or a PIL image), and all chances."""
        with torch.no_grad():
            chances = self.eval()(pixels_of(picture, self.size)[None])[0].softmax(0)
        by_class = dict(zip(self.classes, chances.tolist(), strict=True))
        return {"class": self.classes[int(chances.argmax())], "probabilities": by_class}
