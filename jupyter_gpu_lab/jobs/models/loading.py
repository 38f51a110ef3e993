"""`load()`: a kept model, on objects of its own."""

import builtins
import sys
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from typing import Any, cast

from ...config import load_settings
from ...errors import StoreError, TransferError
from ...state.analysis import variables
from ...state.context import MISSING, Namespace
from ...state.load import import_all, load_inputs, read_marshalled
from ...state.records import Inputs, is_in_module
from ...store.files import Unreadable
from ...store.models import Models, Version
from .. import notebook
from ..progress import progress_bar
from . import modules
from .digests import digests_for
from .patches import is_in_effect, labels_of
from .records import Contents


def load(name: str) -> Any:
    """The newest version of a kept model, or with `"digits@2"` that one. Each call gives a copy."""
    return load_version(Models(load_settings().home_path).find(name))


def load_version(version: Version) -> Any:
    record = version.record()
    contents: Contents = record["contents"]
    _check_python(version, contents)
    try:
        model = _load(version, record)
    except Unreadable:
        raise
    except StoreError:
        raise StoreError(
            f"The data of model {version.label} is damaged or missing. If job {record['job']} is "
            "still there, keep it again."
        ) from None
    except TransferError as error:
        cause = str(error).partition(" Both sides")[0]
        packages = ", ".join(map(" ".join, contents["packages"].items()))
        remedy = f" It was kept with {packages}: install those." if packages else ""
        raise TransferError(f"Model {version.label}: {cause}{remedy}") from None
    if missing := [each for each in contents.get("patches", ()) if not is_in_effect(each)]:
        notebook.warn(
            f"Model {version.label} was made after {labels_of(missing)}, which is not in effect "
            "here. It may give other results until you run that code."
        )
    return model


def _check_python(version: Version, contents: Contents) -> None:
    if (theirs := contents["python"]) and tuple(theirs) != sys.version_info[:2]:
        raise TransferError(
            f"Model {version.label} holds a notebook's code, compiled by Python "
            f"{theirs[0]}.{theirs[1]}. Load or export it with that version."
        )


def _load(version: Version, record: dict[str, Any]) -> Any:
    """This notebook's classes and modules are used only if the model then means what it meant."""
    contents: Contents = record["contents"]
    blobs = version.blobs()
    snapshot = read_marshalled(blobs, contents["snapshot"]) if contents["snapshot"] else {}
    in_modules = {key: each for key, each in contents["digests"].items() if is_in_module(key)}
    in_notebook = {key: each for key, each in contents["digests"].items() if key not in in_modules}
    with redirect_stdout(StringIO()):  # what modules print as they are imported
        shares_modules = modules.are_here(snapshot)
        if shares_modules:
            import_all(sorted({key.partition(":")[0] for key in in_modules}))
            shares_modules = _are_as_kept(in_modules)
    shares_classes = shares_modules and _are_as_kept(in_notebook)
    namespace: Namespace = {"__name__": "__main__", "__builtins__": builtins}
    classes = {key: notebook.namespace()[key] for key in in_notebook} if shares_classes else {}
    inputs = cast(Inputs, {"graph": contents["graph"], "python": sys.version_info[:2]})
    with (
        progress_bar(blobs, "Loading", record["size"]),
        nullcontext() if shares_modules else modules.imported_apart(snapshot),
        redirect_stdout(StringIO()),
    ):
        values, _ = load_inputs(inputs, blobs, namespace, classes)
        import_all(contents["imports"])
        for key, value in values.items():
            if not is_in_module(key):
                namespace[key] = value
            elif not shares_modules:
                variables.adopt(key, value)
    return values[record["variable"]]


def _are_as_kept(digests: dict[str, str | None]) -> bool:
    here = notebook.namespace()
    values = {key: variables.lookup(here, key) for key in digests}
    if None in digests.values() or any(value is MISSING for value in values.values()):
        return False
    return digests_for(values, here) == digests
