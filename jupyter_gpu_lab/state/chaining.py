"""Starts a job from another's results (`--after`).

The child's inputs include the parent's originals. In the job, the parent's result is applied to
them as a pull would apply it in the notebook. That happens after the baseline is taken, so the
child's result holds the changes of both.
"""

from typing import Any

from ..store.blobs import Blobs
from .analysis import variables as scope
from .collect import Tracker
from .context import LOADER, Context, Namespace, Reduced
from .load import applied, read_marshalled
from .memory import Region
from .pickling.graph import Originals

PARENT = "<parent>"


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


def parent_entry(values: dict[str, Any], originals: Originals) -> tuple:
    """What a child's inputs hold under PARENT."""
    variables = {key: value for key, value in values.items() if not key.startswith("<")}
    return variables, originals.objects, [_RegionLink(region) for region in originals.regions]


def inherit(
    entry: tuple,
    result: dict[str, Any],
    blobs: Blobs,
    namespace: Namespace,
    tracker: Tracker | None,
) -> Any:
    """Apply the parent's result in the job, and return its changes to the surroundings."""
    variables, objects, regions = entry
    with applied(result, blobs, namespace, Originals(objects, regions)) as delta:
        bindings = {
            key: value
            for key, value in variables.items()
            if key in result["touched"] or (key not in namespace and ":" not in key)
        }
        gone = [*result["deleted"], *(key for key in delta.lost if key.isidentifier())]
        for key, value in (bindings | delta.values | dict.fromkeys(gone, scope.MISSING)).items():
            if not key.startswith("<"):
                scope.bind(namespace, key, value)
    # If the child undoes one of these, a notebook that pulled the parent must still be told.
    if tracker:
        tracker.inherited = set(delta.values)
        tracker.baseline.assume_changed(delta.targets, [regions[n] for n in result["regions"]])
    return read_marshalled(blobs, result["surroundings"])
