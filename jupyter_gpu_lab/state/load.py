"""Loads a job's stored inputs and results, on either side."""

import contextlib
import importlib
import io
import marshal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..debug import suppress
from ..errors import GpulabError, TransferError
from ..store.blobs import Blobs
from .analysis import variables
from .collect import ERROR, PATCHES
from .context import Context, Namespace
from .diff import patches
from .memory import LARGE, Region, StoredRegions
from .pickling.graph import Loader, Originals, collector_paused
from .pickling.partial_load import salvage
from .pickling.pickler import Pickler

Undo = list[Callable[[], None]]


def check_python(inputs: dict[str, Any]) -> None:
    if (theirs := tuple(inputs["python"])) != (ours := sys.version_info[:2]):
        raise TransferError(
            "This job's objects were stored by Python {}.{}, and cannot be loaded by {}.{}. "
            "Use the same version on both sides.".format(*theirs, *ours)
        )


def load_inputs(
    inputs: dict[str, Any],
    blobs: Blobs,
    namespace: Namespace,
    live_classes: Namespace | None = None,
    may_map: bool = False,
) -> tuple[dict[str, Any], Originals]:
    """The values by key, and the originals. Functions get `namespace` as their globals."""
    check_python(inputs)
    loader = Loader(inputs["graph"], blobs, namespace, None, live_classes, may_map)
    try:
        with collector_paused():
            return loader.load(), loader.originals()
    except GpulabError:
        raise
    except Exception as error:
        loader.close()
        loader = Loader(inputs["graph"], blobs, namespace)
        names = []
        with suppress(Exception):  # it only finds which to name
            values, fault_in = salvage(loader)
            names = [repr(variables.display_name(key)) for key in values if fault_in(values[key])]
        raise TransferError(
            f"Cannot load {', '.join(names) or 'the inputs'} ({type(error).__name__}: {error}). "
            "Both sides need the same packages; or create it inside the cell."
        ) from None
    finally:
        loader.close()


def import_all(names: list[str]) -> None:
    for name in names:
        with suppress(ImportError):  # if it matters, the cell will say so
            importlib.import_module(name)


@dataclass
class Delta:
    """A result that has been applied to some originals. No name is bound yet."""

    values: dict[str, Any]
    lost: dict[str, str]
    undo: Undo = field(default_factory=list)
    targets: list[Any] = field(default_factory=list)  # the objects that were patched

    def roll_back(self) -> None:
        while self.undo:
            with suppress(Exception):  # do as much as can be done
                self.undo.pop()()


@contextlib.contextmanager
def applied(
    result: dict[str, Any], blobs: Blobs, namespace: Namespace, originals: Originals
) -> Iterator[Delta]:
    """Change the originals as the job changed its copies. An error in the block undoes it all."""
    delta = Delta({}, dict(result["lost"]))
    try:
        with collector_paused():
            # Memory first: new objects may read it as they are made.
            contents = StoredRegions(result["contents"], blobs)
            for position, number in enumerate(result["regions"]):
                region = originals.regions[number]
                if not region.intact():
                    raise TransferError("An array was resized after the submit. Use result().")
                delta.undo.append(_undo_for_region(region, blobs))
                contents.copy(position, region)
            todo = _load(result, blobs, namespace, originals, delta)
            pickler = Pickler(patches.Discard(), Context(namespace))
            for function, target, payload in todo:
                delta.undo.append(patches.undo_for(pickler, target))
                function(target, payload)
                delta.targets.append(target)
        yield delta
    except BaseException as error:
        delta.roll_back()
        if isinstance(error, GpulabError) or not isinstance(error, Exception):
            raise
        raise TransferError(
            f"The results could not be applied ({type(error).__name__}: {error}). "
            "Nothing was changed, and the job keeps them. result() may give them as copies."
        ) from error
    finally:
        delta.undo.clear()


def _undo_for_region(region: Region, blobs: Blobs) -> Callable[[], None]:
    if region.size >= LARGE and region.current_digest() == region.digest:
        return lambda: region.fill(lambda view: blobs.read_into(region.digest, view))
    copy = bytes(region.read())
    return lambda: region.fill(lambda view: view.__setitem__(slice(None), copy))


def _load(
    result: dict[str, Any], blobs: Blobs, namespace: Namespace, originals: Originals, delta: Delta
) -> list[patches.Patch]:
    loader = Loader(result["graph"], blobs, namespace, originals)
    try:
        # What a module prints when imported, the job has shown already.
        with contextlib.redirect_stdout(io.StringIO()):
            import_all(result["imports"])
            try:
                delta.values = loader.load()
                return delta.values.pop(PATCHES)
            except GpulabError:
                raise
            except Exception:
                values, fault_in = salvage(loader)
        todo = []
        for patch in values.pop(PATCHES):
            if fault := fault_in(patch):
                delta.lost[f"the changes to a {type(patch[1]).__name__}"] = fault
            else:
                todo.append(patch)
        for key, value in values.items():
            if not (fault := fault_in(value)):
                delta.values[key] = value
            elif key != ERROR:
                delta.lost[key] = fault
        return todo
    finally:
        loader.close()


def read_marshalled(blobs: Blobs, digest: str) -> Any:
    return marshal.loads(blobs.read(digest))
