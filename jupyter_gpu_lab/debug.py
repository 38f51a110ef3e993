"""The log for bug reports. `GPULAB_DEBUG=1` records each command run and each error swallowed.

It never holds the environment, a cell's values, or the words of an error from the user's code.
"""

import contextlib
import os
import re
import shlex
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType

from .errors import GpulabError
from .patterns import lazy_pattern

MAX_BYTES = 20 * 2**20
_SECRET_NAME = r"token|secret|passw|credential|key|jwt|auth|cookie"
_NAMED_SECRET = lazy_pattern(rf"((?:{_SECRET_NAME})[\w-]*=)[^\s']+", re.I)
_IN_ADDRESS = lazy_pattern(r"(?<=://)[^/\s]+(?=@)")
# A URL runs to the next space. In quotes it runs to the closing one.
_URL = lazy_pattern(
    r"""(?P<quote>["'])?\b(?P<scheme>\w{1,30})://(?(quote)(?:(?!(?P=quote)).)*|\S*)"""
)
_IMAGE_SCHEMES = ("docker", "oras", "library", "shub")
_SHORTEST_SECRET = 6
_QUIET_SECONDS = 60  # polling meets the same error many times a second

_path: Path | None = None
_last_noted: dict[str, float] = {}


def is_on() -> bool:
    return os.environ.get("GPULAB_DEBUG", "").strip().lower() not in ("", "0", "false", "no", "off")


def log_in(folder: Path) -> None:
    """Choose where the log goes. Each host has a file, since appends to NFS overwrite others'."""
    global _path
    _path = folder / f"debug-{os.uname().nodename}.log"


def note(text: str) -> None:
    """Add a line to the log, if that is on."""
    if _path is None or not is_on():
        return
    line = f"{time.strftime('%F %T')} [{os.getpid()}] {without_secrets(text)}".replace("\n", " ")
    with contextlib.suppress(OSError):
        _path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(os.open(_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.write(line.encode(errors="backslashreplace") + b"\n")
            if file.tell() > MAX_BYTES:
                _path.replace(_path.with_suffix(".old"))


def without_secrets(text: str) -> str:
    for name, value in list(os.environ.items()):
        if len(value) >= _SHORTEST_SECRET and re.search(_SECRET_NAME, name, re.I):
            text = text.replace(value, "***")
    return _NAMED_SECRET.sub(r"\1***", _IN_ADDRESS.sub("***", text))


def without_urls(text: str) -> str:
    """Leaves only the scheme of each URL but an image's. Any other part may be a token."""

    def masked(url: re.Match) -> str:
        if url["scheme"].lower() in _IMAGE_SCHEMES:
            return url[0]
        return f"{url['quote'] or ''}{url['scheme']}://***"

    return _URL.sub(masked, text)


def note_command(argv: Iterable[object], outcome: str = "started") -> None:
    if is_on():
        note(f"ran {shlex.join(map(str, argv))}: {outcome}")


def note_swallowed(error: BaseException, depth: int = 1) -> None:
    """Record an error that the caller goes on after."""
    if not is_on():
        return
    caller = sys._getframe(depth)
    words = f": {without_urls(str(error))}" if isinstance(error, OSError | GpulabError) else ""
    place = f"{caller.f_globals['__name__']}:{caller.f_lineno}"
    text = f"swallowed {type(error).__name__} at {place}{words}"
    if time.monotonic() > _last_noted.get(text, 0):
        _last_noted[text] = time.monotonic() + _QUIET_SECONDS
        note(text)


class suppress(contextlib.suppress):
    """As contextlib's, but what it swallows goes in the log."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        swallowed = super().__exit__(kind, error, traceback)
        if swallowed and error is not None:
            note_swallowed(error, depth=2)
        return swallowed
