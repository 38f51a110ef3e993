"""Which of a folder's files `--files` sends."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import OptionError
from ...resources import format_size
from . import MAX_FILE_BYTES

MAX_BYTES, MAX_FILES = 100 * 2**20, 2000
_NEVER = ("__pycache__", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_SECRET_NAME = re.compile(
    r"""
    .*\.(env|pem|key|p12|pfx|ppk|jks|keytab|kdbx) | id_(rsa|dsa|ecdsa|ed25519).* | kaggle\.json
    | (.*[_.-])?(secrets?|credentials?|passwords?|token|api[_-]?keys?)
        (\.(txt|json|toml|ya?ml|ini|cfg))?
    | client_secret.*\.json | _netrc
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\s|\\n)")
_SECRET = "may hold secrets"


@dataclass
class Choice:
    """Names are paths inside the folder."""

    files: dict[str, int] = field(default_factory=dict)  # with their sizes
    folders: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # with why, where that may surprise


def choose_files(top: Path, home: Path) -> Choice:
    """`home` has the jobs. Refuses a folder that is past the limits."""
    from .ignoring import Rules  # which a submit without --files is spared

    choice, size = Choice(), 0
    waiting = [(top, Rules.around(top))]
    while waiting:
        folder, rules = waiting.pop()
        rules = rules.inside(folder)
        for path in sorted(folder.iterdir()):
            name, is_folder = path.relative_to(top).as_posix(), path.is_dir()
            if _is_passed_over(path, home) or rules.ignores(path, is_folder):
                continue
            if why := _why_not(path):
                choice.left_out[name] = why
            elif is_folder:
                choice.folders.append(name)
                waiting.append((path, rules))
            else:
                choice.files[name] = path.stat().st_size
                size += choice.files[name]
            if size > MAX_BYTES or len(choice.files) + len(choice.folders) > MAX_FILES:
                raise OptionError(_too_much(choice, top, by_size=size > MAX_BYTES))
    return choice


def _is_passed_over(path: Path, home: Path) -> bool:
    """What is hidden or installed. An empty hidden file is a mark, such as `.project-root`."""
    if os.path.isdir(path):
        is_environment = any(os.path.exists(path / mark) for mark in _ENVIRONMENT_MARKS)
        return is_environment or path.name.startswith(".") or path.name in _NEVER or path == home
    if not path.is_file():
        return True
    return path.name.startswith(".") and path.stat().st_size > 0 and not _is_dotenv(path)


def _is_dotenv(path: Path) -> bool:
    return path.name.startswith(".env")


def _why_not(path: Path) -> str:
    if path.is_symlink():
        return "a link"
    if not os.access(path, os.R_OK | os.X_OK * path.is_dir()):
        return "not readable"
    if _is_dotenv(path) or _SECRET_NAME.fullmatch(path.name):
        return _SECRET
    if path.is_dir():
        return ""
    if path.stat().st_size > MAX_FILE_BYTES:
        return f"over {format_size(MAX_FILE_BYTES)}"
    return _SECRET if _PRIVATE_KEY.search(path.read_bytes()) else ""


def _too_much(choice: Choice, top: Path, by_size: bool) -> str:
    amounts: Counter[str] = Counter()
    for name, size in (dict.fromkeys(choice.folders, 0) | choice.files).items():
        first, slash, _ = name.partition("/")
        amounts[first + slash] += size if by_size else 1
    limit = format_size(MAX_BYTES) if by_size else f"{MAX_FILES:,} files and folders"
    return (
        f"--files sends at most {limit}, and {top} has more, mostly in "
        f"{amounts.most_common(1)[0][0]}. List that in .gitignore, and keep datasets on the host."
    )
