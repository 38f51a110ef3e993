"""The job from end to end: checks the network, reads the pictures, trains, scores and stores."""

import json
import os
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from safetensors.torch import save_model

from ...errors import OptionError
from ...resources import count_of
from .cache import Cache
from .dataset import Dataset, load_dataset
from .figures import show_classes, show_confusion, show_layers
from .fitting import fit, score
from .layers import count_parameters
from .model import Classifier
from .networks import Builder
from .settings import Settings

_LISTED = 30


def train(settings: Settings) -> tuple[Classifier, float]:
    folder = _output_folder(settings.output)
    builder = Builder(settings)
    folder.mkdir(parents=True, exist_ok=True)
    with closing(Cache(builder.size, builder.channels, folder)) as cache:
        data = load_dataset(Path(settings.pictures), cache, settings.split == "folders")
        parts = data.split(settings.validation, settings.test, settings.seed)
        _describe(data, parts, settings)
        show_classes(data, parts, folder / "classes.png")
        model, layers = builder.build(data.classes)
        print(f"{model.name} has {count_of(count_parameters(model), 'parameter')}.")
        show_layers(model, layers, folder / "layers.png")
        fit(model, data, parts, settings)
        result = score(model, data, parts["test"], settings.batch_size)

    count, truth = len(data.classes), data.labels[parts["test"]]
    matrix = (truth * count + result.guesses).bincount(minlength=count**2).view(count, count)
    show_confusion(data.classes, matrix, folder / "confusion.png")
    save_model(model.cpu().network, str(folder / "weights.safetensors"))
    report = {"network": model.name, "classes": data.classes, "size": model.size}
    report |= {key: getattr(model, key).flatten().tolist() for key in ("mean", "std")}
    report |= {"accuracy": result.accuracy, "confusion": matrix.tolist(), "skipped": data.skipped}
    report["layers"] = list(map(asdict, layers))
    report["split"] = {part: [data.names[row] for row in rows] for part, rows in parts.items()}
    (folder / "report.json").write_text(json.dumps(report))
    print(f"Test accuracy: {result.accuracy:.1%} of {count_of(len(truth), 'picture')}.")
    if settings.keep and os.environ.get("RANK", "0") == "0":
        _keep(model, settings, result.accuracy)
    print(f"The weights and the report are in {folder}")
    return model, result.accuracy


def _output_folder(output: str) -> Path:
    """Each task of a sweep has its own, and earlier weights are never overwritten."""
    job, task = os.environ.get("GPULAB_JOB"), os.environ.get("GPULAB_TASK", "0")
    name = output.strip() or f"classifier-{job}"
    folder = Path(name if task == "0" else f"{name}_{task}").expanduser().absolute()
    if (folder / "weights.safetensors").exists():
        raise OptionError(f"{folder} holds weights already. Set output to a new folder.")
    return folder


def _describe(data: Dataset, parts: dict[str, list[int]], settings: Settings) -> None:
    sizes = ", ".join(f"{len(rows):,} {part}" for part, rows in parts.items())
    print(f"{len(data.names):,} pictures in {len(data.classes):,} classes: {sizes}.")
    print(", ".join(f"#{n} {name}" for n, name in enumerate(data.classes[:_LISTED])))
    if data.is_pooled:
        print("The train, val and test folders are pooled. To keep them: --set split=folders")
    for part in parts if settings.split == "folders" else ():
        if part not in data.given:
            print(f"No {part} folder has classes, so those pictures are taken from train.")
    if data.skipped:
        print(f"Skipped {count_of(len(data.skipped), 'file')}:", file=sys.stderr)
        for name, reason in list(data.skipped.items())[:_LISTED]:
            print(f"  {name}: {reason}", file=sys.stderr)


def _keep(model: Classifier, settings: Settings, accuracy: float) -> None:
    """A failure here must not cost the job its results."""
    run = {name: value for name, value in vars(settings).items() if name != "files"}
    try:
        from ...jobs.models.keeping import keep_from_inside
        from ...jobs.stored import find_job

        job = find_job(os.environ["GPULAB_JOB"])
        job = job.at(int(os.environ["GPULAB_TASK"])) if job.is_whole_sweep else job
        label = keep_from_inside(job, settings.keep, "model", model, run | {"accuracy": accuracy})
    except Exception as error:
        remedy = f"job.keep({settings.keep!r}, 'model')"
        print(f"The model was not kept. {error} In the notebook, try: {remedy}", file=sys.stderr)
    else:
        print(f"Kept the model as {label}.")
