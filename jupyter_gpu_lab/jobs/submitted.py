"""The objects that this kernel has sent to its jobs, kept so that a pull can update them."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..state.records import inputs_of
from ..store.folder import JobFolder
from ..store.records import State
from . import notebook

if TYPE_CHECKING:  # the server deletes jobs too, and has no use for the rest of `state`
    from ..state.pull import Piecemeal
    from ..state.rewinding import Rewind
    from ..state.submitted import Submitted

# Each keeps its inputs alive. An older job can still be pulled, as new objects.
MAX_KEPT = 64

TaskId = tuple[str, int]  # a job's id, and the task's number


@dataclass
class Kept:
    objects: "Submitted"
    cells_before: int  # how many cells had run at the submit
    # After a pull of some names, or of one task of a sweep: whose changes the objects hold.
    changed_by: TaskId | None = None
    rewind: "Rewind | None" = None
    is_spare: bool = False  # they are kept only for a sweep's other tasks, or a few numbers


_kept: "OrderedDict[str, Kept]" = OrderedDict()
piecemeal: "dict[TaskId, Piecemeal]" = {}  # of the tasks of which only some names were pulled
seen_to_end: dict[str, int | None] = {}  # by job id: a task that completed, if one did


def origin_of(folder: JobFolder) -> str:
    """The id of the job that first sent these inputs: a rerun shares its original's objects."""
    return inputs_of(folder.spec).get("origin", folder.id)


def keep(folder: JobFolder, objects: "Submitted") -> None:
    _kept[origin_of(folder)] = Kept(
        objects, len(notebook.python_cells()) if notebook.shell() else 0
    )
    while len(_kept) > MAX_KEPT:
        _kept.popitem(last=False)


def kept_for(folder: JobFolder) -> Kept | None:
    """None if another kernel submitted the job, or if it has been pulled or forgotten."""
    return _kept.get(origin_of(folder))


def sent_to(folder: JobFolder) -> "Submitted | None":
    """The objects, unless they may hold the changes of another task than the job's."""
    kept = kept_for(folder)
    if kept and kept.changed_by and kept.rewind and kept.rewind.is_in_place:
        return None if folder.spec.sweep or kept.changed_by[0] != folder.id else kept.objects
    return kept.objects if kept else None


def sent_after(folder: JobFolder) -> "list[Submitted]":
    """Those of the jobs that start from this one's results."""
    return [kept.objects for kept in _kept.values() if folder.id in kept.objects.ancestors]


def forget(folder: JobFolder) -> None:
    _kept.pop(origin_of(folder), None)


def forget_all_of(folder: JobFolder) -> None:
    """For a job that is deleted."""
    forget(folder)
    for task in [task for task in piecemeal if task[0] == folder.id]:
        del piecemeal[task]


def note_states(folder: JobFolder, states: list[State]) -> None:
    """Whoever has looked at a whole job passes on what they saw, so that no cell need look."""
    if _kept and all(state.is_final for state in states):
        seen_to_end[folder.id] = (
            states.index(State.COMPLETED) if State.COMPLETED in states else None
        )
    else:
        seen_to_end.pop(folder.id, None)


def make_spare(kept: Kept) -> None:
    """From now on, keep the objects only for as long as the notebook does."""
    kept.is_spare = True
    shell = notebook.shell()
    if shell and release_spare not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("post_run_cell", release_spare)


def release_spare(_: object = None) -> None:
    """Or `del model` would free no memory."""
    for origin, kept in list(_kept.items()):
        if kept.is_spare and not kept.objects.is_still_held():
            del _kept[origin]


def prepare_pull(folder: JobFolder) -> None:
    """For a kernel that has nothing to do but wait."""
    if kept := kept_for(folder):
        kept.objects.prepare_pull()


def stop_waiting(folder: JobFolder) -> None:
    """The notebook goes on without the results, so a later pull must look for conflicts.

    Under `--wait` nothing can change the objects, and the submit saves the cost of their digests.
    They are taken now instead.
    """
    objects = sent_to(folder)
    if objects and not objects.is_detached:
        objects.detach()
