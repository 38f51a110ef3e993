"""Checksums of a job's cell as it was submitted, by which a page tells that it has been edited."""

import re
import zlib
from pathlib import Path

from ..stored import StoredJob
from .origins import recorded_origin
from .records import Checksums

_MOST_KNOWN = 2000
_known: dict[Path, Checksums] = {}  # by folder


def checksum(text: str) -> int:
    """Blank lines, and spaces at a line's end, do not count. As `checksum` in card/edits.ts."""
    lines = (line.rstrip(" \t") for line in re.split(r"[\r\n]", text))
    return zlib.crc32("\n".join(filter(None, lines)).encode(errors="replace"))


def checksums(job: StoredJob) -> Checksums:
    if known := _known.get(job.folder.path):
        return known
    origin, spec = recorded_origin(job), job.spec
    is_from_template = bool(spec.template and spec.variables)
    found = Checksums(
        cell=origin.get("checksum") if isinstance(origin, dict) else None,
        code=checksum(spec.source) if spec.kind == "cell" and not is_from_template else None,
    )
    if origin:  # which is written a moment after the job is
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        _known[job.folder.path] = found
    return found
