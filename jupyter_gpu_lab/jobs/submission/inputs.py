"""The third and fourth steps of a submit: capture what the code needs, and store it."""

import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ...errors import OptionError, TransferError
from ...resources import format_size
from ...schedulers.environment import environment_for_job
from ...state import warnings
from ...state.analysis import user_modules
from ...state.analysis.needs import Needs
from ...state.capture import Capture, Request, capture, store_snapshot
from ...state.hardware.plan import Plan
from ...state.ranks import differing
from ...state.records import CALL, PARENT, SWEEP, inputs_of, is_in_module
from ...state.settings import hash_seed, transfer
from ...state.submitted import Submitted
from ...store.folder import JobFolder
from ...store.records import Spec
from .. import everywhere, hardware, notebook, pulled, submitted, unpulled
from ..progress import progress_bar
from ..stored import StoredJob
from . import sweeping
from .places import note_places
from .preloads import preloads_for
from .resolving import Resolved
from .software import Software, check_can_load
from .work import Work

if TYPE_CHECKING:  # most notebooks have no need of them
    from ...state.chaining import ParentEntry
    from ...state.everywhere.sending import Sending

MAX_STATE_BYTES = 2**40


@dataclass(frozen=True)
class Captured:
    """A job's inputs, not yet stored. A script has only a snapshot, and a command nothing."""

    capture: Capture | None = None
    snapshot: user_modules.Snapshot = field(default_factory=dict)  # the user's own modules
    plan: Plan = field(default_factory=Plan)  # what the job is to choose anew by its hardware
    ancestors: frozenset[str] = frozenset()  # the jobs whose results it starts from
    remarks: list[str] = field(default_factory=list)
    cells: "Sending | None" = None  # the %%everywhere ones
    parameters: dict[str, Any] = field(default_factory=dict)  # a notebook's, for display

    @property
    def size(self) -> int:
        return self.capture.size if self.capture else 0


@dataclass(frozen=True)
class _FromParent:
    """What a job needs in order to apply the results of the one that it comes --after."""

    entry: "ParentEntry | None" = None  # its inputs, which its results are patches to
    ancestors: frozenset[str] = frozenset()
    remarks: list[str] = field(default_factory=list)
    listed: frozenset[str] = frozenset()  # the sweep whose results it gets as lists


def capture_inputs(work: Work, resolved: Resolved, software: Software) -> Captured:
    """Pickles the values that the code needs, in memory. Refuses those that cannot travel."""
    if work.kind == "script":
        snapshot = user_modules.snapshot_of_script(os.path.abspath(work.argv[0]))
        return Captured(snapshot=snapshot, remarks=user_modules.on_files_left_out())
    if work.kind == "notebook":
        from .notebooks import plan_notebook

        snapshot, parameters = plan_notebook(work, resolved)
        return Captured(snapshot=snapshot, parameters=parameters)
    if work.needs is None:  # a command, a template's script or an allocation
        return Captured()
    return _capture_variables(work, work.needs, resolved, software)


def _capture_variables(
    work: Work, needs: Needs, resolved: Resolved, software: Software
) -> Captured:
    """Of a cell or a function."""
    options = resolved.options
    provided = _add_options_to_needs(needs, work, resolved) if work.kind == "cell" else frozenset()
    parent = _from_parent(resolved.parent, needs) if resolved.parent else _FromParent()
    swept = sweeping.check_fields(resolved.points, work.call, has_parent=bool(resolved.parent))
    request = Request(
        namespace=notebook.namespace(),
        needs=needs,
        include=[*options.inputs, *swept],
        extras=_unnamed_values(work, resolved, parent),
        provided=provided,
        history=everywhere.other_cells(),
        detached=not options.wait,
    )
    cells = _everywhere_cells(work, resolved)
    captured = capture_with(cells, request, swept) if cells else capture(request)
    if not resolved.parent:
        pulled.check_not_left_behind(needs.required.keys() - provided)
    if resolved.search:
        from .metric import check_metric

        check_metric(options, captured)
    plan = hardware.plan_for(captured)
    remarks = _remarks_on(captured, plan, parent, work, resolved)
    _check_size(captured.size)
    check_can_load(software, captured)
    return Captured(captured, captured.snapshot, plan, parent.ancestors, remarks, cells)


def _remarks_on(
    captured: Capture, plan: Plan, parent: _FromParent, work: Work, resolved: Resolved
) -> list[str]:
    return [
        *parent.remarks,
        *unpulled.remarks_on(captured, parent.ancestors | parent.listed),
        *sweeping.remarks_on(resolved.points, work.source, captured, bool(resolved.search)),
        *hardware.remarks_on(plan, captured, resolved.asks_for_gpus),
        *captured.warnings,
        *differing.warnings_for(captured.values, captured.namespace, resolved.resources.ranks),
        *user_modules.on_files_left_out(),
        *warnings.on_devices(captured.graph.context, resolved.resources),
    ]


def _check_size(size: int) -> None:
    if size > MAX_STATE_BYTES:
        raise OptionError(
            f"The inputs come to {format_size(size)}, over the limit of "
            f"{format_size(MAX_STATE_BYTES)}. Load the data inside the cell instead."
        )


def _everywhere_cells(work: Work, resolved: Resolved) -> "Sending | None":
    if (cells := everywhere.cells_of(notebook.shell())) is None:
        return None
    from ...state.everywhere.sending import Sending

    return Sending(cells, resolved.resources, resolved.points if work.kind == "cell" else None)


