"""Looks in a course's repository for what the students' link leads to."""

import os
import signal
import subprocess
import tempfile
from pathlib import PurePosixPath

from ..debug import suppress
from ..errors import GpulabError, OptionError, suggest
from .course import Course, Materials, some_of

_SECONDS = 60  # for each of git's commands
_LINK = "120000"  # git's mode for a symbolic link
# A student's server has none of this user's passwords, and nobody to type one.
_NO_PASSWORD = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never"}


class Unreadable(GpulabError):
    """The repository was not read. That may be this machine's fault alone."""


def check_materials(course: Course, materials: Materials) -> None:
    """Raises `OptionError` if the branch or the notebook is not there, or else `Unreadable`."""
    branch = _find_branch(course, materials)
    notebook = PurePosixPath(materials.notebook)
    if not notebook.name:
        return
    modes = _modes_by_path(materials.repository, branch)
    is_behind_a_link = any(modes.get(str(folder)) == _LINK for folder in notebook.parents)
    if str(notebook) not in modes and not is_behind_a_link:
        raise OptionError(
            f"{course.lines['notebook']}: the branch {branch} has no file {str(notebook)!r}."
            f"{suggest(str(notebook), modes)} Correct the path, or push the file."
        )


def _find_branch(course: Course, materials: Materials) -> str:
    """As nbgitpuller does: a branch or a tag, or else the branch that HEAD names."""
    names, default = [], None
    for line in _git("ls-remote", "--symref", "--", materials.repository).splitlines():
        target, _, name = line.partition("\t")
        if name == "HEAD" and target.startswith("ref: "):
            default = target.removeprefix("ref: refs/heads/")
        elif name.startswith(("refs/heads/", "refs/tags/")) and not name.endswith("^{}"):
            names.append(name.split("/", 2)[2])
    branch = materials.branch or default
    if branch and branch in names:
        return branch
    if not names:
        raise OptionError(f"{course.lines['repository']}: the repository is empty. Push to it.")
    fault = f"no branch {branch!r}.{suggest(branch, names)}" if branch else "no default branch."
    raise OptionError(
        f"{course.lines['branch']}: the repository has {fault} "
        f"Set branch to one of: {some_of(names)}."
    )


def _modes_by_path(repository: str, branch: str) -> dict[str, str]:
    """The branch's files and folders. Their contents are not fetched, if the server can do that."""
    options = ["--quiet", "--bare", "--depth=1", "--filter=blob:none", f"--branch={branch}"]
    with tempfile.TemporaryDirectory(prefix="gpulab-materials-") as folder:
        _git("clone", *options, "--", repository, folder)
        entries = _git(f"--git-dir={folder}", "ls-tree", "-r", "-t", "-z", "HEAD").split("\0")
    return {entry.partition("\t")[2]: entry.partition(" ")[0] for entry in entries if entry}


def _git(*words: str) -> str:
    try:
        git = subprocess.Popen(
            ["git", "-c", "credential.helper=", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | _NO_PASSWORD,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # so that ssh cannot ask at our terminal
        )
    except OSError as error:
        raise Unreadable(f"Cannot run git: {error.strerror}.") from None
    with git:
        try:
            output, complaint = git.communicate(timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            raise Unreadable(f"git did not answer in {_SECONDS} s.") from None
        finally:
            if git.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(git.pid, signal.SIGKILL)  # its helpers too
    if git.returncode:
        lines = [line for line in complaint.splitlines() if not line.startswith("warning:")]
        first = next(iter(lines), f"exit status {git.returncode}")
        raise Unreadable(f"git: {first.removeprefix('fatal: ').rstrip('.')}.")
    return output
