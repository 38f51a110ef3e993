"""What the image-classifier template runs."""

from typing import Any

from ...errors import GpulabError


def train_classifier(*fields: Any, **later_fields: Any) -> tuple[Any, float]:
    """Takes the fields of `settings.Settings`. Saved templates and stored jobs call this."""
    from .settings import Settings

    try:
        from .training import train
    except ModuleNotFoundError as error:
        raise GpulabError(
            f"The image classifier needs {error.name}. Install jupyter-gpu-lab's extra "
            "`classifier`. Or add what the job's Python or image lacks of these: "
            "--pip torch,timm,pillow,matplotlib,safetensors,tensorboard"
        ) from None
    return train(Settings(*fields, **later_fields))
