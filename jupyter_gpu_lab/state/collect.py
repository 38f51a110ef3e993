"""Step 3, on the node: writes the new values, and patches for the inputs that changed."""

import marshal
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from ..garbage import collector_paused
from ..store.blobs import Blobs
from . import libraries
from .diff.tracker import Tracker, VariableChanges
from .diff.writer import ResultWriter
from .memory import store_regions
from .records import CALL, ERROR, LAST, SETUP, Result, is_in_module
from .settings import assignments, transfer

if TYPE_CHECKING:  # most jobs have no need of it
    from .ranks.gathering import Gathering

_MAX_SCALAR_TEXT = 200
_MAX_SCALAR_BITS = 512


@dataclass
class Ran:
    """What the runner knows of the code that has just run."""

    source: str
    extras: dict[str, Any]  # LAST and ERROR, where there are such
    only: Sequence[str] | None  # -o
    settings: transfer.Changes
    extensions: list[str]  # that it loaded into IPython
    goes_on: bool = False  # this is a snapshot


def collect(
    tracker: Tracker, ran: Ran, blobs: Blobs, gathering: "Gathering | None" = None
) -> Result:
    """Store what has changed since the tracker started. A job with ranks has a `gathering`."""
    baseline, is_function = tracker.baseline, CALL in tracker.inputs["graph"]["keys"]
    with collector_paused():
        baseline.compare(ran.source)
        assigned = assignments.keys_in(tracker.namespace, [ran.source])
        changed = tracker.changed_variables(assigned, completed=ERROR not in ran.extras)
        if ran.only is not None:
            tracker.restrict(changed, ran.only, ran.extras)
        # Loading a value may need what the cell registered, so that comes first.
        first = {key: ran.extras[key] for key in (SETUP,) if key in ran.extras}
        changed.values = first | changed.values | ran.extras
        make_writer = gathering.writer if gathering else ResultWriter
        writer = make_writer(tracker, changed, is_function)
        if ran.goes_on:
            writer.leave_out_gradients()
        graph = writer.write()
        if gathering:
            gathering.note_changes(changed)
        tracker.returned = changed.values
        size = graph.measure()
        numbers = sorted(baseline.changes.regions)
        regions = [baseline.regions[number] for number in numbers]
        return Result(
            graph=graph.store(blobs),
            size=size + sum(region.size for region in regions),
            regions=numbers,
            contents=store_regions(regions, blobs) if regions else None,
            replaced=blobs.put([marshal.dumps(sorted(baseline.changes.replaced), 2)]),
            touched=sorted(changed.touched),
            succeeded=[key for key, value in changed.values.items() if tracker.had(key, value)],
            deleted=sorted(changed.deleted),
            lost=changed.lost,
            imports=_imports(tracker, changed),
            extensions=ran.extensions,
            surroundings=blobs.put([marshal.dumps(cast(dict, ran.settings), 2)]),
            scalars=_scalars(changed.values, is_function),
        )


def _imports(tracker: Tracker, changed: VariableChanges) -> list[str]:
    """The submodules that `import a.b` loaded, under a name that is coming back."""
    bound = {value.__name__ for value in changed.values.values() if type(value) is ModuleType}
    return [
        name
        for name in tracker.inputs["import_statements"]
        if name in sys.modules and name not in tracker.staying and name.partition(".")[0] in bound
    ]


def _scalars(values: dict[str, Any], is_function: bool) -> dict[str, bool | int | float | str]:
    """For a sweep's table, which can then be shown without unpickling anything."""
    if not is_function:
        values = {key: value for key, value in values.items() if key != LAST}
    elif type(values.get(LAST)) is dict:
        values = {key: value for key, value in values[LAST].items() if isinstance(key, str)}
    scalars = {}
    for key, value in values.items():
        if library := libraries.defining(type(value)):
            value = library.as_scalar(value)
        if _is_small_scalar(value) and not is_in_module(key):
            scalars["result" if key == LAST else key] = value
    return scalars


def _is_small_scalar(value: Any) -> bool:
    if type(value) is int:
        return value.bit_length() < _MAX_SCALAR_BITS
    if type(value) is str:
        return len(value) <= _MAX_SCALAR_TEXT
    return type(value) in (bool, float)
