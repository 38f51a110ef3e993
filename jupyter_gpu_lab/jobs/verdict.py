"""A job's state: the scheduler knows whether it lives, and its folder knows what it did."""

from collections import Counter
from dataclasses import dataclass, replace

from ..schedulers.base import Report
from ..store.files import FILE_DELAY
from ..store.records import End, State

_AWAITING_FILES = "It has ended. Waiting for its files to reach this machine."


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

    @property
    def is_awaiting_files(self) -> bool:
        """Whether it counts as running only because its end record may yet show."""
        return self.message == _AWAITING_FILES


@dataclass(frozen=True)
class Facts:
    """What the folder says of a task's latest attempt."""

    started: bool = False
    end: End | None = None
    cancelled: bool = False
    log: str = ""  # the scheduler's
    logged: State | None = None  # how the scheduler says there that it ended the job
    end_age: float = 0  # seconds since the end was recorded, or since it was first missed

    @property
    def is_between_attempts(self) -> bool:
        return self.end is not None and self.end.outcome == "requeue"


def decide(facts: Facts, report: Report | None) -> Status:
    """`report` is None if the scheduler has forgotten the job. A failed query is never final."""
    end = facts.end
    if end and end.outcome == "completed":
        return Status(State.COMPLETED, end.message)
    if end and facts.cancelled and end.outcome in ("killed", "requeue"):
        return Status(State.CANCELLED)
    if end and end.outcome in ("failed", "timeout", "out_of_memory", "cancelled"):
        return Status(State(end.outcome), end.message)
    if report and report.state is State.UNKNOWN:
        return Status(State.UNKNOWN, report.reason)
    if report and not report.state.is_final:
        return _while_alive(facts, report)
    cancelled = report and report.state is State.CANCELLED
    if facts.is_between_attempts and facts.end_age < FILE_DELAY and not cancelled:
        return Status(State.PENDING, "Going back into the queue.")
    return _after_death(facts, report)


def _while_alive(facts: Facts, report: Report) -> Status:
    if report.state is State.RUNNING:
        return Status(State.PENDING if facts.is_between_attempts else State.RUNNING, report.reason)
    if facts.started and facts.end is None:  # the scheduler's answer is older than the start
        return Status(State.RUNNING)
    return Status(State.PENDING, report.reason, report.never, report.estimate)


def _after_death(facts: Facts, report: Report | None) -> Status:
    """For a task that the scheduler holds for dead, and that did not itself record why."""
    told = report.state if report else None
    reason = report.reason if report else ""
    if facts.logged is State.OUT_OF_MEMORY:  # without cgroups it is told as failed or cancelled
        return Status(facts.logged)
    if told and told not in (State.COMPLETED, State.FAILED):
        return Status(told, reason)
    if facts.logged and facts.logged.is_final:
        return Status(facts.logged)
    if facts.cancelled:
        return Status(State.CANCELLED)
    last_lines = " ".join(facts.log.strip().splitlines()[-3:])[-600:]
    is_explained = told is State.FAILED and bool(last_lines or reason)
    if told and not is_explained and facts.end is None and facts.end_age < FILE_DELAY:
        return Status(State.RUNNING, _AWAITING_FILES)
    if facts.end:
        words = facts.end.message
    elif facts.started:
        words = f"It ended without leaving a result. {reason}"
    elif told is None and not last_lines:
        words = "It never started: its submit was cut short, or it was taken out of the queue."
    else:
        words = "It ended before the code could start. `gpulab doctor` checks the nodes."
    if last_lines:
        words = f"{words.strip()} Its log ends: {last_lines}"
    return Status(State.FAILED, words.strip())


def overall(each: list[Status], may_lose_tasks: bool = False) -> Status:
    """One status for the tasks of a sweep. It has completed only if they all have.

    A search is expected to lose some. For it one is enough, unless others never got their turn.
    """
    if len(each) == 1:
        return each[0]
    counts = Counter(status.state for status in each)
    order = [State.UNKNOWN, State.RUNNING, State.PENDING]
    if may_lose_tasks and all(status.started for status in each):
        order.append(State.COMPLETED)
    order += [state for state, _ in counts.most_common() if state is not State.COMPLETED]
    state = next((state for state in order if counts[state]), State.COMPLETED)
    example = next(status for status in each if status.state is state)
    started = min(filter(None, (status.started for status in each)), default=None)
    if state is State.PENDING and started:
        state = State.RUNNING
    ended = max(filter(None, (status.ended for status in each)), default=None)
    summary = ", ".join(f"{counts[s]:,} {s}" for s in State if counts[s])
    return replace(
        example,
        state=state,
        message=f"{summary}. {example.message}".strip(),
        started=started,
        ended=ended if state.is_final else None,
        nodes="",
    )
