"""Trains on the training part, keeps the epoch that validates best, and scores it on the test."""

import copy
import json
import os
import sys
from pathlib import Path

import torch
from safetensors.torch import save_model
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import update_bn
from torch.utils.tensorboard import SummaryWriter

from ...errors import JobError, OptionError
from ...resources import count_of
from .dataset import Dataset, load_dataset
from .figures import show_classes, show_confusion
from .model import Classifier

_LISTED = 30
_NORMALISING_BATCHES = 20


def train(
    pictures: str,
    network: str,
    epochs: int,
    batch_size: int,
    learning_rate: float,
    validation: float,
    test: float,
    seed: int,
    output: str,
) -> tuple[Classifier, float]:
    folder = _output_folder(output)
    torch.manual_seed(seed)
    model = Classifier(network)
    data = load_dataset(Path(pictures), model.size)
    parts = data.split(validation, test, seed)
    folder.mkdir(parents=True, exist_ok=True)
    _describe(data, parts)
    show_classes(data, parts, folder / "classes.png")
    model.set_classes(data.classes)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    _fit(model, data, parts, epochs, batch_size, learning_rate)

    guesses, truth = _scores(model, data, parts["test"]).argmax(1), data.labels[parts["test"]]
    count, accuracy = len(data.classes), (guesses == truth).double().mean().item()
    matrix = (truth * count + guesses).bincount(minlength=count**2).view(count, count)
    show_confusion(data.classes, matrix, folder / "confusion.png")
    save_model(model.cpu().network, str(folder / "weights.safetensors"))
    report = {"network": model.name, "classes": data.classes, "size": model.size}
    report |= {key: getattr(model, key).flatten().tolist() for key in ("mean", "std")}
    report |= {"accuracy": accuracy, "confusion": matrix.tolist(), "skipped": data.skipped}
    report["split"] = {part: [data.names[row] for row in rows] for part, rows in parts.items()}
    (folder / "report.json").write_text(json.dumps(report))
    print(f"Test accuracy: {accuracy:.1%} of {count_of(len(truth), 'picture')}.")
    print(f"The weights and the report are in {folder}")
    return model, accuracy


def _output_folder(output: str) -> Path:
    """Each task of a sweep has its own, and earlier weights are never overwritten."""
    job, task = os.environ.get("GPULAB_JOB"), os.environ.get("GPULAB_TASK", "0")
    name = output.strip() or f"classifier-{job}"
    folder = Path(name if task == "0" else f"{name}_{task}").expanduser().absolute()
    if (folder / "weights.safetensors").exists():
        raise OptionError(f"{folder} holds weights already. Set output to a new folder.")
    return folder


def _describe(data: Dataset, parts: dict[str, list[int]]) -> None:
    sizes = ", ".join(f"{len(rows):,} {part}" for part, rows in parts.items())
    print(f"{len(data.names):,} pictures in {len(data.classes):,} classes: {sizes}.")
    print(", ".join(f"#{n} {name}" for n, name in enumerate(data.classes[:_LISTED])))
    if data.skipped:
        print(f"Skipped {count_of(len(data.skipped), 'file')}:", file=sys.stderr)
        for name, reason in list(data.skipped.items())[:_LISTED]:
            print(f"  {name}: {reason}", file=sys.stderr)


def _scores(model: Classifier, data: Dataset, rows: list[int]) -> torch.Tensor:
    with torch.no_grad():
        batches = (data.batch(rows[at : at + 64]) for at in range(0, len(rows), 64))
        return torch.cat([model.eval()(batch).cpu() for batch in batches])


def _fit(
    model: Classifier, data: Dataset, parts: dict, epochs: int, batch_size: int, rate: float
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    rows, truth = torch.tensor(parts["train"]), data.labels[parts["validation"]]
    best, weights, board = (-1.0, 0.0), {}, SummaryWriter()
    for epoch in range(1, epochs + 1):
        model.train()
        total = 0.0
        # Batches of near equal size: batch normalisation cannot learn from a last one of 1.
        batches = rows[torch.randperm(len(rows))].tensor_split(max(len(rows) // batch_size, 1))
        for batch in batches:
            scores = model(data.batch(batch.tolist()))
            loss = cross_entropy(scores, data.labels[batch].to(scores.device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch) / len(rows)
        schedule.step()
        # Over few steps, batch normalisation's running averages lag far behind the weights.
        update_bn((data.batch(batch.tolist()) for batch in batches[:_NORMALISING_BATCHES]), model)
        scores = _scores(model, data, parts["validation"])
        if not (loss := cross_entropy(scores, truth)).isfinite():
            raise JobError(f"Training diverged in epoch {epoch}. Lower the learning_rate.")
        right = (scores.argmax(1) == truth).double().mean().item()
        curves = {"loss/train": total, "loss/validation": loss, "accuracy/validation": right}
        for name, value in curves.items():
            board.add_scalar(name, value, epoch)
        print(f"Epoch {epoch}/{epochs}: loss {total:.3f}, validation accuracy {right:.1%}")
        if (right, -loss.item()) > best:
            best, weights = (right, -loss.item()), copy.deepcopy(model.state_dict())
    board.close()
    model.zero_grad()
    model.load_state_dict(weights)
