"""Makes this process look as the notebook did: its modules, variables and settings."""

import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ...errors import StoreError
from ...state import fields, load
from ...state.analysis import variables
from ...state.analysis.user_modules import Snapshot, SnapshotFinder, is_own_path
from ...state.diff.tracker import Tracker
from ...state.importing import after_import
from ...state.pickling.graph import Originals
from ...state.ranks.records import parted_in
from ...state.records import PARENT, SETUP, SWEEP, Result, inputs_of, is_in_module, is_variable
from ...state.settings import transfer
from ...state.setup import JobSetup
from ...store.records import Spec
from ..run import Run, silenced
from . import library_patches

if TYPE_CHECKING:  # most jobs have no need of them
    from .everywhere import EverywhereCells
    from .rank_run import RankRun


class Loaded(NamedTuple):
    values: dict[str, Any]  # the inputs, by key
    originals: Originals
    settings: transfer.JobSettings
    setup: JobSetup
    tracker: Tracker
    everywhere: "EverywhereCells | None"
    rank_run: "RankRun | None"  # in a job with ranks


def load_notebook(run: Run) -> Loaded:
    everywhere = _everywhere_cells(run)  # first, as it keeps hold of the real stderr
    with silenced():  # what modules print as they are imported, the notebook has shown already
        loaded = _load(run, everywhere)
    loaded.setup.show_notes()
    return loaded


def _load(run: Run, everywhere: "EverywhereCells | None") -> Loaded:
    spec, namespace = run.folder.spec, run.shell.user_ns
    snapshot = _install_modules(run)
    settings = transfer.JobSettings(load.read_marshalled(run.blobs, run.inputs["surroundings"]))
    settings.prepare(partial(choose_path, spec))
    setup = JobSetup(namespace)
    values, originals = _load_variables(run, setup)
    if everywhere:
        everywhere.loaded(originals.objects)
    _separate_generators(run, settings, originals, inherited=False)

    # What happens from here on counts as the job's own doing, and goes back to the notebook.
    tracker = Tracker.start(namespace, run.inputs, values, originals)
    for name in snapshot.keys() - sys.modules.keys():
        after_import(name, tracker.watch_import)
    parents, inherited = _inherit(run, values, tracker)
    if parents:
        if everywhere:
            everywhere.note_parent(parents)
        _separate_generators(run, settings, originals, inherited=True)
    if spec.sweep:
        namespace.update(fields.variables_in(run.point_in(values[SWEEP])))
    settings.enter(inherited, str(run.task) if spec.sweep else None, run.rank, parted_in(parents))
    rank_run = _rank_run(run, tracker, parents)
    return Loaded(values, originals, settings, setup, tracker, everywhere, rank_run)


def _everywhere_cells(run: Run) -> "EverywhereCells | None":
    if not run.inputs.get("everywhere"):
        return None
    from .everywhere import EverywhereCells

    return EverywhereCells(run.shell, run.inputs, run.point_in, run.rank)


def _install_modules(run: Run) -> Snapshot:
    """Have imports find the user's modules as they were at the submit, which it returns."""
    spec, digest = run.folder.spec, run.inputs["snapshot"]
    snapshot = load.read_marshalled(run.blobs, digest) if digest else {}
    finder = SnapshotFinder(snapshot, spec.source, run.folder.path)
    finder.install()
    library_patches.install(finder, spec.resources.ranks > 1)
    run.shell.extensions = list(run.inputs["extensions"])
    return snapshot


def choose_path(spec: Spec, notebook: list[str]) -> list[str]:
    """The job's sys.path. An image has its own libraries, and takes only the user's folders."""
    first = [spec.packages] if spec.packages else []
    if spec.image:  # its Python had started before --env was applied
        first += filter(None, spec.env.get("PYTHONPATH", "").split(os.pathsep))
        return first + [each for each in notebook if is_own_path(f"{each}/")] + sys.path
    by_modules = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return first + [p for p in by_modules if p and p not in notebook + first] + notebook


def _load_variables(run: Run, setup: JobSetup) -> tuple[dict[str, Any], Originals]:
    inputs, namespace, environment = run.inputs, run.shell.user_ns, dict(os.environ)
    may_map = not inputs["exact"]
    values, originals = load.load_inputs(inputs, run.blobs, namespace, may_map=may_map)
    if SETUP in values:
        values[SETUP].prepare_imports()
    load.import_all(inputs["imports"])
    namespace.update(dict.fromkeys(inputs["placeholders"]))
    for key, value in values.items():
        if is_in_module(key):
            variables.adopt(key, value)
        elif is_variable(key):
            namespace[key] = value
    namespace.update(run.folder.spec.variables)
    setup.enter(values.get(SETUP))
    os.environ.update(environment)  # a module may set a default that the notebook overrode
    return values, originals


def _separate_generators(
    run: Run, settings: transfer.JobSettings, originals: Originals, inherited: bool
) -> None:
    is_sweep = bool(run.folder.spec.sweep)
    if (run.rank or is_sweep) and settings.knows_seeds:
        from .generators import Process, separate

        task = run.task if is_sweep else None
        process = Process(run.inputs.get("origin", ""), task, run.attempt.number, run.rank)
        separate(process, originals.objects, run.shell.user_ns, inherited)


def _inherit(
    run: Run, values: dict[str, Any], tracker: Tracker
) -> tuple[Result | None, transfer.Changes | None]:
    """Apply the result of the job that this one comes --after. Returns it, and its settings."""
    named, after = run.folder.parent(), run.folder.spec.after
    if not named:
        return None, None
    from . import parents

    parent, task = parents.completed(*named)
    if PARENT not in values:
        if parent.spec.kind == "notebook" or (parent.spec.sweep and task is None):
            parents.bind_results(run, parent, task, tracker)
        return None, None
    from ...state import chaining
    from ...state.ranks.reading import read_result

    attempt = parent.task(task or 0).latest()
    result = read_result(attempt, inputs_of(parent.spec)) if attempt else None
    if attempt is None or result is None:
        raise StoreError(f"The results of job {after} are missing. Rerun it.")
    blobs = parent.blobs()
    blobs.written_after = attempt.end_path()
    return result, chaining.inherit(values[PARENT], result, blobs, run.shell.user_ns, tracker)


def _rank_run(run: Run, tracker: Tracker, parents: Result | None) -> "RankRun | None":
    if not run.folder.spec.distributed:
        return None
    from .rank_run import RankRun

    return RankRun(run.folder.spec, run.attempt, run.rank, tracker, parents)
