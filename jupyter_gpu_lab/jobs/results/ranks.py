"""The kernel's side of a job with several ranks."""

import operator
from typing import Any

from ...errors import JobError
from ...state.ranks import differing
from ...state.ranks.records import parted_in
from ...state.records import Result
from ...state.settings import transfer
from .. import notebook
from ..stored import StoredJob


def checked_rank(job: StoredJob, rank: Any) -> int:
    """The number of one of the job's ranks, from what a user gave."""
    count = job.spec.resources.ranks
    is_number = hasattr(rank, "__index__") and not isinstance(rank, bool)
    if not is_number or not 0 <= operator.index(rank) < count:
        has = f"ranks 0 to {count - 1}" if count > 1 else "only rank 0"
        raise JobError(f"Job {job.id} has no rank {rank!r}: it has {has}.")
    return operator.index(rank)


def note_pull(job_id: str, result: Result, names: list[str]) -> None:
    """The notebook now holds one rank's values, and the next job with ranks must know which."""
    differing.note_pull(job_id, result, names, notebook.namespace())
    if parted := parted_in(result):
        # Not one that the pull has left alone, as it does after the notebook has seeded it anew.
        here, in_job = transfer.digests_of_generators(), result["rank"]["generators"]
        transfer.part_generators(name for name in parted if here.get(name) == in_job.get(name))
