"""Reads files that people save from editors and spreadsheets."""

import json
import re
from pathlib import Path

from .errors import OptionError
from .resources import format_size

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_text(path: Path, max_bytes: int = 2**20, lenient: bool = False) -> str:
    """With Unix line ends, from UTF-8 or UTF-16.

    `lenient` also takes a Western Windows code page and stray marks. It is a guess: not for code.
    """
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
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        if not lenient:
            raise OptionError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise OptionError(f"{path} is not text. Save it as UTF-8.")
    text = re.sub(r"\r\n?", "\n", text)
    return text.replace("\ufeff", "").rstrip("\x1a") if lenient else text
