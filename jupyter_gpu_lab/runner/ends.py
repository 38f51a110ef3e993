"""How a rank ended: by its worker's word or by its exit status, and what that says of the cause."""

import re
import signal
import time
from dataclasses import dataclass

from ..schedulers.processes import describe_exit
from ..store.records import End, Outcome, Spec

# The user's libraries raise a plain RuntimeError for most of these, so only its text can tell.
_LOST_A_PEER = re.compile(
    r"gloo|NCCL|Connection (reset|closed)|Broken pipe|Dist\w+Error|SIGTERM", re.I
)
_LOST_A_CHILD = re.compile(r"kill|BrokenProcessPool|exited unexpectedly|(-9|137)\b", re.I)
_SHELL_SIGNALS = 128  # a shell reports a signal as this plus its number


@dataclass
class RankEnd(End):
    """As `end-RANK.json`, it is read only by the attempt's own leader."""

    is_echo: bool = False  # it is what a rank suffers when another goes away
    shows_a_kill: bool = False  # it, or a child of its, seems to have been killed

    def as_attempts_end(self) -> End:
        return End(self.outcome, self.time, self.message, self.rank)


def storing_mark(rank: int) -> str:
    """The file that says that a rank's cell is over, and that it is storing its variables."""
    return f"storing-{rank}"


def end_as_told(rank: int, outcome: Outcome, message: str) -> RankEnd:
    """The message of a failure is the class and the text of the cell's exception."""
    is_echo, shows_a_kill = bool(_LOST_A_PEER.search(message)), bool(_LOST_A_CHILD.search(message))
    return RankEnd(outcome, time.time(), message, rank, is_echo, shows_a_kill)


def end_by_status(rank: int, spec: Spec, status: int, was_told_to_stop: bool) -> RankEnd:
    """For a program, and for a Python that died before it could tell us."""
    if spec.image and status > _SHELL_SIGNALS:  # the container's runtime does as shells do
        status = _SHELL_SIGNALS - status
    if status == 0 and not spec.is_program:
        return RankEnd("failed", time.time(), "Python exited in the middle of the job.", rank)
    if status == 0 and not was_told_to_stop:
        return RankEnd("completed", time.time(), rank=rank)
    what = spec.kind if spec.is_program else "Python process"
    from_outside = was_told_to_stop or -status in (signal.SIGTERM, signal.SIGKILL)
    return RankEnd(
        outcome="killed" if from_outside else "failed",
        time=time.time(),
        message=f"The {what} {describe_exit(status)}.",
        rank=rank,
        is_echo=-status in (signal.SIGTERM, signal.SIGPIPE),
        shows_a_kill=status < 0 or status == _SHELL_SIGNALS + signal.SIGKILL,
    )
