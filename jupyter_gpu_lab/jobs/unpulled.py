"""Tells a cell that it reads what one of this notebook's jobs is changing, and has not given back.

Until a job ends, what it changes is foreseen from its code. Afterwards its result says. Nothing is
worked out at the submit, and a cell that reads none of a job's names opens no file.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..debug import suppress
from ..state.analysis import statements
from ..state.analysis.needs import analyse
from ..state.analysis.reads import ATOMS, held_by, names_read, read_first
from ..state.capture import Capture
from ..state.fields import parse
from ..state.records import is_in_module
from ..state.submitted import Submitted, keys_changed_by
from ..store import nfs
from ..store.files import read_cache
from . import notebook, submitted
from .hints import call_on, handle_of
from .stored import StoredJob

_MAY_PULL = re.compile(r"\.pull\b|%jobs\s+(pull|wait)\b")
_IS_SUBMITTED = re.compile(r"^\s*%%submit\b", re.M)
_LONGEST_CELL = 100_000  # characters: a longer one is data
_MOST_WALKED = 20_000  # objects in one of the job's inputs
_MOST_WALKED_ELSEWHERE = 200  # and in another of the notebook's variables
_MOST_NAMED = 4


@dataclass
class _Changes:
    names: set[str]
    objects: set[int]  # the ids of the inputs that hold a change, or are one
    is_certain: bool  # by the result


@dataclass
class _Watched:
    job: StoredJob
    changes: _Changes | None = None  # once a cell has asked
    settled: set[str] = field(default_factory=set)  # names that need no more telling

    @property
    def is_certain(self) -> bool:
        return self.changes is not None and self.changes.is_certain


_watched: dict[str, _Watched] = {}  # by the id of the job that first sent the inputs
_cell_has_been_told = False
_cell_to_check: str | None = None  # once it has run


def watch(job: StoredJob) -> None:
    """For a job that has just been queued. A rerun takes its original's place."""
    if job.spec.kind != "cell" or not submitted.kept_for(job.folder):
        return
    _watched[submitted.origin_of(job.folder)] = _Watched(job)
    shell = notebook.shell()
    if shell and _before_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _before_cell)
        shell.events.register("post_run_cell", _after_cell)


def note_pull(
    job: StoredJob, keys: set[str], is_whole: bool, ancestors: set[str], is_by_choice: bool
) -> None:
    """Another job's values for these names are no longer news, unless it builds on this one.

    A pull that came with `--wait` is no choice between jobs, except over a run of the same cell.
    """
    for origin, watched in list(_watched.items()):
        other = watched.job
        kept = submitted.kept_for(other.folder)
        is_covered = origin == submitted.origin_of(job.folder) or other.folder.id in ancestors
        is_same_cell = _is_same_cell(other, job)
        if kept is None or (is_whole and is_covered):
            del _watched[origin]
        elif job.folder.id not in kept.objects.ancestors and (is_by_choice or is_same_cell):
            watched.settled |= keys


def _is_same_cell(one: StoredJob, other: StoredJob) -> bool:
    """An edited cell is known by its id, and where the front end gives none, by its jobs' name."""
    if one.spec.source == other.spec.source:
        return True
    first, second = (read_cache(job.folder.path / "origin.json") for job in (one, other))
    if first and second:
        return first.get("cell") == second.get("cell")
    return one.spec.name == other.spec.name


def remarks_on(captured: Capture, ancestors: frozenset[str]) -> list[str]:
    """For code that is being submitted. It gets the results of its `ancestors`."""
    if not _watched or _cell_has_been_told:
        return []
    reads = read_first(captured.needs) - captured.request.provided
    with suppress(Exception):  # it looks into objects of any class, for a mere warning
        return _lines_for(reads, ancestors, is_submit=True)
    return []


def _before_cell(info: Any) -> None:
    """A cell that may itself pull is judged after it has run."""
    global _cell_has_been_told, _cell_to_check
    _cell_has_been_told, _cell_to_check = False, None
    cell = info.raw_cell or ""
    if not _watched or len(cell) > _LONGEST_CELL or _IS_SUBMITTED.search(cell):
        return
    if _MAY_PULL.search(cell):
        _cell_to_check = cell
    else:
        _check(cell)


def _after_cell(result: Any) -> None:
    global _cell_has_been_told, _cell_to_check
    cell, _cell_to_check = _cell_to_check, None
    if cell and result and result.success and _watched and not _cell_has_been_told:
        _check(cell)
    _cell_has_been_told = False


def _check(cell: str) -> None:
    global _cell_has_been_told
    with suppress(Exception), _compiling_quietly():  # such as the cell's own SyntaxError
        if any(map(_objects_of, list(_watched))):
            reads = names_read(cell, notebook.as_python, notebook.namespace())
            for line in _lines_for(reads, frozenset(), is_submit=False):
                notebook.warn(line)
                _cell_has_been_told = True


@contextmanager
def _compiling_quietly() -> Iterator[None]:
    """The cell gives its own SyntaxWarnings. Changing the filters would make others show again."""
    show = warnings.showwarning
    warnings.showwarning = lambda *_, **__: None
    try:
        yield
    finally:
        warnings.showwarning = show


def _objects_of(origin: str) -> Submitted | None:
    """None while the notebook waits for the job, and once it has been deleted or forgotten."""
    kept = submitted.kept_for(_watched[origin].job.folder)
    if kept is None:
        del _watched[origin]
    return kept.objects if kept and kept.objects.is_detached else None


