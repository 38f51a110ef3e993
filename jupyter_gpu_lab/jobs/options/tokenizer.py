"""Splits an option line into words. What `$name` or `{expression}` gives is always one word."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ...errors import OptionError

_QUOTES = {"'": "'", '"': '"', "“": "”", "‘": "’"}
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_VARIABLE = re.compile(r"\$(?:([^\W\d]\w*(?:\.[^\W\d]\w*)*)|\{(\w+)\})")


def split_line(line: str, namespace: Mapping[str, Any] | None = None) -> list[str]:
    """Without a namespace nothing is expanded. Nor is anything in single quotes."""
    words: list[str] = []
    at = 0
    while at < len(line):
        if line[at].isspace():
            at += 1
        elif line.startswith("#SBATCH", at):  # pasted from a batch file
            at += len("#SBATCH")
        elif line[at] == "#":
            break
        else:
            is_sweep = words[-1:] == ["--sweep"] or line.startswith("--sweep=", at)
            word, at = _word(line, at, namespace, is_sweep and "--" not in words)
            # Word processors turn two hyphens into a dash.
            words.append(re.sub("^[–—](?=[a-z]{3})", "--", word))
    return words


def _word(line: str, at: int, namespace: Mapping | None, is_sweep: bool) -> tuple[str, int]:
    word, closing = "", None
    while at < len(line) and (closing or not line[at].isspace()):
        char, end = line[at], at + 1
        expands = namespace is not None and closing not in ("'", "’")
        if char == closing or (closing is None and char in _QUOTES):
            closing, char = (None if closing else _QUOTES[char]), ""
        elif char == "\\" and closing != "'" and line[end : end + 1] in tuple("\\\"'${ "):
            char, end = line[end], end + 1
        elif is_sweep:
            # Its values are an expression, which the sweep evaluates to objects, not text.
            if char in _BRACKETS and closing is None:
                char = line[at : (end := _matching(line, at))]
            elif char == "," and line[end : end + 1] == " " and line[end + 1 : end + 2] != "-":
                end += 1
        elif expands and line[at : at + 2] in ("$$", "{{", "}}"):
            end += 1
        elif expands and (match := _VARIABLE.match(line, at)):
            char, end = _variable(match, namespace or {})
        elif expands and char == "{":
            char = _evaluate(line[at : (end := _matching(line, at))], namespace or {})
        word, at = word + char, end
    if closing:
        raise OptionError(f"A quote is not closed in: {line.strip()}")
    return word, at


def _matching(line: str, start: int) -> int:
    depth = 0
    for match in re.finditer(r"""'[^']*'|"[^"]*"|[][(){}]""", line[start:]):
        depth += (match[0] in _BRACKETS) - (match[0] in _BRACKETS.values())
        if depth == 0:
            return start + match.end()
    raise OptionError(f"A {line[start]} is not closed in: {line.strip()}")


def _variable(match: re.Match, namespace: Mapping) -> tuple[str, int]:
    name, *attributes = (match[1] or match[2]).split(".")
    end = match.end() - sum(len(each) + 1 for each in attributes)
    if name not in namespace and name not in os.environ:
        raise OptionError(f"${name} is not defined. To keep it as text, put it in single quotes.")
    value = namespace[name] if name in namespace else os.environ[name]
    for attribute in attributes:  # in `$name.csv`, the rest is text
        if not hasattr(value, attribute) or callable(getattr(value, attribute)):
            break
        value, end = getattr(value, attribute), end + len(attribute) + 1
    return str(value), end


def _evaluate(field: str, namespace: Mapping) -> str:
    try:
        return eval(f'f"""{field}"""', dict(namespace))  # the user's own code, in their kernel
    except Exception as error:
        raise OptionError(
            f"Cannot expand {field} ({type(error).__name__}: {error}). "
            "To keep it as text, put it in single quotes."
        ) from None
