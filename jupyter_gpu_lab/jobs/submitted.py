"""The objects that this kernel has sent to its jobs, kept so that a pull can update them."""

from collections import OrderedDict
from typing import TYPE_CHECKING

from ..state.records import inputs_of
from ..store.folder import JobFolder

if TYPE_CHECKING:  # the server deletes jobs too, and has no use for the rest of `state`
    from ..state.submitted import Submitted

# Each keeps its inputs alive. An older job can still be pulled, as new objects.
MAX_KEPT = 64

_kept: "OrderedDict[str, Submitted]" = OrderedDict()


def _key(folder: JobFolder) -> str:
    """The id of the job that first sent these inputs: a rerun shares its original's objects."""
    return inputs_of(folder.spec).get("origin", folder.id)


def keep(folder: JobFolder, objects: "Submitted") -> None:
    _kept[_key(folder)] = objects
    while len(_kept) > MAX_KEPT:
        _kept.popitem(last=False)


def sent_to(folder: JobFolder) -> "Submitted | None":
    """None if another kernel submitted the job, or if it has been pulled or forgotten."""
    return _kept.get(_key(folder))


def sent_after(folder: JobFolder) -> "list[Submitted]":
    """Those of the jobs that start from this one's results."""
    return [objects for objects in _kept.values() if folder.id in objects.ancestors]


def forget(folder: JobFolder) -> None:
    _kept.pop(_key(folder), None)


def stop_waiting(folder: JobFolder) -> None:
    """The notebook goes on without the results, so a later pull must look for conflicts.

    Under `--wait` nothing can change the objects, and the submit saves the cost of their digests.
    They are taken now instead.
    """
    objects = sent_to(folder)
    if objects and not objects.is_detached:
        objects.detach()
