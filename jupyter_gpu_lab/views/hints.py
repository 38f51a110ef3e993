"""What to type next about a job, for a card that has no buttons. Each can be pasted as it is."""

from dataclasses import replace

from ..jobs.options.rerun import option_values
from ..jobs.reports.records import Summary
from ..jobs.stored import StoredJob
from ..store.records import State
from .wording import is_over

_USUAL_SECONDS, _USUAL_MEMORY_MB = 3600, 8192  # for a job that named no limit


def next_step(job: StoredJob, facts: Summary, name: str | None, pulled: bool) -> str:
    """A line for each. `name` is the variable that holds the job."""
    if facts["kind"] is None:
        return ""
    if facts["kind"] == "allocation":
        return "" if is_over(facts) else "To let it go: %alloc release"
    if not is_over(facts):
        return to_stop(job, name, facts["interruptible"])
    steps = [
        "" if pulled else _to_get_results(job, facts, name),
        _to_raise_limit(job, facts),
        f"To see where each rank was: %jobs stack {job.id}" if facts["reached"] else "",
        f"To debug it: %jobs debug {job.id}" if facts["has_frames"] else "",
    ]
    return "\n".join(filter(None, steps))


def to_stop(job: StoredJob, name: str | None, may_be_running: bool = True) -> str:
    cancel, interrupt = _command("cancel", job, name), _command("interrupt", job, name)
    if may_be_running and job.spec.kind == "cell":
        return f"To stop it and keep its work: {interrupt}\nTo discard it: {cancel}"
    return f"To stop it: {cancel}"


def table_command(job: StoredJob, name: str | None) -> str:
    if name:
        return f"{name}.table()"
    return f"from jupyter_gpu_lab import get_job; get_job({job.id!r}).table()"


def _command(verb: str, job: StoredJob, name: str | None) -> str:
    return f"{name}.{verb}()" if name else f"%jobs {verb} {job.id}"


def _to_get_results(job: StoredJob, facts: Summary, name: str | None) -> str:
    if job.is_whole_sweep:
        has_best = job.spec.search and facts["kind"] == "cell" and facts["state"] == State.COMPLETED
        best = f"\nTo load its best trial: {_command('pull', job, name)}" if has_best else ""
        has_lost = has_best and facts["has_unfinished"] and facts["has_data"]
        again = f"\nTo rerun its failed trials: %jobs rerun {job.id} --failed" if has_lost else ""
        return f"Its results: {table_command(job, name)}{best}{again}"
    if facts["kind"] != "cell" or not facts["has_data"]:
        return ""
    if facts["state"] == State.COMPLETED:
        return f"To load its results: {_command('pull', job, name)}"
    return f"To load what it kept: {_command('pull', job, name)}" if facts["kept"] else ""


def _to_raise_limit(job: StoredJob, facts: Summary) -> str:
    """Suggests twice what it had."""
    had = job.spec.resources
    if facts["state"] == State.TIMEOUT:
        what, option = "time", "time"
        more = replace(had, seconds=2 * (had.seconds or int(facts["seconds"] or _USUAL_SECONDS)))
    elif facts["state"] == State.OUT_OF_MEMORY:
        what, option = "memory", "mem"
        more = replace(had, memory_mb=2 * (had.memory_mb or _USUAL_MEMORY_MB))
    else:
        return ""
    which = f"{job.id} --failed" if job.is_whole_sweep else job.id
    command = f"%jobs rerun {which} --{option} {option_values(more)[option]}"
    return f"To rerun it with more {what}: {command}" if facts["has_data"] else ""
