"""Remembers which of the notebook's variables differed by rank in the job that made them."""

from collections.abc import Iterable
from typing import NamedTuple

from ...resources import first_few
from ..analysis import variables
from ..context import MISSING, Namespace
from ..records import Result
from .records import differing_in

_MOST_NAMED = 8


class _Pulled(NamedTuple):
    """The object is not held, since that would keep its memory after a `del`."""

    job: str
    address: int
    kind: type


_pulled: dict[str, _Pulled] = {}  # by key


def note_pull(job: str, result: Result, pulled: Iterable[str], namespace: Namespace) -> None:
    """A value that only other ranks changed has not been pulled, and differs all the same."""
    differing = set(differing_in(result))
    if "rank" in result and result["rank"]["count"] > 1:
        for key in set(pulled) - differing - set(result["touched"]):
            _pulled.pop(key, None)
    elsewhere = differing - result["rank"]["digests"].keys() if differing else set()
    for key in differing.intersection(pulled) | elsewhere:
        if (value := variables.lookup(namespace, key)) is not MISSING:
            _pulled[key] = _Pulled(job, id(value), type(value))


def warnings_for(read: Iterable[str], namespace: Namespace, ranks: int) -> list[str]:
    """For a job that reads these keys."""
    if ranks == 1:
        return []
    by_job: dict[str, list[str]] = {}
    for key in sorted(_pulled.keys() & set(read)):
        value, pulled = variables.lookup(namespace, key), _pulled[key]
        if (id(value), type(value)) == (pulled.address, pulled.kind):
            by_job.setdefault(pulled.job, []).append(key)
        else:
            del _pulled[key]
    return [warning(keys, job) for job, keys in by_job.items()]


def warning(keys: list[str], job: str) -> str:
    names = first_few([repr(variables.display_name(key)) for key in keys], _MOST_NAMED)
    them = "them" if len(keys) > 1 else "it"
    return (
        f"{names} differed by rank in job {job}, and every rank of this job gets rank 0's. "
        f"Make {them} again in this cell if each needs its own; result(rank=N) has the others'."
    )
