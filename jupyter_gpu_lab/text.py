"""Reads files that people save from editors and spreadsheets."""

import json
import math
import re
from pathlib import Path

from .errors import OptionError
from .resources import format_size

_MAX_BYTES = 2**20
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNICODE = ("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be")
# Western and Cyrillic Windows. A few accented letters are too little to choose among more.
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251")
# Zero-width spaces, direction marks and later BOMs, in UTF-8. They come along with pasted text.
_INVISIBLE = re.compile("\u200b|\u200e|\u200f|\u2060|(?!^)\ufeff".encode())


def read_text(path: Path, max_bytes: int = _MAX_BYTES, lenient: bool = False) -> str:
    """Code, with Unix line ends, from UTF-8, UTF-16 or UTF-32.

    No guess is made, since a wrong one would run other code than was written: JSON's rule tells
    these three apart by their first bytes, and any other encoding is refused.

    `lenient` is for lists of which only the ASCII counts, such as rosters. It takes any code page,
    and may get the other letters wrong.
    """
    data = _read_bytes(path, max_bytes)
    if lenient:
        # Latin-1 decodes any bytes, and with no threshold no reading is too odd to be taken.
        return _best_reading(path, data, (*_ENCODINGS, "latin_1"), threshold=math.inf)
    try:
        return _checked(path, data.decode(json.detect_encoding(data)))
    except UnicodeError:
        raise _not_utf8(path) from None


def read_prose(path: Path) -> str:
    """Text that is shown to people, from Unicode, or Windows' Western or Cyrillic code page."""
    return _best_reading(path, _read_bytes(path, _MAX_BYTES), _ENCODINGS, threshold=0.4)


def _best_reading(path: Path, data: bytes, encodings: tuple[str, ...], threshold: float) -> str:
    """The reading that looks most like language. One odder than `threshold` is ruled out.

    UTF-8 comes first. Other text is hardly ever valid UTF-8 by chance, but the library does not
    count that, and takes a short list of names in several alphabets for a code page.
    """
    from charset_normalizer import from_bytes  # a job's image does not have it

    readings = from_bytes(
        _INVISIBLE.sub(b"", data),  # they would count against UTF-8
        cp_isolation=list(encodings),
        threshold=threshold,
        preemptive_behaviour=False,  # "encoding: ..." in a cell or a comment declares nothing
    )
    as_utf8 = (each for each in readings if each.encoding == "utf_8" and b"\0" not in data)
    reading = next(as_utf8, readings.best())
    if reading is None:
        raise _not_utf8(path)
    return _checked(path, str(reading)).replace("\ufeff", "").rstrip("\x1a")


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


def _checked(path: Path, text: str) -> str:
    if "\0" in text:
        raise OptionError(f"{path} is not text. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def _not_utf8(path: Path) -> OptionError:
    return OptionError(f"{path} is not UTF-8 text. Save it as UTF-8.")
