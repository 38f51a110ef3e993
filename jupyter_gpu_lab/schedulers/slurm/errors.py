"""The kinds of failure of Slurm's commands.

The commands exit with status 1 whatever went wrong, so only their words tell one failure from
another. Those words are read here and nowhere else: callers look at the error's class.
"""

import re

from ...errors import SchedulerError
from ...patterns import lazy_pattern


class NoAnswer(SchedulerError):
    """Slurm may or may not have done what was asked."""


class Unreachable(SchedulerError):
    """The request never got to Slurm: its controller is down, or sudo refused the command."""


class CannotRun(Unreachable):
    """The command is not installed on this host, or cannot be started."""


class NotConfigured(SchedulerError):
    """The commands are installed, but know of no cluster."""


class NoAccounting(SchedulerError):
    """The site keeps no records of ended jobs, or does not show them."""


class TooManyJobs(SchedulerError):
    """The user may not have this many jobs queued. Fewer might be taken."""


class NothingChanged(SchedulerError):
    """sacctmgr found things to be as it was asked to make them."""


_CLASSES = (
    *(NoAnswer, Unreachable, CannotRun, NotConfigured),
    *(NoAccounting, TooManyJobs, NothingChanged),
)
_UNREACHABLE = lazy_pattern(r"Unable to contact|sudo|password")
_NO_ANSWER = lazy_pattern(r"timed out|Zero Bytes|receive failure|Connection reset", re.I)
_NOT_CONFIGURED = lazy_pattern(r"DNS SRV lookup failed|Unable to process configuration file")
_NO_ACCOUNTING = lazy_pattern(r"disabled|denied")
_NOTHING_CHANGED = lazy_pattern(r"Nothing (modified|new added)")
_NAMED_LIMIT = lazy_pattern(r"\b(?:QOS|Assoc|Max)\w+")
_TOO_MANY = lazy_pattern(
    r"Max\w*Submit|Grp\w*Submit|job submit limit|too many .*jobs|Invalid job array spec", re.I
)


def classify(program: str, words: str) -> type[SchedulerError]:
    """The class of the error that one of Slurm's commands means by these words."""
    if program == "scontrol" and _NOT_CONFIGURED.search(words):
        return NotConfigured
    if program == "sacct" and _NO_ACCOUNTING.search(words):
        return NoAccounting
    if _NO_ANSWER.search(words):
        return NoAnswer
    if program == "sacctmgr" and _NOTHING_CHANGED.search(words) and "error" not in words.lower():
        return NothingChanged
    if program == "sbatch" and _is_too_many(words):
        return TooManyJobs
    if _UNREACHABLE.search(words):
        return Unreachable
    return SchedulerError


def _is_too_many(words: str) -> bool:
    """Every refusal by accounting ends with the same sentence, which mentions a "job submit limit".
    So where the limit is named, only its name counts."""
    named = _NAMED_LIMIT.search(words)
    return bool(_TOO_MANY.search(named[0] if named else words))


def class_named(name: str | None) -> type[SchedulerError]:
    """For an error that was kept in the cache."""
    return next((kind for kind in _CLASSES if kind.__name__ == name), SchedulerError)
