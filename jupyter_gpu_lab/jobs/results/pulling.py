"""Decides how a result is pulled into this kernel, and keeps track of what that leaves."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...debug import suppress
from ...errors import GpulabError, OptionError, suggest
from ...state import pull
from ...state.analysis import statements
from ...state.analysis.variables import display_name, lookup
from ...state.conflicts import Leeway
from ...state.context import MISSING
from ...state.pull import Piecemeal, Pulled, Scope
from ...state.records import SETUP, Result, inputs_of, is_in_module
from ...state.rewinding import Rewind
from ...state.selection import Progress
from ...state.submitted import keys_changed_by
from ...store.blobs import Blobs
from .. import everywhere, hardware, notebook, pulled, submitted, unpulled
from ..pulled import Record
from ..stored import StoredJob
from ..submitted import Kept

# Up to this size a pull notes its values' digests, by which a second pull can name what was edited.
_CHEAP_TO_DIGEST = 2**20
_MOST_LISTED = 20


@dataclass(frozen=True)
class Wanted:
    """What a pull has to do."""

    keys: set[str] | None = None  # None is all that is left
    with_sharers: bool = False


@dataclass(frozen=True)
class PulledAlready:
    edited: set[str]  # changed in place since, as far as is known


def record_of(job: StoredJob) -> Record:
    return pulled.record_of((job.folder.id, job.task or 0), submitted.origin_of(job.folder))


def keys_named(names: Sequence[str], job: StoredJob, result: Result) -> set[str]:
    """Refuses a name that the result does not have."""
    keys = {display_name(key): key for key in keys_changed_by(result)}
    for name in names:
        if name not in keys:
            own = sorted(each for each, key in keys.items() if not is_in_module(key))
            listed = ", ".join(own[:_MOST_LISTED]) + (", ..." if len(own) > _MOST_LISTED else "")
            hint = suggest(name, keys) or f" It has {listed or 'no results'}."
            raise OptionError(
                f"Nothing was pulled: job {job.id} did not assign or change {name!r}.{hint}"
            )
    return {keys[name] for name in names}


def still_wanted(job: StoredJob, keys: set[str] | None) -> Wanted | PulledAlready:
    """For a pull without force, which leaves alone what the notebook holds of the result."""
    record = record_of(job)
    if keys is not None:
        standing = pulled.standing_of(record, keys)
        keys = (keys - record.marks.keys()) | standing.gone
        return Wanted(keys) if keys else PulledAlready(standing.edited)
    if not record.is_whole:
        return Wanted()
    standing = pulled.standing_of(record, set(record.marks))
    # A module's variable is not checked for conflicts, so the user's new value must stay.
    gone = {key for key in standing.gone if not is_in_module(key)}
    if gone and not (gone & record.displaced() and job.spec.sweep):
        gone = gone - _loop_variables(job)
    if not gone:
        return PulledAlready(standing.edited)
    return Wanted() if gone & record.displaced() else Wanted(gone, with_sharers=True)


def pull_result(
    job: StoredJob, result: Result, blobs: Blobs, wanted: Wanted, force: bool
) -> Pulled:
    """Update the objects that were submitted if this kernel has them, and else load new ones.

    A job that comes after this one starts from these same changes, so they must not count as a
    conflict when it is pulled in turn. Nor must they for the rest of this result, or for another
    task of the sweep. What the user changed meanwhile still must. So we ask which names are
    untouched before the pull, and afterwards accept the new values of only those.
    """
    folder, record = job.folder, record_of(job)
    submitted.release_spare()
    kept = submitted.kept_for(folder)
    is_final = wanted.keys is None and not job.spec.sweep
    others = submitted.sent_after(folder) + ([kept.objects] if kept and not is_final else [])
    untouched = [objects.untouched(keys_changed_by(result)) for objects in others]
    at_submit = dict(kept.objects.digests or {}) if kept else {}

    scope, is_in_place = _scope_for(job, record, kept, wanted, force)
    if kept and is_in_place:
        done = pull.pull_in_place(kept.objects, result, blobs, force, scope)
    else:
        inputs = inputs_of(job.spec)
        done = pull.pull_as_new(inputs, result, blobs, notebook.namespace(), force, scope)

    everywhere.note_pull(result, done)
    hardware.note_pull(folder, done.bound, is_in_place)
    for objects, keys in zip(others, untouched, strict=True):
        is_own = kept is not None and objects is kept.objects
        objects.accept(keys.union(done.keys, done.bound) if is_own else keys)
    is_cheap = bool(at_submit) and result["size"] + inputs_of(job.spec)["size"] <= _CHEAP_TO_DIGEST
    ancestors = _ancestors(job)
    pulled.note(record, done.keys, is_cheap or bool(job.spec.sweep), ancestors)
    pulled.note_inputs(record, {key: at_submit[key] for key in at_submit.keys() & done.keys})
    record.is_whole |= wanted.keys is None
    is_by_choice = kept is None or kept.objects.is_detached
    unpulled.note_pull(job, done.keys | done.kept, wanted.keys is None, ancestors, is_by_choice)
    _keep_piecemeal(job, record, result, scope)
    if kept:
        _keep_objects(job, record, kept, scope, done, is_in_place)
    done.rewind = Rewind()  # which would count as a holder of the replaced objects
    return done


def _scope_for(
    job: StoredJob, record: Record, kept: Kept | None, wanted: Wanted, force: bool
) -> tuple[Scope, bool]:
    """And whether the submitted objects can take it."""
    is_rest = wanted.keys is None
    rewind = kept.rewind if kept and kept.changed_by != record.task else None
    holds_another = rewind is not None and rewind.is_in_place
    earlier = rewind if rewind and is_rest and rewind.is_possible else None
    has_objects = bool(kept) and not holds_another
    starts_over = is_rest and (force or earlier is not None or record.is_whole)
    piecemeal = None if starts_over else _piecemeal_for(record, wanted, has_objects)
    is_in_place = bool(kept) and not (piecemeal and piecemeal.reloaded)
    is_in_place = is_in_place and (not holds_another or earlier is not None)
    named = set() if wanted.with_sharers else wanted.keys or set()
    leeway = Leeway(
        of_job=lambda: _loop_variables(job) - named,
        of_notebook=lambda names: _left_by_loops(names, kept),
        digests=pulled.replaceable(record, is_sweep=bool(job.spec.sweep)),
    )
    return Scope(wanted.keys, wanted.with_sharers, piecemeal, leeway, earlier), is_in_place


def _piecemeal_for(record: Record, wanted: Wanted, has_objects: bool) -> Piecemeal | None:
    """What earlier pulls of some names have left, if this one can go on from there."""
    anew = None if wanted.keys is None else Piecemeal()
    piecemeal = submitted.piecemeal.get(record.task)
    if piecemeal is None:
        return anew
    progress = piecemeal.progress
    if piecemeal.reloaded and not progress.keys.isdisjoint(wanted.keys or ()):
        return anew  # the user may have edited those objects since
    if not piecemeal.reloaded and progress.is_tied and not has_objects:
        if not piecemeal.is_nearly_done:
            return anew
        piecemeal = Piecemeal(progress := Progress(progress.keys))
    if wanted.keys is None:  # what has been deleted or overwritten since comes again
        namespace = notebook.namespace()
        progress.keys -= {key for key in record.marks if lookup(namespace, key) is MISSING}
        progress.keys -= record.displaced()
    return piecemeal


def _keep_piecemeal(job: StoredJob, record: Record, result: Result, scope: Scope) -> None:
    """For as long as a later pull may have to fit what this one has brought."""
    submitted.piecemeal.pop(record.task, None)
    for task in list(submitted.piecemeal):
        if pulled.is_all_displaced(task):
            del submitted.piecemeal[task]
    piecemeal = scope.piecemeal
    if piecemeal is None or scope.keys is None or scope.with_sharers:
        return
    keys, namespace = piecemeal.progress.keys, notebook.namespace()
    rest = keys_changed_by(result) - keys - result["scalars"].keys() - set(result["deleted"])
    piecemeal.is_nearly_done = rest <= _loop_variables(job) and SETUP not in result["graph"]["keys"]
    if piecemeal.is_nearly_done or all(pulled.is_atom(lookup(namespace, key)) for key in keys):
        piecemeal.progress.loaded = None
        if piecemeal.reloaded:
            piecemeal = Piecemeal(Progress(keys))
    submitted.piecemeal[record.task] = piecemeal


def _keep_objects(
    job: StoredJob, record: Record, kept: Kept, scope: Scope, done: Pulled, is_in_place: bool
) -> None:
    """They stay for the rest of the result, or for the sweep's other tasks."""
    if scope.keys is None and (not job.spec.sweep or done.replaced or not is_in_place):
        submitted.forget(job.folder)
        return
    if scope.earlier:
        kept.changed_by = kept.rewind = None
    if kept.rewind is None:
        kept.changed_by, kept.rewind = record.task, done.rewind
    else:
        kept.changed_by = record.task if done.rewind.is_in_place else kept.changed_by
        kept.rewind.add(done.rewind)
    if scope.keys is None or (scope.piecemeal and scope.piecemeal.is_nearly_done):
        submitted.make_spare(kept)


def _loop_variables(job: StoredJob) -> set[str]:
    with suppress(SyntaxError):  # a magic that this kernel reads in another way
        return statements.loop_variables(statements.parse_cell(job.spec.source, notebook.as_python))
    return set()


def _left_by_loops(names: set[str], kept: Kept | None) -> set[str]:
    if not notebook.shell():  # a program's text does not say how far it has run
        return set()
    cells = notebook.python_cells()[kept.cells_before if kept else 0 :]
    names = names - pulled.written_by_pulls(names)
    return statements.left_by_loops(names, cells, notebook.as_python)


def _ancestors(job: StoredJob) -> set[str]:
    """The ids of the jobs that it comes --after, as far as they still exist."""
    ids, folder = set(), job.folder
    with suppress(GpulabError):
        while named := folder.parent():
            folder = named[0]
            ids.add(folder.id)
    return ids
