"""Chooses what TensorBoard shows: it reads one folder of links, so it never has to restart."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from ...debug import suppress
from ...errors import OptionError
from ...store.blobs import digest_of
from ...store.files import make_folder, names_in
from ...store.home import Home
from ..stored import StoredJob

MAX_LINKS = 100  # the least recently shown go first


def _label(text: str) -> str:
    return re.sub(r"[^\w=.,+-]+", "_", text).strip("_.")[:80]


def _link(path: Path, target: Path) -> None:
    make_folder(path.parent)
    draft = path.with_name(f".{os.urandom(6).hex()}")
    draft.symlink_to(target)
    draft.replace(path)


def show_job(job: StoredJob) -> str:
    """Link a job's logs, and return the start of its runs' names."""
    folder = job.folder
    if folder.spec.tensorboard is None:
        raise OptionError(
            f"Job {job.id} was run without --tensorboard. If it wrote logs, name their folder."
        )
    name = f"{_label(folder.spec.name)}-{folder.id}".lstrip("-")
    logs = folder.tensorboard_logs()
    make_folder(logs)
    _link(Home(folder.home).boards / name, logs)
    return name if job.task is None else f"{name}/{folder.tensorboard_logs(job.task).name}"


def show_folder(home: Home, text: str) -> str:
    """Link any folder of logs, and return the start of its runs' names."""
    path = Path(text).expanduser().resolve()
    if not path.is_dir():
        raise OptionError(f"{text!r} is neither a job nor a folder.")
    if home.boards.resolve().is_relative_to(path):
        raise OptionError(f"{path} holds all your jobs' files. Name the folder that has the logs.")
    name = f"{_label(path.name)}-{digest_of([os.fsencode(path)])[:6]}".lstrip("-")
    _link(home.boards / name, path)
    return name


def address_of(home: Home, runs: list[str]) -> str:
    """Of a TensorBoard that shows these runs, or all, relative to the server's base URL."""
    _remove_old_links(home, keep=max(MAX_LINKS, len(runs)))
    if not runs:
        return "gpulab/tensorboard/"
    # The browser reads the pattern. Of a label's characters, only these two mean something to it.
    names = "|".join(run.replace(".", r"\.").replace("+", r"\+") for run in runs)
    return "gpulab/tensorboard/?runFilter=" + quote(f"({names})(/|$)")


def _remove_old_links(home: Home, keep: int) -> None:
    links = [home.boards / name for name in names_in(home.boards)]
    with suppress(OSError):  # another kernel may be tidying too
        links.sort(key=lambda link: (link.exists(), link.lstat().st_mtime), reverse=True)
        for number, link in enumerate(links):
            if number >= keep or not link.exists():
                link.unlink()
