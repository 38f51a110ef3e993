"""What `%jobs` and `gpulab` share of `compare`, `tag`, `untag` and `note`."""

import re
from collections.abc import Callable, Sequence

from ...debug import suppress
from ...errors import JobNotFoundError, OptionError
from ..options.tags import tags_in
from ..stored import StoredJob
from .comparing import compare
from .labels import change_tags, labels_of, set_note
from .records import Comparison

Finder = Callable[[str], StoredJob]

_OUR_ID = re.compile(r"j[0-9a-z]{11}(_\d+)?", re.I)


def compare_named(words: Sequence[str], find: Finder) -> Comparison:
    names = " ".join(words).replace(",", " ").split()
    if flag := next((name for name in names if name.startswith("-")), None):
        raise OptionError(f"compare has no option {flag}. Give it the runs' ids.")
    return compare(list(map(find, names)))


def tag_named(words: Sequence[str], find: Finder, remove: bool) -> str:
    """Runs, and then tags. Returns a line on each run's tags, which is all it does given none."""
    if not words:
        raise OptionError("Name a run, and then its tags.")
    jobs, rest = [find(words[0])], list(words[1:])
    while rest and (job := _job_if_any(rest[0], find)):
        jobs.append(job)
        del rest[0]
    if flag := next((word for word in rest if word.startswith("--")), None):
        raise OptionError(f"There is no option {flag}. `tag` adds tags, and `untag` removes them.")
    tags = tags_in([word for word in rest if word != ","])
    for job in jobs if tags else ():
        change_tags(job, () if remove else tags, tags if remove else ())
    return "\n".join(f"{job.id}: {', '.join(labels_of(job)[0]) or 'no tags'}" for job in jobs)


def _job_if_any(word: str, find: Finder) -> StoredJob | None:
    """A number is a tag, such as a year. What looks like our id must be one."""
    name = word.rstrip(",")
    if _OUR_ID.fullmatch(name) and any(map(str.isdecimal, name[:4])):
        return find(name)
    with suppress(JobNotFoundError):
        return find(name) if name.isidentifier() else None
    return None


def note_on(job: StoredJob, text: str | None) -> str:
    """Sets the note unless `text` is None, and returns a line that shows it."""
    if text is not None:
        set_note(job, text)
    return f"{job.id}: {labels_of(job)[1] or 'no note'}"