def capture_with(cells: "Sending", request: Request, swept: list[str]) -> Capture:
    """An object with a swept field is bound as an input is, so that the task finds it in time."""
    cells.add_needs(request.needs)
    request.extras = cells.extras() | request.extras
    request.provided |= cells.provided.difference(swept)
    try:
        captured = capture(request)
    except TransferError as error:
        raise cells.explain(request.needs) or error from None
    captured.warnings += cells.finish(request.needs, captured.values)
    return captured


def _add_options_to_needs(needs: Needs, work: Work, resolved: Resolved) -> frozenset[str]:
    """Returns the names that a sweep or a template gives the cell, which are not to be sent."""
    swept = frozenset(filter(str.isidentifier, resolved.points[0] if resolved.points else ()))
    needs.assigned |= swept
    # A name after -o that the cell may leave alone comes back as it was, so it has to go.
    needs.optional |= set(resolved.options.outputs) - needs.certain
    return swept.union(work.recipe.variables if work.recipe else ())


def _unnamed_values(work: Work, resolved: Resolved, parent: _FromParent) -> dict[str, Any]:
    """What travels beside the variables, under keys that no variable can have."""
    values = {CALL: work.call, SWEEP: resolved.points, PARENT: parent.entry}
    return {key: value for key, value in values.items() if value}


def _from_parent(parent: StoredJob, needs: Needs) -> _FromParent:
    """Nothing if the parent has no variables, or if the notebook has them already.

    A parent's results are patches to the objects that it was sent. So those objects travel again,
    in one graph with this job's own inputs, and the node applies the patches before it runs the
    code. What the parent needed is added to `needs`.
    """
    from ...state import chaining, load

    folder = parent.folder
    folder.check_has_data()
    if parent.is_whole_sweep and not parent.spec.search:
        return _FromParent(listed=frozenset([folder.id]))
    task = _task_standing_for(parent)
    if parent.spec.kind != "cell" or pulled.holds_whole((folder.id, task)):
        return _FromParent()
    inputs = inputs_of(parent.spec)
    needs.imports.update(inputs["modules"])
    needs.words.update(inputs["words"])
    if objects := submitted.sent_to(folder):
        needs.optional.update(key for key in objects.values if not is_in_module(key))
        entry = chaining.parent_entry(objects.values, objects.originals())
        return _FromParent(entry, objects.ancestors | {folder.id})
    namespace = notebook.namespace()
    values, originals = load.load_inputs(inputs, folder.blobs(), namespace, may_map=True)
    remarks = []
    if shadowed := sorted(values.keys() & namespace.keys() & needs.required.keys()):
        remarks.append(
            f"Job {parent.id} came from another kernel. If it changes {', '.join(shadowed)}, "
            "this job gets its objects, which nothing else in this notebook refers to."
        )
    return _FromParent(chaining.parent_entry(values, originals), remarks=remarks)


def _task_standing_for(parent: StoredJob) -> int:
    """A search stands for its best trial. Until it has ended that is -1, which is no task."""
    if not parent.is_whole_sweep:
        return parent.task or 0
    from ...store.trials import best_task

    return (best_task(parent.folder) or 0) if parent.state.is_final else -1


@dataclass(frozen=True)
class Destination:
    """The machine that a job is sent to, which is this one. `elsewhere` has another's."""

    inputs: Captured

    def store(self, folder: JobFolder, spec: Spec) -> tuple[Spec, dict[str, str]]:
        """Writes the data. Returns the spec that names it, and the job's environment."""
        return store_inputs(folder, spec, self.inputs), environment_for(self.inputs)


def store_inputs(folder: JobFolder, spec: Spec, inputs: Captured) -> Spec:
    """Writes the data, and returns the spec that names it."""
    blobs, captured = folder.blobs(), inputs.capture
    if captured is None:
        if not inputs.snapshot:
            return spec
        spec = replace(spec, variables=spec.variables | inputs.parameters)
        return replace(spec, inputs={"snapshot": store_snapshot(inputs.snapshot, blobs)})
    with progress_bar(blobs, "Sending", captured.size):
        record = captured.store(blobs)
    record["origin"] = folder.id
    if spec.ssh:
        record["over_ssh"] = True
    if inputs.cells:
        record["everywhere"] = inputs.cells.sources
    elif preloads := preloads_for(captured, spec.source):  # such a cell may prepare for an import
        record["preloads"] = preloads
    note_places(record, spec.source, captured.needs.code)
    if plan := inputs.plan.stored():
        record["hardware"] = plan
    # Code that starts a process group needs torchrun's variables, even with one rank.
    distributed = spec.distributed or "init_process_group" in captured.needs.words
    return replace(spec, inputs=dict(record), distributed=distributed)


def environment_for(inputs: Captured) -> dict[str, str]:
    """A job that loads this kernel's objects must also hash text as this kernel does."""
    return environment_for_job() | (hash_seed.starting_variables() if inputs.capture else {})


def keep_for_pull(folder: JobFolder, resolved: Resolved, inputs: Captured) -> None:
    """Remember the objects of a cell that has been queued, so that its results can update them."""
    if inputs.capture is None:
        return
    if folder.spec.kind != "cell":
        transfer.branch_generators()  # or the next job would draw the same random numbers
        return
    objects = Submitted.of(inputs.capture, inputs.ancestors)
    if inputs.cells:
        objects.watched |= inputs.cells.names
    submitted.keep(folder, objects)
    if not resolved.options.wait or resolved.points:  # --wait pulls no sweep
        objects.detach(just_stored=True)
