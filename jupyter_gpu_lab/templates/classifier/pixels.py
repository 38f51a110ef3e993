"""Turns a picture into what a network takes, in the same way for training and for `predict`."""

import io
import os
from typing import Any

import torch
from PIL import Image, ImageOps

MODES = {1: "L", 3: "RGB"}  # by the number of channels


def upright(picture: Any, size: int, channels: int) -> Image.Image:
    """Bytes, a path or a PIL image, with no more pixels than a square of that size has."""
    if isinstance(picture, bytes | str | os.PathLike):
        picture = Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture)
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # converting would clip it to white
        picture = picture.point(lambda value: value / 256).convert("L")
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    picture = picture.convert(MODES[channels])
    return _square(picture, size) if picture.width * picture.height > size * size else picture


def as_tensor(picture: Image.Image, size: int) -> torch.Tensor:
    """An upright picture as a square of bytes, channels first."""
    data = bytearray(_square(picture, size).tobytes())
    return torch.frombuffer(data, dtype=torch.uint8).view(size, size, -1).permute(2, 0, 1)


def _square(picture: Image.Image, size: int) -> Image.Image:
    return picture.resize((size, size), Image.Resampling.BILINEAR)
