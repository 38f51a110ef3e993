"""Docker's own quoting and variables, which apply outside RUN, CMD and ENTRYPOINT."""

import re
from collections.abc import Callable

from ...errors import OptionError

# At the submit, the base image is unread. This stands for what depends on its variables.
UNKNOWN = "\0"
Lookup = Callable[[str], str | None]

_NAME = re.compile(r"\d+|[@*#?$!-]|\w*")
_OPERATOR = re.compile(r":?[-+?]|##?|%%?|//?|\}")


def expand(text: str, lookup: Lookup, escape: str = "\\", quotes: bool = True) -> str:
    """Without `quotes`, as in a heredoc, they are characters like any other."""
    try:
        return _Reader(text, lookup, escape, quotes).until("")
    except RecursionError:
        raise OptionError("Its variables are nested too deeply.") from None


class _Reader:
    def __init__(self, text: str, lookup: Lookup, escape: str, quotes: bool) -> None:
        self._text, self._lookup, self._escape, self._quotes = text, lookup, escape, quotes
        self._at = 0

    def _next(self, closing: str = "") -> str:
        """The next character, or nothing at the end, unless `closing` is still owed."""
        if closing and self._at >= len(self._text):
            raise OptionError(f"{self._text[:200]} lacks its closing {closing}.")
        self._at += 1
        return self._text[self._at - 1 : self._at]

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def until(self, closing: str, keeps_escapes: bool = False) -> str:
        parts = []
        while (character := self._next(closing)) != closing:
            if character == "$":
                parts.append(self._variable())
            elif character == "'" and self._quotes:
                parts += iter(lambda: self._next("'"), "'")
            elif character == '"' and self._quotes:
                parts.append(self._double_quoted())
            elif character == self._escape:
                parts.append(character * keeps_escapes + self._next())
            else:
                parts.append(character)
        return "".join(parts)

    def _double_quoted(self) -> str:
        parts = []
        while (character := self._next('"')) != '"':
            if character == "$":
                character = self._variable()
            elif character == self._escape and self._text.startswith(
                ('"', "$", self._escape), self._at
            ):
                character = self._next()
            parts.append(character)
        return "".join(parts)

    def _variable(self) -> str:
        if not self._text.startswith("{", self._at):
            name = self._take(_NAME)
            return (self._lookup(name) or "") if name else "$"
        self._next()
        name, operator = self._take(_NAME), self._take(_OPERATOR)
        if not name or not operator:
            raise OptionError(
                f"{self._text[:200]} has a substitution that Docker does not know. "
                "Write ${NAME}, or such as ${NAME:-default}."
            )
        value = self._lookup(name)
        if operator == "}":
            return value or ""
        pattern = self.until("/", True) if operator[0] == "/" else ""
        word = self.until("}", operator[0] in "#%/")
        if UNKNOWN in (value or ""):
            return UNKNOWN
        if operator[0] == "/":
            count = 1 if operator == "/" else 0
            return re.sub(_regex(pattern), lambda _: word, value or "", count=count)
        if operator[0] in "#%":
            return UNKNOWN if UNKNOWN in word else _trimmed(value or "", operator, word)
        return _defaulted(name, value, operator, word)


def _defaulted(name: str, value: str | None, operator: str, word: str) -> str:
    is_set = bool(value) if operator[0] == ":" else value is not None
    if operator[-1] == "+":
        return word if is_set else ""
    if not is_set and operator[-1] == "?":
        raise OptionError(f"{name}: {word or 'it must be set'}. Give --build-arg {name}=VALUE.")
    return (value or "") if is_set else word


def _regex(pattern: str) -> str:
    """Docker's patterns here have * and ?, but no brackets."""
    wild = {"*": ".*", "?": "."}
    parts = re.findall(r"\\?.", pattern, re.S)
    return "(?s)" + "".join(wild.get(part) or re.escape(part[-1]) for part in parts)


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """A doubled operator takes off the longest match, and a single one the shortest."""
    matches, size = re.compile(_regex(pattern)).fullmatch, len(value)
    for length in range(size, -1, -1) if len(operator) == 2 else range(size + 1):
        if operator[0] == "#" and matches(value[:length]):
            return value[length:]
        if operator[0] == "%" and matches(value[size - length :]):
            return value[: size - length]
    return value
