"""Reads options from words, or from a function's keywords."""

from collections.abc import Sequence

from .table import from_keywords, keyword_hint, options_help, parse_words

__all__ = ["asks_for_help", "from_keywords", "keyword_hint", "options_help", "parse_words"]


def asks_for_help(words: Sequence[str]) -> bool:
    return bool(words) and words[0] in ("-h", "--help")
