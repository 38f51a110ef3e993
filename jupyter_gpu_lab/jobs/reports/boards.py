"""Chooses what TensorBoard shows: it reads one folder of links, so it never has to restart."""

import fnmatch
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from ...debug import suppress
from ...errors import OptionError
from ...store import nfs
from ...store.blobs import digest_of
from ...store.files import make_folder, names_in
from ...store.home import Home
from ..stored import StoredJob, find_job

ROUTE = "gpulab/tensorboard/"
MAX_LINKS = 100  # the least recently shown go first
_MAX_SEARCHED = 500  # folders: the one named may hold a whole data set
_EVENT_FILES = "*tfevents*"


def _label(text: str) -> str:
    return re.sub(r"[^\w=.,+-]+", "_", text).strip("_.")[:80]


def _link(path: Path, target: Path) -> None:
    make_folder(path.parent)
    draft = path.with_name(f".{os.urandom(6).hex()}")
    draft.symlink_to(target)
    draft.replace(path)


def _pattern(run: str) -> str:
    """The browser reads it. Of a label's characters, only these two mean something there."""
    return run.replace(".", r"\.").replace("+", r"\+")


def show_job(job: StoredJob) -> str:
    """Link a job's logs, and return a pattern for the start of its runs' names."""
    folder, home = job.folder, Home(job.folder.home)
    if folder.spec.tensorboard is None:
        raise OptionError(
            f"Job {job.id} was run without --tensorboard. If it wrote logs, run %board FOLDER."
        )
    name = f"{_label(folder.spec.name)}-{folder.id}".lstrip("-")
    if folder.spec.ssh:
        from .far_boards import follow_logs

        follow_logs(job)
    logs = _logs_of(job, None)
    make_folder(logs)
    _link(home.boards / name, logs)
    if job.task is not None:
        name += f"/{folder.tensorboard_logs(job.task).name}"
    if folder.spec.tensorboard and _may_have_logged_beside(job):
        with suppress(OptionError):
            return f"{_pattern(name)}|{show_folder(home, folder.spec.tensorboard)}"
    return _pattern(name)


def _logs_of(job: StoredJob, task: int | None) -> Path:
    """For a job on another machine, their copy in its folder here."""
    logs = job.folder.tensorboard_logs(task)
    return _inside_job(job, logs) if job.spec.ssh else logs


def _inside_job(job: StoredJob, path: Path) -> Path:
    return job.folder.path / "tensorboard" / path.relative_to(job.folder.tensorboard_logs())


def link_logs_into_job(job_id: str) -> None:
    """On a host, for `--tensorboard DIR`: only what is in a job's folder is copied."""
    job = find_job(job_id)
    links = {file: _inside_job(job, file) for file in _own_logs(job)}
    for file in () if links else _logged_beside(job):
        links[file] = job.folder.path / "tensorboard" / file.relative_to(str(job.spec.tensorboard))
    for file, link in links.items():
        if not link.is_symlink():
            _link(link, file)


def why_empty(job: StoredJob) -> str | None:
    """For a job that has ended with nothing for its board to show."""
    if not job.state.is_final or _has_logs(job) or _may_have_logged_beside(job):
        return None
    fetch = f"`%jobs fetch {job.id}` and then " if job.spec.ssh else ""
    return (
        f"Job {job.id} wrote no logs with a SummaryWriter or to $GPULAB_TENSORBOARD. "
        f"If it wrote them to a folder of its own, run {fetch}%board FOLDER."
    )


def _own_logs(job: StoredJob) -> Iterator[Path]:
    return filter(Path.exists, _logs_of(job, job.task).rglob(_EVENT_FILES))


def _has_logs(job: StoredJob) -> bool:
    return any(_own_logs(job))


def _may_have_logged_beside(job: StoredJob) -> bool:
    """Whether its own logs are empty, and --tensorboard's folder has new ones that are no job's.

    Keras or a command may have been given the same folder. Nothing says which job wrote such
    logs, so they are shown under the folder's name.
    """
    return not job.spec.ssh and not _has_logs(job) and any(_logged_beside(job))


def _logged_beside(job: StoredJob) -> Iterator[Path]:
    if not job.spec.tensorboard:
        return
    jobs, submitted = Home(job.folder.home).jobs, nfs.modified(job.folder.path / "job.json")
    for parent, folders, files in islice(os.walk(job.spec.tensorboard), _MAX_SEARCHED):
        folders[:] = [name for name in folders if not (jobs / name.rpartition("-")[2]).exists()]
        for name in fnmatch.filter(files, _EVENT_FILES):
            with suppress(OSError):
                if nfs.modified(Path(parent, name)) >= submitted:
                    yield Path(parent, name)


def show_folder(home: Home, text: str) -> str:
    """Link any folder of logs, and return a pattern for the start of its runs' names."""
    path = Path(text).expanduser().resolve()
    if not path.is_dir():
        raise OptionError(f"{text!r} is neither a job nor a folder.")
    if home.boards.resolve().is_relative_to(path):
        raise OptionError(f"{path} holds all your jobs' files. Name the folder that has the logs.")
    name = f"{_label(path.name)}-{digest_of([os.fsencode(path)])[:6]}".lstrip("-")
    _link(home.boards / name, path)
    return _pattern(name)


def address_of(home: Home, patterns: list[str]) -> str:
    """Of a TensorBoard that shows these runs, or all, relative to the server's base URL."""
    _remove_old_links(home, keep=max(MAX_LINKS, 2 * len(patterns)))  # a job may have two
    if not patterns:
        return ROUTE
    return f"{ROUTE}?runFilter=" + quote(f"({'|'.join(patterns)})(/|$)")


def _remove_old_links(home: Home, keep: int) -> None:
    links = [home.boards / name for name in names_in(home.boards)]
    with suppress(OSError):  # another kernel may be tidying too
        links.sort(key=lambda link: (link.exists(), link.lstat().st_mtime), reverse=True)
        for number, link in enumerate(links):
            if number >= keep or not link.exists():
                link.unlink()
