"""Tells a request for our help from a `--help` that is meant for the user's program."""

from collections.abc import Sequence

from ...errors import OptionError
from .parser import parse_words


def is_help(word: str) -> bool:
    return word == "-h" or word.lower() == "--help"


def asks_for_help(words: Sequence[str]) -> bool:
    """Whether a submit's line has it among the options, before any script or command."""
    position = next((n for n, word in enumerate(words) if is_help(word)), None)
    if position is None or "--" in words[:position]:
        return False
    try:
        return not parse_words(words[:position]).command
    except OptionError:
        return False  # parsing the whole line will say what is wrong
