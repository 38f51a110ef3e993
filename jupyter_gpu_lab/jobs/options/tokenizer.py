"""Splits an option line into words. What `$name` or `{expression}` gives is always one word."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ...debug import without_urls
from ...errors import OptionError

_QUOTES = {"'": "'", '"': '"', "“": "”", "‘": "’"}
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_ESCAPES = tuple("\\" + char for char in "\\\"'${ ")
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
            is_sweep = words[-1:] in (["--sweep"], ["--search"])
            is_sweep |= line.startswith(("--sweep=", "--search="), at)
            word, at = _word(line, at, namespace, is_sweep and "--" not in words)
            # Word processors turn two hyphens into a dash.
            words.append(re.sub("^[–—](?=[a-z]{3})", "--", word))
    return words


def _word(line: str, at: int, namespace: Mapping | None, is_sweep: bool) -> tuple[str, int]:
    """The word that begins at `at`, and where it ends."""
    word, closing = "", None  # the quote that we are waiting for
    while at < len(line) and (closing or not line[at].isspace()):
        char = line[at]
        if char == closing:
            closing, text, at = None, "", at + 1
        elif closing is None and char in _QUOTES:
            closing, text, at = _QUOTES[char], "", at + 1
        elif closing != "'" and line.startswith(_ESCAPES, at):
            text, at = line[at + 1], at + 2
        elif is_sweep:
            text, at = _part_of_sweep(line, at, is_quoted=closing is not None)
        elif namespace is not None and closing not in ("'", "’"):
            text, at = _expanded(line, at, namespace)
        else:
            text, at = char, at + 1
        word += text
    if closing:
        raise OptionError(f"A quote is not closed in: {without_urls(line.strip())}")
    return word, at


def _part_of_sweep(line: str, at: int, is_quoted: bool) -> tuple[str, int]:
    """A sweep's values are not expanded: it evaluates them itself, to objects and not to text.
    They run on over the spaces in brackets, and over one after a comma unless an option follows."""
    if line[at] in _BRACKETS and not is_quoted:
        end = _matching(line, at)
        return line[at:end], end
    if line.startswith(", ", at) and not line.startswith(", -", at):
        return ",", at + 2
    return line[at], at + 1


def _expanded(line: str, at: int, namespace: Mapping) -> tuple[str, int]:
    """The text that what begins at `at` stands for, and where that ends."""
    if line.startswith(("$$", "{{", "}}"), at):
        return line[at], at + 2
    if match := _VARIABLE.match(line, at):
        return _variable(match, namespace)
    if line[at] == "{":
        end = _matching(line, at)
        return _evaluate(line[at:end], namespace), end
    return line[at], at + 1


def _matching(line: str, start: int) -> int:
    """Just past the bracket that closes the one at `start`. Those in strings do not count."""
    depth = 0
    for match in re.finditer(r"""'[^']*'|"[^"]*"|[][(){}]""", line[start:]):
        if match[0] in _BRACKETS:
            depth += 1
        elif match[0] in _BRACKETS.values():
            depth -= 1
        if depth == 0:
            return start + match.end()
    raise OptionError(f"A {line[start]} is not closed in: {without_urls(line.strip())}")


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
