"""The classifier's pictures: its classes, its layers, and its confusion matrix."""

import io
import math
import warnings
from pathlib import Path
from typing import Any

from IPython.display import Image, display
from matplotlib import font_manager
from matplotlib.figure import Figure

from .dataset import Dataset
from .layers import MOST_LAYERS, Layer, count_parameters
from .model import Classifier

_MOST_CLASSES, _EXAMPLES = 30, 8
_COLUMNS = [(0, "left"), (0.22, "left"), (0.5, "center"), (0.73, "center"), (1, "right")]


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
            pixels = data.batch([int(row)])[0].expand(3, -1, -1)
            examples.imshow(pixels.permute(1, 2, 0), extent=place, aspect="auto")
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


def show_layers(model: Classifier, layers: list[Layer], path: Path) -> None:
    """A row for each layer. Its bar is as wide as the logarithm of the size of what it gives."""
    picture = Layer("", "Picture", [], [model.channels, model.size, model.size], 0)
    rows = [picture, *layers]
    if len(layers) > MOST_LAYERS:
        half = MOST_LAYERS // 2
        rows[1 + half : -half] = [Layer("", f"{len(layers) - 2 * half} more", [], [], 0)]
    figure = Figure((8, 0.75 + 0.27 * len(rows)), layout="constrained")
    title = f"The layers of {model.name}: {count_parameters(model):,} parameters"
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -1.5))
    axes.set_axis_off()
    widest = max(math.log(math.prod(row.output) + 1) for row in rows)
    _write_row(axes, -1, ["Name", "Layer", "Takes", "Gives", "Parameters"], weight="bold")
    for y, row in enumerate(rows):
        if row.output:
            width = 0.28 * math.log(math.prod(row.output) + 1) / widest
            colour = "#90caf9" if row.parameters else "#e0e0e0"
            axes.barh(y, width, left=_COLUMNS[3][0] - width / 2, height=0.8, color=colour)
        shapes = [
            " \N{MULTIPLICATION SIGN} ".join(map(str, each)) for each in (row.input, row.output)
        ]
        parameters = f"{row.parameters:,}" if row.parameters else ""
        _write_row(axes, y, [row.name[-22:], row.kind[:20], *shapes, parameters])
    _show(figure, path)


def _write_row(axes: Any, y: int, texts: list[str], **style: str) -> None:
    for (x, side), text in zip(_COLUMNS, texts, strict=True):
        axes.text(x, y, text, ha=side, va="center", size=9, parse_math=False, **style)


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
