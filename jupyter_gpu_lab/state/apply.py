"""Step 5, in the kernel: changes the originals as the job changed its copies, all or nothing.

Before each change we note how to undo it. A job that comes `--after` another does the same.
"""

import contextlib
import io
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ..errors import GpulabError, TransferError
from ..garbage import collector_paused
from ..store.blobs import Blobs
from . import setup
from .context import Context, Namespace
from .diff import patches
from .diff.packed import UnpackedPatches
from .load import import_all
from .memory import LARGE, Region, StoredRegions
from .pickling.graph import Loader, Originals
from .pickling.partial_load import load_partly
from .pickling.pickler import Pickler
from .records import ERROR, PATCHES, Result


class Undo(NamedTuple):
    what: str  # for the message, should it fail
    run: Callable[[], None]


@dataclass
class Applied:
    """A result that has been applied to some originals. No name is bound yet."""

    values: dict[str, Any]  # the new ones, by key
    lost: dict[str, str]
    undo: list[Undo] = field(default_factory=list)
    targets: list[Any] = field(default_factory=list)  # the objects that were patched


@contextlib.contextmanager
def apply(
    result: Result, blobs: Blobs, namespace: Namespace, originals: Originals
) -> Iterator[Applied]:
    """Apply a result for the length of the block, and for good unless the block raises."""
    with all_or_nothing(result) as applied:
        with collector_paused():
            write_memory(result, blobs, originals, applied)  # new objects may read it as they load
            todo = load_result(result, blobs, namespace, originals, applied)
            run_patches(todo, namespace, applied)
            del todo  # before the collector is back to search it
        yield applied


@contextlib.contextmanager
def all_or_nothing(result: Result) -> Iterator[Applied]:
    """A record for the block's changes, which are undone if it raises."""
    applied = Applied({}, dict(result["lost"]))
    try:
        yield applied
    except BaseException as error:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        if failures := roll_back(applied):
            raise TransferError(
                f"The results could not be applied ({cause}), and these could not be put back: "
                f"{'; '.join(failures)}. Run the cells that made {_names_in(result)} again. "
                "The job keeps its results, and result() may give them as copies."
            ) from error
        if isinstance(error, GpulabError) or not isinstance(error, Exception):
            raise
        raise TransferError(
            f"The results could not be applied ({cause}). "
            "Nothing was changed, and the job keeps them. result() may give them as copies."
        ) from error
    finally:
        applied.undo.clear()


def roll_back(applied: Applied) -> list[str]:
    """Undo as much as can be undone, newest first, and describe the rest."""
    failures = []
    while applied.undo:
        undo = applied.undo.pop()
        try:
            undo.run()
        except Exception as error:
            failures.append(f"{undo.what} ({type(error).__name__}: {error})")
    return list(dict.fromkeys(failures))[:3]


def _names_in(result: Result) -> str:
    return ", ".join(key.replace(":", ".") for key in result["touched"]) or "the inputs"


def write_memory(
    result: Result,
    blobs: Blobs,
    originals: Originals,
    applied: Applied,
    only: Container[int] | None = None,
) -> None:
    """Give the changed regions, or those with these numbers, their new bytes."""
    contents = StoredRegions(result["contents"], blobs)
    for position, number in enumerate(result["regions"]):
        if only is not None and number not in only:
            continue
        region = originals.regions[number]
        if not region.intact():
            raise TransferError("An array was resized after the submit. Use result().")
        applied.undo.append(Undo("an array", _undo_for_region(region, blobs)))
        contents.copy(position, region)


def _undo_for_region(region: Region, blobs: Blobs) -> Callable[[], None]:
    """A large region that is as it was submitted is in the store already, and needs no copy."""
    if region.size >= LARGE and region.current_digest() == region.digest:
        return lambda: region.fill(lambda view: blobs.read_into(region.digest, view))
    copy = bytes(region.read())
    return lambda: region.fill(lambda view: view.__setitem__(slice(None), copy))


def load_result(
    result: Result, blobs: Blobs, namespace: Namespace, originals: Originals, applied: Applied
) -> Iterable[patches.Patch]:
    """Fill `applied.values`, and return the patches. What fails to load costs none of the rest."""
    loader = Loader(result["graph"], blobs, namespace, originals)
    try:
        # What a module prints when imported, the job has shown already.
        with contextlib.redirect_stdout(io.StringIO()), setup.arriving():
            import_all(result["imports"])
            try:
                applied.values = loader.load()
                return _in_order(applied.values.pop(PATCHES), loader)
            except GpulabError:
                raise
            except Exception:
                values, fault_in = load_partly(loader)
        todo = []
        for patch in values.pop(PATCHES):
            if fault := fault_in(patch):
                _, target, _ = patch
                applied.lost[f"the changes to a {type(target).__name__}"] = fault
            else:
                todo.append(patch)
        for key, value in values.items():
            fault = fault_in(value)
            if not fault:
                applied.values[key] = value
            elif key != ERROR:
                applied.lost[key] = fault
        return _in_order(todo, loader)
    finally:
        loader.close()


def _in_order(todo: Iterable[patches.Patch], loader: Loader) -> Iterable[patches.Patch]:
    """A global comes first if a `__setstate__`, which a patch may run, reads it."""
    if read := loader.globals.restore_contents():
        return sorted(todo, key=lambda patch: id(patch[1]) not in read)
    return todo


def run_patches(todo: Iterable[patches.Patch], namespace: Namespace, applied: Applied) -> None:
    """Lists, dicts and sets that come in a row share one undo, since there may be millions."""
    pickler = Pickler(patches.Discard(), Context(namespace))
    containers: list[Any] = []
    copies: list[Any] = []
    for function, target, payload in todo.in_bulk() if type(todo) is UnpackedPatches else todo:
        kind, targets = type(target), target if type(target) is patches.Dicts else [target]
        if kind in patches.REFILLED or kind is patches.Dicts:
            if not containers:
                undo = partial(patches.put_back, containers, copies)
                applied.undo.append(Undo(f"a {type(targets[0]).__name__}", undo))
            containers += targets
            copies += map(type(targets[0]).copy, targets)
        else:
            containers, copies = [], []
            applied.undo.append(Undo(f"a {kind.__name__}", patches.undo_for(pickler, target)))
        function(target, payload)
        applied.targets += targets
