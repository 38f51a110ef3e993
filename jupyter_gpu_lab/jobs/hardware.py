"""Has a job choose anew what this notebook chose by its own hardware."""

from collections.abc import Callable, Collection
from typing import Any

from ..debug import note_swallowed, suppress
from ..state.capture import Capture
from ..state.hardware import remarks
from ..state.hardware.history import History
from ..state.hardware.plan import Plan
from ..state.records import inputs_of
from ..store.folder import JobFolder
from . import notebook

_histories: list[History] = []


def _history() -> History:
    namespace = notebook.namespace()
    if not (_histories and _histories[0].namespace is namespace):
        _histories[:] = [History(namespace, notebook.python_cells)]
    return _histories[0]


def plan_for(capture: Capture, numbers: Callable[[], Any] | None = None) -> Plan:
    """`numbers` stands for the graph's, where the other side has more objects than those."""
    numbers = numbers or capture.graph.numbers
    needs, used = capture.needs, capture.graph.context.modules | capture.needs.imports
    absent = (
        {*needs.required, *needs.optional} - capture.namespace.keys() - capture.request.provided
    )
    sources = [source for _, source in capture.snapshot.values()]
    try:
        return _history().plan(capture.values, absent, numbers, sources, used)
    except Exception as error:  # it looks into objects of any class
        note_swallowed(error)
        notebook.warn(
            f"Could not work out what earlier cells chose by the hardware ({error!r}). "
            "Choose the device, and move the model to it, in this cell."
        )
        return Plan()


def remarks_on(plan: Plan, capture: Capture, asks_for_gpus: bool) -> list[str]:
    is_on_a_gpu = any(region.device != "cpu" for region in capture.graph.context.memory.regions)
    if not asks_for_gpus or is_on_a_gpu:
        return remarks.on_choices(plan)
    return remarks.on_choices(plan) + remarks.on_unused_gpus(plan, capture.values, capture.needs)


def note_pull(folder: JobFolder, names: Collection[str], is_in_place: bool) -> None:
    stored = inputs_of(folder.spec).get("hardware")
    recipe = stored["recipe"] if stored and not is_in_place else ""
    with suppress(Exception):  # the results are in place, whatever becomes of this
        _history().note_pull(notebook.as_python(folder.spec.source), recipe, names)


def note_live_pull(sources: Collection[str], names: Collection[str]) -> None:
    """`sources` are those of the live cells that have run since the last pull."""
    with suppress(Exception):  # the results are in place, whatever becomes of this
        _history().note_pull("\n".join(map(notebook.as_python, sources)), "", names)