def _lines_for(reads: set[str], ancestors: frozenset[str], is_submit: bool) -> list[str]:
    """At most one, on the newest job that it applies to."""
    for origin, watched in reversed(list(_watched.items())):
        objects = _objects_of(origin)
        if objects is None or watched.job.folder.id in ancestors:
            continue
        if watched.job.folder.id in submitted.seen_to_end and not watched.is_certain:
            _learn_outcome(watched, objects)
        changes = watched.changes
        if changes and changes.is_certain and changes.names <= watched.settled:
            del _watched[origin]
        elif _stale(reads, watched, objects):
            _learn_outcome(watched, objects)
            if names := _stale(reads, watched, objects):
                if watched.job.spec.sweep:  # whose table may be all that is wanted of it
                    watched.settled |= names
                return [_line(sorted(names), watched, is_submit)]
    return []


def _stale(reads: set[str], watched: _Watched, objects: Submitted) -> set[str]:
    """A name that has been rebound since the submit is the user's own again."""
    namespace = objects.namespace
    reads = reads - watched.settled
    changes = watched.changes = watched.changes or _foreseen(watched.job, objects)
    stale = {name for name in reads & changes.names if objects.is_same_object(name)}
    # Another name for what is changing, or something that holds it.
    changing = changes.objects - {id(objects.values.get(name)) for name in watched.settled}
    if changing and not changes.names <= watched.settled:
        for name in reads & namespace.keys() - objects.values.keys():
            held = held_by(namespace[name], _MOST_WALKED_ELSEWHERE)
            if not changing.isdisjoint(map(id, held)):
                stale.add(name)
    return stale


def _foreseen(job: StoredJob, objects: Submitted) -> _Changes:
    from ..state.analysis.changes import foresee  # which a notebook that always waits never needs

    spec = job.spec
    cell = statements.parse_cell(spec.source, notebook.as_python)
    found = foresee(cell, objects.namespace, objects.values)
    touched = {
        name
        for name, value in objects.values.items()
        if found.objects
        and not is_in_module(name)
        and not found.objects.keys().isdisjoint(map(id, held_by(value, _MOST_WALKED)))
    }
    assigned = analyse(spec.source, notebook.as_python).assigned | found.names
    return _changes_of(job, objects, assigned, touched, is_certain=False)


def _changes_of(
    job: StoredJob, objects: Submitted, assigned: set[str], touched: set[str], is_certain: bool
) -> _Changes:
    spec, namespace = job.spec, objects.namespace
    cell = statements.parse_cell(spec.source, notebook.as_python)
    swept = {field.root for name in (spec.sweep or [{}])[0] if (field := parse(name))}
    repeated = statements.defined_in(cell) & namespace.keys()  # such as its imports
    names = (assigned - repeated | touched) - statements.loop_variables(cell) - swept
    if spec.outputs is not None and not is_certain:
        names.intersection_update(spec.outputs)
    values = [objects.values[name] for name in names & touched & objects.values.keys()]
    return _Changes(names, {id(each) for each in values if not isinstance(each, ATOMS)}, is_certain)


def _learn_outcome(watched: _Watched, objects: Submitted) -> None:
    """Reads the job's folder, and never asks the scheduler."""
    job = watched.job
    if not job.exists() or nfs.exists(job.folder.dropped):  # deleted from elsewhere
        task = None
    elif job.folder.id in submitted.seen_to_end:
        task = submitted.seen_to_end[job.folder.id]
    elif job.spec.sweep or not job.folder.task(0).has_ended():
        return
    else:
        task = 0 if job.folder.task(0).is_completed() else None
    attempt = None if task is None else job.folder.task(task).latest()
    if attempt is None:
        watched.changes = _Changes(set(), set(), is_certain=True)
    elif not watched.is_certain and (result := attempt.read("result")):
        touched = set(result["touched"])
        assigned = keys_changed_by(result) - touched - {*result["deleted"], *result["lost"]}
        for name, value in result["scalars"].items():
            here = objects.namespace.get(name)
            if type(here) is type(value) and here == value and not job.spec.sweep:
                assigned.discard(name)
        watched.changes = _changes_of(job, objects, assigned, touched, is_certain=True)


def _line(names: list[str], watched: _Watched, is_submit: bool) -> str:
    job = watched.job
    handle = handle_of(job.id)
    has_ended = watched.is_certain
    listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
    is_many = job.is_whole_sweep and not job.spec.search  # a search stands for its best trial
    if is_many:
        remedy = f"a pull of one task, {job.id}_N, such as {call_on(job.id, 'pull()', task=0)}"
    elif has_ended:
        remedy = call_on(job.id, "pull()")
    else:
        remedy = f"{handle}.wait(); {handle}.pull()" if handle else f"%jobs wait {job.id}"
    if is_submit and not is_many:
        remedy = f"Add --after {handle or job.id}, or first run {remedy}"
    elif has_ended or is_many:
        remedy = f"First run {remedy}"
    else:
        remedy = f"Submit it with --wait, or first run {remedy}"
    verb = "has changed" if has_ended else "is changing"
    return (
        f"This cell reads {listed}, which job {job.id} {verb}, and it is not pulled yet. {remedy}"
    )
