"""Starts a job from another's results (`--after`).

The child's inputs include the parent's originals. In the job, the parent's result is applied to
them as a pull would apply it in the notebook. That happens after the baseline is taken, so the
child's result holds the changes of both.
"""

from typing import Any

from ..store.blobs import Blobs
from . import setup
from .analysis import variables
from .apply import apply
from .context import LOADER, MISSING, Context, Namespace, Reduced
from .diff.tracker import Tracker
from .load import read_marshalled
from .memory import Region
from .pickling.graph import Originals
from .records import SETUP, Result, is_in_module, is_variable
from .settings import transfer

ParentEntry = tuple[dict[str, Any], list[Any], list[Any]]  # its variables, objects and regions


class _RegionLink:
    """Pickles as the same run of memory on the other side."""

    def __init__(self, region: Region) -> None:
        self.region = region

    def __gpulab_reduce__(self, context: Context) -> Reduced:
        if context.comparing or not self.region or not self.region.intact():
            return type(None), ()
        return _linked_region, (LOADER, context.memory.place(self.region), self.region.size)


def _linked_region(loader: Any, token: Any, size: int) -> Region:
    region, offset = loader.memory.find(token)
    return region if size == region.size else Region(region.start + offset, size, region.claims)


def parent_entry(values: dict[str, Any], originals: Originals) -> ParentEntry:
    """What a child's inputs hold under PARENT."""
    named = {key: value for key, value in values.items() if is_variable(key)}
    return named, originals.objects, [_RegionLink(region) for region in originals.regions]


def inherit(
    entry: ParentEntry, result: Result, blobs: Blobs, namespace: Namespace, tracker: Tracker | None
) -> transfer.Changes:
    """Apply the parent's result in the job, and return its changes to the settings."""
    named, objects, regions = entry
    with apply(result, blobs, namespace, Originals(objects, regions)) as applied:
        bindings = {
            key: value
            for key, value in named.items()
            if key in result["touched"] or (key not in namespace and not is_in_module(key))
        }
        gone = [*result["deleted"], *(key for key in applied.lost if key.isidentifier())]
        for key, value in (bindings | applied.values | dict.fromkeys(gone, MISSING)).items():
            if is_variable(key):
                variables.bind(namespace, key, value)
    setup.accept(applied.values.get(SETUP), namespace)
    # If the child undoes one of these, a notebook that pulled the parent must still be told.
    if tracker:
        tracker.inherited = set(applied.values)
        tracker.baseline.assume_changed(applied.targets, [regions[n] for n in result["regions"]])
    return read_marshalled(blobs, result["surroundings"])
