"""Reads files that people save from editors and spreadsheets, and writes CSV for the latter."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

from .errors import OptionError
from .resources import format_size

_MAX_BYTES = 2**20
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Western and Cyrillic Windows. A few accented letters are too little to choose among more.
_CODE_PAGES = ("cp1252", "cp1251")
# On the library's scale. Cyrillic that is read as Western is odder; a mix of scripts is less so.
_TOO_ODD = 0.6


def read_text(path: Path, max_bytes: int = _MAX_BYTES, lenient: bool = False) -> str:
    """Code, with Unix line ends, from UTF-8, UTF-16 or UTF-32.

    Any other encoding is refused, since a wrong guess would run other code than was written.
    `lenient` is for lists of which only the ASCII counts, such as rosters. It takes any code page,
    and may get the other letters wrong.
    """
    if not lenient:
        return _decoded(path, max_bytes, ())
    return _without_marks(_decoded(path, max_bytes, (*_CODE_PAGES, "latin_1")))


def read_prose(path: Path) -> str:
    """Text that is shown to people, from Unicode, or Windows' Western or Cyrillic code page."""
    return _without_marks(_decoded(path, _MAX_BYTES, _CODE_PAGES, _TOO_ODD))


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A text that a spreadsheet would take for a formula is marked as text. None is empty."""
    lines = []
    for row in rows:
        line = io.StringIO()
        # The writer quotes only the line ends that it is told of, and a cell may hold either.
        csv.writer(line, lineterminator="\r\n").writerow(map(_as_no_formula, row))
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def _as_no_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell


def _decoded(
    path: Path, max_bytes: int, code_pages: tuple[str, ...], too_odd: float = math.inf
) -> str:
    """The file as Unicode if it is valid so, or else in the code page that fits it best.

    JSON's rule says which of Unicode's encodings the first bytes allow. Other text is hardly ever
    valid UTF-8 by chance, but the library's ranking does not count that: its `best()` alone takes
    a title such as "ÄÖÜ" for Cyrillic.
    """
    from charset_normalizer import from_bytes  # a job's image does not have it

    data = _read_bytes(path, max_bytes)
    readings = from_bytes(
        data,
        cp_isolation=[json.detect_encoding(data).removesuffix("-sig"), *code_pages],
        threshold=too_odd,
        preemptive_behaviour=False,  # "encoding: ..." in a comment declares nothing
    )
    reading = min(readings, key=lambda each: not each.encoding.startswith("utf"), default=None)
    if reading is None:
        raise OptionError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if "\0" in str(reading):
        raise OptionError(f"{path} is not text. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", str(reading))


def _without_marks(text: str) -> str:
    """Joined files have a BOM in the middle, and old programs end a file with Ctrl-Z."""
    return text.replace("\ufeff", "").rstrip("\x1a")


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise OptionError(f"{path} is not a file.")
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise OptionError(f"{path} is over the limit of {format_size(max_bytes)}.")
    if data.startswith(_WORKBOOKS):
        raise OptionError(f"{path} is an office document or an archive. Save it as CSV or text.")
    return data
