"""The git commit of a submit's folder, and whether its files differ from that."""

import os
import subprocess
from collections.abc import Iterable

from ...debug import note_command, suppress

_GIT_SECONDS = 10


def top_of(folder: str) -> str | None:
    """That of the working tree that the folder is in."""
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def has_changes(top: str, sent: Iterable[str]) -> bool:
    """Whether a tracked file has uncommitted changes, or one of those `sent` was never added.

    Notebooks do not count, since running one changes it. False if git cannot tell.
    """
    if _git(top, "status", "--porcelain", "--untracked-files=no", "--", ":(exclude)*.ipynb"):
        return True
    inside = [f":(literal){path}" for path in sent if path.startswith(os.path.join(top, ""))]
    return bool(inside and _git(top, "ls-files", "--others", "--exclude-standard", "--", *inside))


def _git(top: str, *words: str) -> bytes:
    argv = ["git", "--no-optional-locks", "-C", top, *words]
    note_command(argv)
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS
        ).stdout
    return b""


def commit_of(top: str) -> str | None:
    """The commit that is checked out there. Read from git's files: a process would take longer."""
    git = os.path.join(top, ".git")
    if link := _text_of(git):  # a worktree or a submodule
        git = os.path.join(top, link.removeprefix("gitdir: "))
    head = _text_of(os.path.join(git, "HEAD"))
    if head.startswith("ref: "):
        branch = head.removeprefix("ref: ")
        shared = os.path.join(git, _text_of(os.path.join(git, "commondir")))
        head = _text_of(os.path.join(shared, branch)) or _packed_commit(shared, branch)
    return head if len(head) in (40, 64) and head.isalnum() else None


def _packed_commit(git: str, branch: str) -> str:
    before, found, _ = f"{_text_of(os.path.join(git, 'packed-refs'))}\n".partition(f" {branch}\n")
    return before.rpartition("\n")[2] if found else ""


def _text_of(path: str) -> str:
    with suppress(OSError, ValueError), open(path, errors="surrogateescape") as file:
        return file.read().strip()
    return ""
