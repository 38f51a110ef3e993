"""Gathers what a job's folder and its scheduler say, and saves a verdict that the folder lacks."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from ..config import GpuLab
from ..debug import note_swallowed, suppress
from ..errors import GpulabError, StoreError
from ..resources import format_duration
from ..schedulers.base import Report
from ..schedulers.choice import scheduler_for
from ..store import nfs, packing, quota
from ..store.files import Unreadable, make_folder, read_cache, read_tail, touch, write_record
from ..store.folder import JobFolder
from ..store.records import State
from .verdict import Facts, Status, decide, overall

_LOG_TAIL = 16384
_NOT_STARTED = Status(State.UNKNOWN)


@dataclass(frozen=True)
class _Evidence:
    """What the folder holds on one task."""

    facts: Facts
    timing: Status = _NOT_STARTED
    log_offset: int = 0  # where the latest attempt begins in the scheduler's log
    saved: Status | None = None  # an earlier verdict, if the job has written nothing since


def statuses(folder: JobFolder, tasks: Sequence[int], settings: GpuLab) -> dict[int, Status]:
    """Asks the scheduler only about tasks that the folder cannot answer for."""
    try:
        if folder.spec.ssh:
            return _as_its_host_says(folder, tasks)
        return _statuses(folder, tasks, settings)
    except Unreadable as error:
        note_swallowed(error)
        return dict.fromkeys(tasks, Status(State.UNKNOWN, str(error)))
    except (KeyError, TypeError, ValueError) as error:  # valid JSON can be damaged too
        raise StoreError(
            f"The records of job {folder.id} are damaged ({error!r}). Delete it."
        ) from error


def overall_status(folder: JobFolder, task: int | None, settings: GpuLab) -> Status:
    """Of one task, or of the whole job."""
    tasks = folder.spec.tasks if task is None else [task]
    return overall(list(statuses(folder, tasks, settings).values()), folder.may_lose_tasks)


def _as_its_host_says(folder: JobFolder, tasks: Sequence[int]) -> dict[int, Status]:
    """A job's host runs this same code, with its own clock and the whole folder."""
    from ..schedulers.ssh.scheduler import Ssh

    found = Ssh(str(folder.spec.ssh), folder.home).statuses(folder, tasks)
    return {task: Status(**fields) for task, fields in found.items()}


def status_in_folder(folder: JobFolder, tasks: Sequence[int]) -> Status | None:
    """What can be said without the scheduler. None if the job seems to have ended."""
    if folder.spec.ssh:  # whose folder stays as it is unless its status is asked for
        return None
    each = [
        _explained(folder, decide(seen.facts, Report(State.PENDING)), seen.timing)
        for seen in _gather(folder, tasks).values()
        if not (seen.saved or _is_ending(seen.facts))
    ]
    if not each:
        return None
    status = overall(each)
    return None if status.state.is_final else status


def _is_ending(facts: Facts) -> bool:
    return facts.cancelled or (facts.end is not None and facts.end.outcome == "killed")


def _statuses(folder: JobFolder, tasks: Sequence[int], settings: GpuLab) -> dict[int, Status]:
    found: dict[int, Status] = {}
    unsettled: dict[int, _Evidence] = {}
    for task, seen in _gather(folder, tasks).items():
        own = decide(seen.facts, Report(State.UNKNOWN))
        if own.state.is_final and not (seen.saved and own.state is State.CANCELLED):
            found[task] = _explained(folder, own, seen.timing)
        elif seen.saved:
            found[task] = seen.saved
        else:
            unsettled[task] = seen
    if unsettled:
        found |= _with_scheduler(folder, unsettled, settings)
        is_whole = len(tasks) == len(folder.spec.tasks) >= packing.FEWEST_TASKS
        if is_whole and all(status.state.is_final for status in found.values()):
            packing.pack(folder)  # as its last task would have, had that lived to
    return {task: found[task] for task in tasks}


def _with_scheduler(
    folder: JobFolder, unsettled: dict[int, _Evidence], settings: GpuLab
) -> dict[int, Status]:
    urgent = any(_is_ending(seen.facts) for seen in unsettled.values())
    scheduler = scheduler_for(folder.spec, settings)
    reports = scheduler.reports(folder, list(unsettled), urgent)
    dead = {task for task in unsettled if task not in reports or reports[task].state.is_final}
    unsettled = unsettled | _gather(folder, sorted(dead))  # they may have only just ended
    found = {}
    for task, seen in unsettled.items():
        report, facts = reports.get(task), seen.facts
        if task in dead:
            facts = _with_last_traces(folder, task, seen, report)
            facts = replace(facts, logged=scheduler.state_in_log(facts.log))
        found[task] = status = _explained(folder, decide(facts, report), seen.timing, settings)
        if status.state.is_final and not seen.saved:
            _save(folder, task, status)
    return found


def _save(folder: JobFolder, index: int, status: Status) -> None:
    """The scheduler will forget the task, and its folder cannot say this by itself."""
    with suppress(OSError):
        if folder.refs.exists():  # not deleted meanwhile
            make_folder(folder.task(index).path)
            write_record(folder.task(index).final, asdict(status))


