"""In the kernel: loads a failure's variables. One that fails to load spoils no other."""

from contextlib import closing, redirect_stdout
from io import StringIO
from typing import Any

from ...errors import StoreError
from ...garbage import collector_paused
from ...store.blobs import Blobs
from ..context import Namespace
from ..pickling.graph import Loader, Originals
from ..pickling.partial_load import load_partly
from ..pickling.pickler import why_unpicklable
from ..records import StoredGraph
from .records import LeftOut, StoredVariables


def load_variables(
    stored: StoredVariables, blobs: Blobs, namespace: Namespace
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values by key, and why the others are missing. Functions get `namespace` for globals."""
    arrays, lost_parts = _load(stored["arrays"], blobs, namespace, [])
    lost_parts |= stored["lost_parts"]
    parts = [
        arrays[str(number)] if str(number) in arrays else LeftOut(text, lost_parts[str(number)])
        for number, text in enumerate(stored["parts"])
    ]
    values, lost = _load(stored["objects"], blobs, namespace, parts)
    for key, value in list(values.items()):
        if type(value) is LeftOut:
            lost[key] = values.pop(key)._reason
    return values, lost | stored["lost"]


def _load(
    graph: StoredGraph, blobs: Blobs, namespace: Namespace, parts: list[Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    loader = Loader(graph, blobs, namespace, Originals(parts))
    with closing(loader), collector_paused(), redirect_stdout(StringIO()):
        try:
            values, fault_in = load_partly(loader)
            faults = {key: fault for key, value in values.items() if (fault := fault_in(value))}
        except StoreError:
            raise
        except Exception as error:
            values, faults = {}, dict.fromkeys(graph["keys"], why_unpicklable(error))
    lost = {key: f"it cannot be loaded here ({fault})" for key, fault in faults.items()}
    return {key: value for key, value in values.items() if key not in lost}, lost
