"""The classifier's two pictures: its classes, and its confusion matrix."""

import io
import warnings
from pathlib import Path
from typing import Any

from IPython.display import Image, display
from matplotlib import font_manager
from matplotlib.figure import Figure

from .dataset import Dataset

_MOST_CLASSES, _EXAMPLES = 30, 8


def _labels(classes: list[str]) -> list[str]:
    """A name that the font cannot draw goes by its number, which the printed table gives."""
    drawable = font_manager.get_font(font_manager.findfont("sans")).get_charmap()
    return [
        name[:20].replace("$", r"\$") if all(ord(char) in drawable for char in name) else f"#{n}"
        for n, name in enumerate(classes)
    ]


def _show(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a crowded layout is no reason to alarm
        figure.savefig(data := io.BytesIO(), format="png", dpi=90, facecolor="white")
    path.write_bytes(data.getvalue())
    display(Image(data.getvalue(), alt=figure.get_suptitle()))


def show_classes(data: Dataset, parts: dict[str, list[int]], path: Path) -> None:
    labels = _labels(data.classes[:_MOST_CLASSES])
    figure = Figure((10, 0.9 + 0.5 * len(labels)), layout="constrained")
    figure.suptitle(
        "The classes" + f" (the first {len(labels)})" * (len(labels) < len(data.classes))
    )
    examples, bars = figure.subplots(1, 2, sharey=True)
    for label in range(len(labels)):
        for column, row in enumerate((data.labels == label).nonzero().flatten()[:_EXAMPLES]):
            place = (column, column + 0.92, label + 0.46, label - 0.46)
            examples.imshow(data.pixels[row].permute(1, 2, 0), extent=place, aspect="auto")
    examples.set(xlim=(0, _EXAMPLES), ylim=(len(labels) - 0.5, -0.5), xticks=[], frame_on=False)
    examples.set_yticks(range(len(labels)), labels)
    left: Any = 0
    for part, rows in parts.items():
        counts = data.labels[rows].bincount(minlength=len(labels))[: len(labels)].numpy()
        bars.barh(range(len(labels)), counts, left=left, label=part)
        left = left + counts
    bars.set_xlabel("Pictures")
    figure.legend(loc="outside right upper", frameon=False)
    _show(figure, path)


def show_confusion(classes: list[str], matrix: Any, path: Path) -> None:
    side = min(3.5 + 0.3 * len(classes), 11)
    figure = Figure((side, side), layout="constrained")
    figure.suptitle("The test pictures, by true and predicted class")
    axes = figure.subplots()
    axes.imshow(matrix, cmap="Blues")
    axes.set(xlabel="Predicted", ylabel="True")
    if len(classes) <= _MOST_CLASSES:
        axes.set_xticks(range(len(classes)), _labels(classes), rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), _labels(classes))
        for true, guess in matrix.nonzero().tolist():
            count = int(matrix[true, guess])
            colour = "white" if count > matrix.max() / 2 else "black"
            axes.text(guess, true, str(count), ha="center", va="center", color=colour)
    _show(figure, path)
