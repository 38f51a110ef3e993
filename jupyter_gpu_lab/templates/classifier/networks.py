"""Makes the classifier: around LeNet, a pretrained network, or the user's own."""

from statistics import fmean
from typing import Any

import torch
from torch import nn

from ...errors import OptionError
from .layers import Layer, trace
from .model import Classifier, are_chances
from .own_network import OwnNetwork
from .settings import Settings

_SMALL = 32  # the pictures' size, unless the network has its own
_SMALLEST_FOR_LENET = 16
_USUAL_SIZES = (28, 32, 48, 64, 96, 128, 150, 224, 256)


class Builder:
    """Tries the network as it is made, so that a fault shows before any picture is read."""

    def __init__(self, settings: Settings) -> None:
        self._name, self._seed = settings.network.strip(), settings.seed
        torch.manual_seed(self._seed)  # the file may make its network as it is imported
        self._own = OwnNetwork(settings.files) if settings.files else None
        self._pretrained: Any = None
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self.size, self.channels = settings.size or _SMALL, settings.channels
        self._mean, self._std = [0.5] * self.channels, [0.5] * self.channels
        if self._own:
            self._name = self._own.label
        elif self._name.lower() != "lenet":
            self._pretrained, inputs = _pretrained(self._name, self.channels)
            self.size = settings.size or inputs["input_size"][-1]
            self._mean, self._std = (_for(self.channels, inputs[key]) for key in ("mean", "std"))
        self._try(self._make(2), 2)

    def build(self, classes: list[str]) -> tuple[Classifier, list[Layer]]:
        torch.manual_seed(self._seed)
        model = self._make(len(classes))
        scores, layers = self._try(model, len(classes))
        if scores.shape[1] != len(classes):
            raise OptionError(
                f"{self._name} gives {scores.shape[1]:,} scores for a picture, but there are "
                f"{len(classes):,} classes. Change its last layer, or have it take num_classes."
            )
        if not any(each.requires_grad for each in model.parameters()):
            raise OptionError(f"{self._name} has no weights to train. Are they all frozen?")
        model.classes = classes
        model.ends_in_softmax = are_chances(scores)
        return model, layers

    def _network(self, classes: int, size: int, channels: int) -> nn.Module:
        if self._own:
            return self._own.make(classes=classes, size=size, channels=channels)
        if self._pretrained is None:
            return _lenet(classes, size, channels)
        self._pretrained.reset_classifier(classes)
        return self._pretrained

    def _make(self, classes: int) -> Classifier:
        network = self._network(classes, self.size, self.channels)
        name, code = (self._name, self._own.code) if self._own else (self._name.lower(), None)
        return Classifier(name, network, self.size, self._mean, self._std, code).to(self._device)

    def _try(self, model: Classifier, classes: int) -> tuple[torch.Tensor, list[Layer]]:
        """Its scores for two pictures of noise, and the layers that they went through."""
        shape = (2, self.channels, self.size, self.size)
        pictures = f"pictures of {self.channels}x{self.size}x{self.size}"
        try:
            scores, layers = trace(model, torch.randint(256, shape, dtype=torch.uint8))
        except Exception as error:
            place = self._own.place_of(error) if self._own else ""
            raise OptionError(
                f"{self._name} fails on {pictures}{place}: "
                f"{type(error).__name__}: {str(error).rstrip('.')}. "
                + (self._advice(classes) or "Check its layers, and the fields size and channels.")
            ) from None
        if not _are_scores(scores):
            is_tensor = isinstance(scores, torch.Tensor)
            given = (
                f"the shape {tuple(scores.shape)}" if is_tensor else f"a {type(scores).__name__}"
            )
            raise OptionError(
                f"{self._name} gives {given} for 2 {pictures}. "
                "It must give one tensor of (pictures, classes). " + self._advice(classes)
            )
        return scores, layers

    def _advice(self, classes: int) -> str:
        """The usual input that it does work on, if there is one."""
        for size in (self.size, *_USUAL_SIZES) if self._own else ():
            for channels in (self.channels, 4 - self.channels):
                try:
                    network = self._network(classes, size, channels).to(self._device).eval()
                    with torch.no_grad():
                        scores = network(torch.zeros(2, channels, size, size, device=self._device))
                except Exception:  # which is the answer for this input
                    continue
                if _are_scores(scores):
                    return f"It works with --set size={size} --set channels={channels}."
        return ""


def _are_scores(scores: Any) -> bool:
    return isinstance(scores, torch.Tensor) and scores.ndim == 2 and len(scores) == 2


def _for(channels: int, values: list[float]) -> list[float]:
    return list(values) if len(values) == channels else [fmean(values)] * channels


def _lenet(classes: int, size: int, channels: int) -> nn.Module:
    if size < _SMALLEST_FOR_LENET:
        raise OptionError(f"lenet needs a size of {_SMALLEST_FOR_LENET} or more.")
    side = ((size - 4) // 2 - 4) // 2
    return nn.Sequential(
        *(nn.Conv2d(channels, 20, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(50 * side * side, 500), nn.ReLU(), nn.Linear(500, classes)),
    )


def _pretrained(name: str, channels: int) -> tuple[nn.Module, dict[str, Any]]:
    try:
        import timm
    except (ImportError, RuntimeError) as error:
        raise OptionError(f"A pretrained network needs timm ({error}). Add --pip timm.") from None
    try:
        network = timm.create_model(name, pretrained=True, in_chans=channels)
    except Exception as error:
        raise OptionError(
            f"Cannot get the network {name!r} ({error}). Check the name: your own file's ends in "
            ".py. If compute nodes have no internet, run this once in the notebook: "
            f"import timm; timm.create_model({name!r}, pretrained=True)"
        ) from None
    return network, timm.data.resolve_model_data_config(network)