def _gather(folder: JobFolder, tasks: Sequence[int]) -> dict[int, _Evidence]:
    cancelled = folder.cancelled_among(tasks) if tasks else set()
    begun = folder.begun_tasks() if len(tasks) > 1 else tasks
    return {
        task: _read(folder, task, task in cancelled)
        if task in begun
        else _Evidence(Facts(cancelled=task in cancelled))
        for task in tasks
    }


def _read(folder: JobFolder, index: int, cancelled: bool) -> _Evidence:
    task = folder.task(index)
    names = task.names()
    attempt = task.latest_among(names)
    written = attempt.names() if attempt else set()
    start = attempt.start() if attempt and "start.json" in written else None
    end = attempt.end() if attempt and "end.json" in written else None
    timing = Status(State.UNKNOWN, ended=end.time if end else None)
    if attempt and start:
        timing = replace(
            timing, started=float(start["time"]), nodes=start["nodes"], attempt=attempt.number
        )
    if end and folder.spec.resources.ranks > 1 and end.outcome in ("failed", "out_of_memory"):
        end = replace(end, message=f"Rank {end.rank}: {end.message}")
    saved = _saved_verdict(folder, index, timing) if task.final.name in names else None
    facts = Facts(attempt is not None, end, cancelled)
    return _Evidence(facts, timing, start.get("log_offset", 0) if start else 0, saved)


def _saved_verdict(folder: JobFolder, index: int, timing: Status) -> Status | None:
    """None if the job has written anything since: what it wrote beats what we guessed."""
    fields = read_cache(folder.task(index).final, folder.pack.read_bytes)
    if not fields:
        return None
    saved = Status(**fields | {"state": State(fields["state"])})
    return saved if (saved.started, saved.ended) == (timing.started, timing.ended) else None


def _with_last_traces(
    folder: JobFolder, index: int, seen: _Evidence, report: Report | None
) -> Facts:
    """For a task that the scheduler holds for dead: its log, and how long its end has been due.

    A node's file can take a while to show here. The first reader that misses the end record leaves
    a mark, whose age then tells every reader, on any host, how long it has been missed.
    """
    log = read_tail(folder.scheduler_log(index), _LOG_TAIL, seen.log_offset)
    task, age = folder.task(index), math.inf
    if seen.facts.end:
        age = nfs.age_of(task.attempt(seen.timing.attempt).end_path())
    elif report and report.state in (State.COMPLETED, State.FAILED) and folder.refs.exists():
        try:
            make_folder(task.path)
            missed = task.path / "missed"
            if nfs.exists(missed):
                age = nfs.age_of(missed)
            elif not quota.why_full(folder.home):  # else it could write nothing to wait for
                touch(missed)
                age = 0
        except OSError as error:
            log += f"\n{folder.home} cannot be written: {error.strerror}."
    return replace(seen.facts, log=log, end_age=age)


def _remedy(folder: JobFolder, state: State) -> str:
    spec = folder.spec
    limit = f" of {format_duration(spec.resources.seconds)}" if spec.resources.seconds else ""
    is_shared = spec.allocation and not spec.resources.memory_mb
    remedies = {
        State.TIMEOUT: f"It reached its time limit{limit}. "
        "Raise --time, or use --requeue to go on from a checkpoint.",
        State.OUT_OF_MEMORY: "It ran out of memory. "
        + ("Raise the allocation's --mem." if is_shared else "Raise --mem."),
        State.NODE_FAILURE: "Its node failed. Rerun it.",
        State.PREEMPTED: "It was preempted. Rerun it, or use --requeue to go on by itself.",
    }
    return remedies.get(state, "")


def _explained(
    folder: JobFolder, status: Status, timing: Status, settings: GpuLab | None = None
) -> Status:
    """The verdict with its times and its remedy. With `settings`, a parent's end is named."""
    state, message = status.state, status.message
    if state is State.OUT_OF_MEMORY or not message:
        message = f"{message} {_remedy(folder, state)}"
    if state is State.FAILED and not timing.ended and (why := quota.why_full(folder.home)):
        message += f" {quota.full_disk_remark(folder.home, why)}"
    never_ran = timing.started is None and state in (State.CANCELLED, State.FAILED)
    if never_ran and settings and (parent := _parents_end(folder, settings)):
        after = f"It comes after job {folder.spec.after}"
        if parent.state is not State.COMPLETED:
            state = State.CANCELLED
            message = f"{after}, which ended as {parent.state}. {parent.message}"
        elif state is State.CANCELLED and not message.strip():
            # A parent that is killed just after its end record has failed, for the scheduler.
            message = (
                f"{after}, which completed, but the scheduler cancelled this one before it "
                "started. Rerun it."
            )
    return replace(
        timing,
        state=state,
        message=message.strip(),
        never=status.never,
        estimate=status.estimate,
        ended=timing.ended if state.is_final else None,
    )


def _parents_end(folder: JobFolder, settings: GpuLab) -> Status | None:
    """Of the job that this one comes after, unless the user has cancelled this one."""
    if (named := folder.parent()) and not folder.cancel_requested(0):
        with suppress(GpulabError):
            cause = overall_status(*named, settings)
            if cause.state.is_final:
                return cause
    return None
