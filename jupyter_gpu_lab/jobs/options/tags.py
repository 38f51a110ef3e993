"""Reads the tags of `--tag`, and those that are given later."""

import re
import unicodedata
from collections.abc import Iterable, Sized

from ...errors import OptionError

MAX_TAGS = 32
MAX_TAG = 64


def tags_in(given: object) -> list[str]:
    """From a text with commas between them, or from several. Case does not tell two apart."""
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    found: dict[str, str] = {}
    for text in texts:
        if type(text) not in (int, float) and not isinstance(text, str):
            raise OptionError(f"A tag is text, not a {type(text).__name__}.")
        parts = re.split("[,，]", unicodedata.normalize("NFC", str(text)).replace("\ufeff", ""))
        if not (tags := [" ".join(part.split()) for part in parts if part.strip()]):
            raise OptionError("A tag cannot be empty.")
        for tag in tags:
            if len(tag) > MAX_TAG:
                raise OptionError(f"A tag can have at most {MAX_TAG} characters. Use a note.")
            if any(unicodedata.category(char) in ("Cc", "Cs") for char in tag):
                raise OptionError("A tag cannot hold control characters. Take them out.")
            found.setdefault(tag.casefold(), tag)
    return list(found.values())


def check_count(tags: Sized) -> None:
    if len(tags) > MAX_TAGS:
        raise OptionError(f"A run can have at most {MAX_TAGS} tags. Remove some.")
