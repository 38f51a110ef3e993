"""A job's state: the scheduler knows whether it lives, and its folder knows what it did."""

import shutil
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from ..config import GpuLab
from ..errors import GpulabError, StoreError
from ..resources import format_duration
from ..schedulers.base import Report
from ..schedulers.choice import scheduler_for
from ..schedulers.slurm.reasons import state_in_log
from ..store.files import FILE_DELAY, make_folder, read_cache, read_tail, write_record
from ..store.folder import JobFolder
from ..store.records import End, State

_LOG_TAIL = 16384


@dataclass(frozen=True)
class Status:
    state: State
    message: str = ""
    never: bool = False  # pending, and waiting will not help
    estimate: float | None = None
    started: float | None = None
    ended: float | None = None
    nodes: str = ""
    attempt: int = 0


@dataclass(frozen=True)
class Facts:
    """What the folder says of a task's latest attempt."""

    started: bool = False
    end: End | None = None
    cancelled: bool = False
    log: str = ""
    end_age: float = 0  # seconds since the end was recorded, or since it was first missed


def decide(facts: Facts, report: Report | None) -> Status:
    """`report` is None if the scheduler has forgotten the job. A failed query is never final."""
    end = facts.end
    if end and end.outcome == "completed":
        return Status(State.COMPLETED, end.message)
    if end and facts.cancelled and end.outcome in ("killed", "requeue"):
        return Status(State.CANCELLED)
    if end and end.outcome in ("failed", "timeout"):
        return Status(State(end.outcome), end.message)
    between_attempts = end is not None and end.outcome == "requeue"
    if report and report.state is State.UNKNOWN:
        return Status(State.UNKNOWN, report.reason)
    if report and not report.state.is_final:
        if facts.started and not between_attempts and not (end and report.state is State.PENDING):
            return Status(State.RUNNING, report.reason if report.state is State.RUNNING else "")
        if report.state is State.RUNNING:
            return Status(State.PENDING if between_attempts else State.RUNNING, report.reason)
        return Status(State.PENDING, report.reason, report.never, report.estimate)
    cancelled = report and report.state is State.CANCELLED
    if between_attempts and facts.end_age < FILE_DELAY and not cancelled:
        return Status(State.PENDING, "Going back into the queue.")
    return _after_death(facts, report)


def _after_death(facts: Facts, report: Report | None) -> Status:
    told, logged = report.state if report else None, state_in_log(facts.log)
    reason = report.reason if report else ""
    if logged is State.OUT_OF_MEMORY:  # without cgroups Slurm calls this FAILED or CANCELLED
        return Status(logged)
    if told and told not in (State.COMPLETED, State.FAILED):
        return Status(told, reason)
    if logged and logged.is_final:
        return Status(logged)
    if facts.cancelled:
        return Status(State.CANCELLED)
    if told is State.COMPLETED and facts.end is None and facts.end_age < FILE_DELAY:
        return Status(State.RUNNING, "Waiting for its results to reach this machine.")
    said = " ".join(facts.log.strip().splitlines()[-3:])[-600:]
    if facts.end:
        words = facts.end.message
    elif facts.started:
        words = f"It ended without leaving a result. {reason}"
    elif told is None and not said:
        words = "It never started: its submit was cut short, or it was taken out of the queue."
    else:
        words = "It ended before the code could start. `gpulab doctor` checks the nodes."
    return Status(
        State.FAILED, " ".join(filter(None, [words.strip(), said and f"Its log ends: {said}"]))
    )


def statuses(folder: JobFolder, tasks: Sequence[int], settings: GpuLab) -> dict[int, Status]:
    """Asks the scheduler only about tasks that the folder cannot answer for. Saves final states."""
    try:
        return _statuses(folder, tasks, settings)
    except (KeyError, TypeError, ValueError) as error:  # valid JSON can be damaged too
        raise StoreError(
            f"The records of job {folder.id} are damaged ({error!r}). Delete it."
        ) from error


def status_in_folder(folder: JobFolder, tasks: Sequence[int]) -> Status | None:
    """What can be said without the scheduler. None if the job seems to have ended."""
    each = []
    for task in tasks:
        facts, timing = _read_facts(folder, task)
        killed = facts.cancelled or (facts.end and facts.end.outcome == "killed")
        if not (killed or folder.task(task).final.exists()):
            each.append(_explained(folder, decide(facts, Report(State.PENDING)), timing))
    return status if each and not (status := overall(each)).state.is_final else None


