"""Writes a kept model as a file that needs nothing of ours to be read."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...errors import GpulabError, OptionError, TransferError
from ...store.files import draft_for
from ...store.models import Version
from .loading import load_version

WEIGHTS, PICKLE = ".safetensors", ".pkl"


def export(version: Version, place: str | None, force: bool = False) -> Path:
    """torch's weights as safetensors, and anything else as a pickle. `place` may be a folder."""
    path = Path(place or ".").expanduser()
    is_folder = path.is_dir() or (place or "").endswith("/")
    folder = path if is_folder else path.parent
    if not folder.is_dir():
        raise OptionError(f"There is no folder {folder}. Make it first.")
    if not is_folder and path.suffix.lower() not in (WEIGHTS, PICKLE):
        raise OptionError(f"Name a folder, or a file that ends in {WEIGHTS} or {PICKLE}.")
    if not is_folder:
        _check_free(path, force)
    model = load_version(version)
    weights = _weights_of(model)
    if is_folder:
        path /= version.label.replace("@", "-") + (WEIGHTS if weights else PICKLE)
        _check_free(path, force)
    if path.suffix.lower() == WEIGHTS and not weights:
        raise OptionError(
            f"Model {version.label} is a {type(model).__name__}, and has no torch weights to "
            f"write as safetensors. Name a file that ends in {PICKLE}."
        )
    draft = draft_for(path)
    try:
        if path.suffix.lower() == WEIGHTS:
            _write_weights(weights, draft, version)
        else:
            _write_pickle(model, draft, version)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    return path


def _check_free(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise OptionError(f"{path} exists. Name another file, or add --force to replace it.")


def _weights_of(model: Any) -> dict[str, Any]:
    """Of a module, a state dict or a tensor. Empty for anything else."""
    torch = sys.modules.get("torch")
    if torch is None:
        return {}
    if isinstance(model, torch.Tensor):
        return {"tensor": model}
    if isinstance(model, torch.nn.Module):
        parallel = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
        while isinstance(model, parallel) or "_orig_mod" in model._modules:  # or torch.compile's
            model = model.module if isinstance(model, parallel) else model._orig_mod
        model = model.state_dict()
    is_weights = isinstance(model, Mapping) and all(
        isinstance(name, str) and isinstance(each, torch.Tensor) for name, each in model.items()
    )
    return dict(model) if is_weights else {}


def _write_weights(weights: dict[str, Any], path: Path, version: Version) -> None:
    """safetensors refuses tensors that share memory. So tied weights are written under each of
    their names, which a strict `load_state_dict` then finds."""
    try:
        from safetensors.torch import save_file
    except ImportError:
        raise GpulabError("This needs safetensors: pip install safetensors") from None
    tensors, seen = {}, set()
    for name, weight in weights.items():
        tensor = weight.detach().cpu().to_dense().contiguous()
        memory = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if memory in seen else tensor
        seen.add(memory)
    metadata = {"format": "pt", "model": version.label, "job": version.record()["job"]}
    try:
        save_file(tensors, path, metadata)
    except Exception as error:  # it has no one class for a dtype that it lacks, or a full disk
        raise TransferError(f"Model {version.label} could not be written ({error!r}).") from None


def _write_pickle(model: Any, path: Path, version: Version) -> None:
    import cloudpickle

    try:
        with open(path, "wb") as file:
            cloudpickle.dump(model, file)
    except OSError:
        raise
    except Exception as error:
        raise TransferError(
            f"Model {version.label} cannot be written as a plain pickle ({error}). "
            "load() it, and save it as its library does."
        ) from None
