"""The jobs on this host that still need a folder or an environment as it is."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from ...debug import suppress
from ...errors import GpulabError
from ...store.records import Spec, State
from ..stored import StoredJob, all_jobs


def _unfinished(is_wanted: Callable[[Spec], bool]) -> Iterator[tuple[StoredJob, set[State]]]:
    """Each with the states of its tasks."""
    for job in all_jobs():
        with suppress(GpulabError):  # it is damaged, or has just been deleted
            if is_wanted(job.spec):
                states = {status.state for status in job.statuses().values()}
                if not all(state.is_final for state in states):
                    yield job, states


def jobs_in_folder(path: str) -> list[tuple[str, str, bool]]:
    """Each one's id, its kind, and whether any of it has yet to start."""
    found = _unfinished(lambda spec: spec.cwd == path and spec.kind != "allocation")
    return [(job.id, job.spec.kind, State.PENDING in states) for job, states in found]


def jobs_in_environment(folder: str) -> list[str]:
    found = _unfinished(lambda spec: _python_of(spec).parent.parent == Path(folder))
    return [job.id for job, _ in found]


def _python_of(spec: Spec) -> Path:
    """A spec may name the launcher of `ssh.bootstrap`, which ends in `exec PYTHON "$@"`."""
    path = Path(spec.python or "")
    if path.parent.name.startswith("code-"):
        with suppress(OSError):
            return Path(shlex.split(path.read_text())[-2])
    return path


def remove_unused_environments(folders: list[str]) -> None:
    for folder in folders:
        if not jobs_in_environment(folder):
            shutil.rmtree(folder, ignore_errors=True)
