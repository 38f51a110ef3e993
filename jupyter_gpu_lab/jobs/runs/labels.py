"""Tags and notes, which may be changed at any time. A task has its sweep's, and its own."""

import threading
from collections.abc import Iterable

from ...errors import JobNotFoundError, OptionError, StoreError
from ...store import runs
from ...store.files import names_in
from ...store.runs import LABELS, Labels, labels_name
from ..options.tags import MAX_TAGS, check_count, tags_in
from ..stored import StoredJob

MAX_NOTE = 2000

_lock = threading.Lock()  # a server changes labels in several threads


def _without(tags: Iterable[str], others: Iterable[str]) -> list[str]:
    """Tags that differ only in case are the same."""
    folded = {each.casefold() for each in others}
    return [tag for tag in tags if tag.casefold() not in folded]


def joined(of_job: Labels, of_task: Labels) -> tuple[list[str], str]:
    """A run's tags and its note."""
    tags = _without(of_job.get("tags", []), of_task.get("untagged", []))
    tags += _without(of_task.get("tags", []), tags)
    return tags, of_task.get("note", of_job.get("note", ""))


def labels_of(job: StoredJob) -> tuple[list[str], str]:
    own = Labels(tags=[]) if job.task is None else runs.read(job.folder, labels_name(job.task))
    return joined(runs.read(job.folder, LABELS), own)


def change_tags(job: StoredJob, add: Iterable[str] = (), remove: Iterable[str] = ()) -> None:
    """Of a whole sweep, this changes every task's."""
    added, removed = tags_in(add), tags_in(remove)
    with _lock:
        check_count(_without(labels_of(job)[0], added + removed) + added)
        labels = runs.read(job.folder, labels_name(job.task))
        kept = _without(labels.get("tags", []), removed)
        labels["tags"] = (kept + _without(added, kept))[:MAX_TAGS]
        if job.task is not None:
            labels["untagged"] = _without(labels.get("untagged", []), added + removed) + removed
        _write(job, labels_name(job.task), labels)
        for name in _of_tasks(job):
            labels = runs.read(job.folder, name)
            labels["tags"] = _without(labels.get("tags", []), removed)
            labels["untagged"] = _without(labels.get("untagged", []), added)
            _write(job, name, labels)


def set_note(job: StoredJob, text: object) -> None:
    """An empty one removes it. A sweep's shows for each task that has none of its own."""
    if not isinstance(text, str):
        raise OptionError(f"A note is text, not a {type(text).__name__}.")
    note = "\n".join(text.removeprefix("\ufeff").splitlines()).strip()
    if len(note) > MAX_NOTE:
        raise OptionError(f"A note can have at most {MAX_NOTE:,} characters. Shorten it.")
    if any((char < " " and char not in "\n\t") or "\ud800" <= char <= "\udfff" for char in note):
        raise OptionError("A note cannot hold control characters. Take them out.")
    with _lock:
        name = labels_name(job.task)
        _write(job, name, {"tags": [], **runs.read(job.folder, name), "note": note})


def _of_tasks(job: StoredJob) -> list[str]:
    names = names_in(job.folder.path) if job.task is None else []
    return [name.removesuffix(".json") for name in names if name.startswith(f"{LABELS}-")]


def _write(job: StoredJob, name: str, labels: Labels) -> None:
    try:
        runs.write(job.folder, name, labels)
    except FileNotFoundError:
        raise JobNotFoundError(f"Job {job.id} has been deleted.") from None
    except OSError as error:
        raise StoreError(
            f"Cannot label job {job.id}: {error.strerror}. Make room with `gpulab rm`."
        ) from None
