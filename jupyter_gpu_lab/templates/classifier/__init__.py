"""What the image-classifier template runs."""

from typing import Any

from ...errors import GpulabError


def train_classifier(*fields: Any) -> tuple[Any, float]:
    try:
        from .training import train
    except ModuleNotFoundError as error:
        raise GpulabError(
            f"The image classifier needs {error.name}. Install jupyter-gpu-lab's extra "
            "`classifier`, or add --pip torch,timm,pillow,matplotlib,safetensors."
        ) from None
    return train(*fields)
