"""Trains on the training part, and keeps the epoch that validates best."""

import copy
import math
from dataclasses import dataclass

import torch
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import update_bn
from torch.utils.tensorboard import SummaryWriter

from ...errors import JobError, OptionError
from .augmenting import augment
from .dataset import Dataset
from .model import Classifier
from .settings import Settings

_NORMALISING_BATCHES = 20


@dataclass(frozen=True)
class Score:
    loss: float
    accuracy: float
    guesses: torch.Tensor


def score(model: Classifier, data: Dataset, rows: list[int], batch_size: int) -> Score:
    loss, guesses = 0.0, torch.empty(len(rows), dtype=torch.long)
    batches = data.batches(torch.tensor(rows).split(batch_size))
    model.eval()
    with torch.no_grad():
        for (pixels, labels), place in zip(batches, guesses.split(batch_size), strict=True):
            scores = model(pixels).cpu()
            loss += cross_entropy(scores, labels, reduction="sum").item()
            place.copy_(scores.argmax(1))
    return Score(loss / len(rows), (guesses == data.labels[rows]).double().mean().item(), guesses)


def fit(model: Classifier, data: Dataset, parts: dict[str, list[int]], settings: Settings) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), settings.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.epochs)
    rows, best, weights = torch.tensor(parts["train"]), (-1.0, 0.0), {}
    # Batches of near equal size: batch normalisation cannot learn from a last one of 1.
    steps = max(len(rows) // settings.batch_size, 1)
    with SummaryWriter() as board:
        for epoch in range(1, settings.epochs + 1):
            groups = rows[torch.randperm(len(rows))].tensor_split(steps)
            loss, accuracy = _train_once(model, data, groups, optimizer, settings.augment)
            schedule.step()
            # Over few steps, batch normalisation's running averages lag far behind the weights.
            update_bn(data.batches(groups[:_NORMALISING_BATCHES]), model)
            now = score(model, data, parts["validation"], settings.batch_size)
            if not math.isfinite(now.loss):
                raise JobError(f"Training diverged in epoch {epoch}. Lower the learning_rate.")
            if (now.accuracy, -now.loss) > best:
                best, weights = (now.accuracy, -now.loss), copy.deepcopy(model.state_dict())
            print(
                f"Epoch {epoch}/{settings.epochs}: loss {loss:.3f}, "
                f"validation accuracy {now.accuracy:.1%}"
            )
            curves = {"loss/train": loss, "loss/validation": now.loss}
            curves |= {"accuracy/train": accuracy, "accuracy/validation": now.accuracy}
            for name, value in curves.items():
                board.add_scalar(name, value, epoch)
    model.zero_grad()
    model.load_state_dict(weights)


def _train_once(
    model: Classifier,
    data: Dataset,
    groups: tuple[torch.Tensor, ...],
    optimizer: torch.optim.Optimizer,
    augmentation: str,
) -> tuple[float, float]:
    """One epoch. Returns its mean loss and its accuracy."""
    model.train()
    total, right, count = 0.0, 0, 0
    for pixels, labels in data.batches(groups):
        scores = model(augment(pixels.to(model.mean.device), augmentation))
        if not isinstance(scores, torch.Tensor):
            raise OptionError(
                f"{model.name} gives a {type(scores).__name__} while it trains. "
                "It must give one tensor of (pictures, classes), with no auxiliary scores."
            )
        loss = cross_entropy(scores, labels := labels.to(scores.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
        right += int((scores.argmax(1) == labels).sum())
        count += len(labels)
    return total / count, right / count