def _statuses(folder: JobFolder, tasks: Sequence[int], settings: GpuLab) -> dict[int, Status]:
    found: dict[int, Status] = {}
    open_facts: dict[int, tuple[Facts, Status]] = {}
    for task in tasks:
        facts, timing = _read_facts(folder, task)
        saved = read_cache(folder.task(task).final)
        status = decide(facts, Report(State.UNKNOWN))
        if status.state is State.COMPLETED or (status.state.is_final and not saved):
            found[task] = _explained(folder, status, timing)
        elif saved:
            found[task] = Status(**saved | {"state": State(saved["state"])})
        else:
            open_facts[task] = facts, timing
    if open_facts:
        urgent = any(
            f.cancelled or (f.end and f.end.outcome == "killed") for f, _ in open_facts.values()
        )
        reports = scheduler_for(folder.spec, settings).reports(folder, list(open_facts), urgent)
        for task, (facts, timing) in open_facts.items():
            report = reports.get(task)
            if report is None or report.state.is_final:
                facts, timing = _read_facts(folder, task, dead=True)  # it may have just ended
            found[task] = status = _explained(folder, decide(facts, report), timing, settings)
            if status.state.is_final:
                with suppress(OSError):
                    if folder.refs.exists():  # not deleted meanwhile
                        make_folder(folder.task(task).path)
                        write_record(folder.task(task).final, asdict(status))
    return {task: found[task] for task in tasks}


def _read_facts(folder: JobFolder, index: int, dead: bool = False) -> tuple[Facts, Status]:
    attempt = folder.task(index).latest()
    start, end = (attempt.read("start"), attempt.end()) if attempt else (None, None)
    timing = Status(State.UNKNOWN, ended=end.time if end else None)
    if attempt and start:
        timing = replace(
            timing, started=float(start["time"]), nodes=start["nodes"], attempt=attempt.number
        )
    if end and folder.spec.resources.ranks > 1 and end.outcome == "failed":
        end = replace(end, message=f"Rank {end.rank}: {end.message}")
    facts = Facts(attempt is not None, end, folder.cancel_requested(index))
    if dead:
        log = read_tail(folder.scheduler_log(index), _LOG_TAIL, (start or {}).get("log_offset", 0))
        changed = folder.spec.created
        if end is None and folder.refs.exists():
            try:
                make_folder(folder.task(index).path)
                if not (missed := folder.task(index).path / "missed").exists():
                    missed.touch(0o600)
                changed = missed.stat().st_mtime
            except OSError as error:
                log += f"\n{folder.home} cannot be written: {error.strerror}."
        facts = replace(facts, log=log, end_age=time.time() - (end.time if end else changed))
    return facts, timing


def _is_full(folder: JobFolder) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder.home).free < 2**20
    return False


def _explained(
    folder: JobFolder, status: Status, timing: Status, settings: GpuLab | None = None
) -> Status:
    spec, message = folder.spec, status.message
    limit = f" of {format_duration(spec.resources.seconds)}" if spec.resources.seconds else ""
    remedies = {
        State.TIMEOUT: f"It reached its time limit{limit}. "
        "Raise --time, or use --requeue to go on from a checkpoint.",
        State.OUT_OF_MEMORY: "It ran out of memory. Raise --mem.",
        State.NODE_FAILURE: "Its node failed. Rerun it.",
        State.PREEMPTED: "It was preempted. Rerun it, or use --requeue to go on by itself.",
    }
    if status.state is State.OUT_OF_MEMORY or not message:
        message = f"{message} {remedies.get(status.state, '')}".strip()
    if status.state is State.FAILED and not timing.ended and _is_full(folder):
        message += f" The disk under {folder.home} is full: make room with `gpulab rm`."
    never_ran = timing.started is None and status.state in (State.CANCELLED, State.FAILED)
    if never_ran and settings and (named := folder.parent()) and not folder.cancel_requested(0):
        with suppress(GpulabError):
            parent, task = named
            tasks = parent.spec.tasks if task is None else [task]
            cause = overall(list(statuses(parent, tasks, settings).values()))
            if cause.state.is_final and cause.state is not State.COMPLETED:
                status = replace(status, state=State.CANCELLED)
                message = f"It comes after job {spec.after}, which ended as {cause.state}. "
                message += cause.message
    ended = timing.ended if status.state.is_final else None
    return replace(
        timing,
        state=status.state,
        message=message.strip(),
        never=status.never,
        estimate=status.estimate,
        ended=ended,
    )


def overall(each: list[Status]) -> Status:
    """One status for the tasks of a sweep. It has completed only if they all have."""
    if len(each) == 1:
        return each[0]
    counts = Counter(status.state for status in each)
    order = [State.UNKNOWN, State.RUNNING, State.PENDING]
    order += [state for state, _ in counts.most_common() if state is not State.COMPLETED]
    state = next((state for state in order if counts[state]), State.COMPLETED)
    example = next(status for status in each if status.state is state)
    started = min(filter(None, (status.started for status in each)), default=None)
    if state is State.PENDING and started:
        state = State.RUNNING
    summary = ", ".join(f"{counts[s]:,} {s}" for s in State if counts[s])
    return replace(
        example,
        state=state,
        message=f"{summary}. {example.message}".strip(),
        started=started,
        ended=max(status.ended or 0 for status in each) or None if state.is_final else None,
        nodes="",
    )
