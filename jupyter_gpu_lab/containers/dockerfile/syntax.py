"""Splits a Dockerfile into instructions, as BuildKit does."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...debug import suppress
from ...errors import OptionError, suggest

KEYWORDS = (
    *("ADD", "ARG", "CMD", "COPY", "ENTRYPOINT", "ENV", "EXPOSE", "FROM", "HEALTHCHECK", "LABEL"),
    *("MAINTAINER", "ONBUILD", "RUN", "SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"),
)
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(.+?)\s*", re.I)
_FLAG = re.compile(r"""--([\w-]+)(?:=((?:"[^"]*"|'[^']*'|\S)*))?(?:\s+|$)""")
_HEREDOC = re.compile(r"\d*<<(-?)\s*([^<]+)")

_Lines = Iterator[tuple[int, str]]


class LineError(OptionError):
    """It names its line already."""


@dataclass(frozen=True)
class Heredoc:
    marker: str  # the word that opens it, such as <<-"EOF"
    name: str
    raw: str

    @property
    def text(self) -> str:
        strips_tabs = self.marker.lstrip("0123456789").startswith("<<-")
        return re.sub(r"(?m)^\t+", "", self.raw) if strips_tabs else self.raw

    @property
    def expands(self) -> bool:
        return not re.search("['\"]", self.marker)


@dataclass
class Instruction:
    file: str
    line: int
    escape: str
    keyword: str
    text: str = ""  # what follows the flags
    flags: list[tuple[str, str]] = field(default_factory=list)
    heredocs: list[Heredoc] = field(default_factory=list)

    def __str__(self) -> str:
        flags = [f"--{name}={value}".removesuffix("=") for name, value in self.flags]
        return " ".join([self.keyword, *flags, *self.text.split()])

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors in the block are given this line."""
        try:
            yield
        except LineError:
            raise
        except (OptionError, OSError) as error:
            raise LineError(f"{self.file}, line {self.line}: {error}") from None

    def as_list(self) -> list[str] | None:
        """The exec form's words. What is no JSON is the shell form, for Docker too."""
        found = None
        with suppress(ValueError, RecursionError):
            found = json.loads(self.text)
        if not isinstance(found, list):
            return None
        if not all(isinstance(each, str) and "\0" not in each for each in found):
            raise OptionError(f"{self.keyword}'s list must hold only text in double quotes.")
        return found

    def words(self) -> list[str]:
        """Split at the spaces outside quotes. Quotes and escapes stay, for `words.expand`."""
        mark = re.escape(self.escape)
        return re.findall(rf"""(?:{mark}.|'[^']*'|"(?:{mark}.|[^"{mark}])*"|\S)+""", self.text)


def parse(text: str, file: str) -> list[Instruction]:
    """`text` has Unix line ends. `file` is its name in errors."""
    if "\0" in text:
        raise OptionError(f"{file} is not text.")
    escape = _escape_of(text, file)
    lines = enumerate(text.split("\n"), 1)
    found = []
    for number, line in lines:
        if not _is_blank(line):
            instruction = Instruction(file, number, escape, "")
            with instruction.blamed():
                _fill(instruction, _joined(line, lines, escape), lines)
            found.append(instruction)
    return found


def _escape_of(text: str, file: str) -> str:
    """From the parser directives, which end at the first line that is none."""
    escape = "\\"
    for number, line in enumerate(text.split("\n"), 1):
        if not (match := _DIRECTIVE.fullmatch(line)):
            break
        name, value = match[1].lower(), match[2]
        with Instruction(file, number, escape, "").blamed():
            if name == "escape":
                if value not in ("\\", "`"):
                    raise OptionError("The escape character must be \\ or `.")
                escape = value
            elif name == "syntax" and not re.search(r"(^|/)docker/dockerfile\b", value):
                raise OptionError(f"Only Docker's own syntax can be built, and not {value}.")
    return escape


def _is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _joined(line: str, lines: _Lines, escape: str) -> str:
    """With its continuation lines. Comments and empty lines among those are dropped."""
    mark = re.escape(escape)
    goes_on = re.compile(rf"(?<!{mark}){mark}[ \t]*$")
    parts = []
    while match := goes_on.search(line):
        parts.append(line[: match.start()])
        line = next((each for _, each in lines if not _is_blank(each)), "")
    return "".join([*parts, line]).strip()


def _fill(instruction: Instruction, line: str, lines: _Lines) -> None:
    word, rest = [*line.split(None, 1), "", ""][:2]
    instruction.keyword = keyword = word.upper()
    if keyword not in KEYWORDS:
        hint = suggest(word, KEYWORDS) or " Does the line above lack its closing backslash?"
        raise OptionError(f"{word[:60]!r} is not an instruction.{hint}")
    while match := _FLAG.match(rest):
        instruction.flags.append((match[1], match[2] or ""))
        rest = rest[match.end() :]
    if not rest:
        raise OptionError(f"{keyword} needs an argument.")
    instruction.text = rest
    if keyword in ("RUN", "COPY", "ADD") and instruction.as_list() is None:
        instruction.heredocs = [_heredoc(each, lines) for each in _markers(instruction.words())]


def _markers(words: list[str]) -> list[str]:
    """The words that open heredocs. `<< EOF` is one too."""
    joined = [
        word + following if re.fullmatch(r"\d*<<-?", word) else word
        for word, following in zip(words, [*words[1:], ""], strict=True)
    ]
    return [word for word in joined if _HEREDOC.fullmatch(word)]


def _heredoc(marker: str, lines: _Lines) -> Heredoc:
    match = _HEREDOC.fullmatch(marker)
    assert match
    try:
        [name] = shlex.split(match[2])
    except ValueError:
        raise OptionError(f"{marker} does not name the end of a heredoc.") from None
    body: list[str] = []
    for _, line in lines:
        if (line.lstrip("\t") if match[1] else line) == name:
            return Heredoc(marker, name, "".join(body))
        body.append(line + "\n")
    raise OptionError(f"The heredoc has no end. Close it with a line that is just {name}.")
