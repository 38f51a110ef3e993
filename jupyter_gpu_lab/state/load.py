"""Step 2, on the node: loads a job's inputs. A kernel that never had them does so too."""

import importlib
import marshal
import sys
from typing import Any

from ..debug import suppress
from ..errors import GpulabError, TransferError
from ..garbage import collector_paused
from ..store.blobs import Blobs
from . import setup
from .analysis import variables
from .context import Namespace
from .pickling.graph import Loader, Originals
from .pickling.partial_load import load_partly
from .records import Inputs


def load_inputs(
    inputs: Inputs,
    blobs: Blobs,
    namespace: Namespace,
    live_classes: Namespace | None = None,
    may_map: bool = False,
    known: Originals | None = None,
) -> tuple[dict[str, Any], Originals]:
    """The values by key, and the originals. Functions get `namespace` as their globals.

    One of `live_classes` stands for a stored class that has the same source. With `may_map`, large
    arrays are mapped from their blobs, and not read. `known` are those of earlier exchanges.
    """
    _check_python(inputs)
    loader = Loader(inputs["graph"], blobs, namespace, known, live_classes, may_map)
    try:
        with collector_paused(), setup.arriving():
            return loader.load(), loader.originals()
    except GpulabError:
        raise
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
    finally:
        loader.close()
    names = ", ".join(_unloadable_names(inputs, blobs, namespace, known)) or "the inputs"
    raise TransferError(
        f"Cannot load {names} ({failure}). "
        "Both sides need the same packages; or put %%everywhere on the cell that makes it."
    )


def _check_python(inputs: Inputs) -> None:
    theirs, ours = tuple(inputs["python"]), sys.version_info[:2]
    if theirs != ours:
        raise TransferError(
            "This job's objects were stored by Python {}.{}, and cannot be loaded by {}.{}. "
            "Use the same version on both sides.".format(*theirs, *ours)
        )


def _unloadable_names(
    inputs: Inputs, blobs: Blobs, namespace: Namespace, known: Originals | None
) -> list[str]:
    loader, names = Loader(inputs["graph"], blobs, namespace, known), []
    with suppress(Exception):  # the error is clear enough without them
        values, fault_in = load_partly(loader)
        names = [repr(variables.display_name(key)) for key in values if fault_in(values[key])]
    loader.close()
    return names


def import_all(names: list[str]) -> None:
    for name in names:
        with suppress(ImportError):  # if it matters, the cell will say so
            importlib.import_module(name)


def read_marshalled(blobs: Blobs, digest: str) -> Any:
    return marshal.loads(blobs.read(digest))
