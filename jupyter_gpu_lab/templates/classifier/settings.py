"""The values of the template's fields."""

from dataclasses import dataclass

from ..python_files import PythonFiles


@dataclass(frozen=True)
class Settings:
    """Older jobs and saved templates give the first nine, in this order."""

    pictures: str
    network: str
    epochs: int
    batch_size: int
    learning_rate: float
    validation: float
    test: float
    seed: int
    output: str
    files: PythonFiles | None = None  # if `network` names a file
    size: int = 0
    channels: int = 3
    augment: str = "none"
    split: str = "random"
    keep: str = ""
