"""The patterns of COPY and of .dockerignore. They are Go's, and differ from git's."""

import posixpath
import re

from ...errors import OptionError

_PART = re.compile(r"\*\*/?|\[\^?(?:\\.|[^\]])+\]|\\?.", re.S)


def has_wildcard(text: str) -> bool:
    return bool(re.search(r"[*?[]", text))


def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile("".join(map(_regex, _PART.findall(pattern))), re.S)
    except re.error:
        raise OptionError(f"{pattern} is not a valid pattern.") from None


def _regex(part: str) -> str:
    if part == "[":
        return part  # never closed, which fails
    if part[0] == "[":
        return "[" + re.sub(r"\\(.)|(\[)", lambda m: re.escape(m[1] or m[2]), part[1:])
    wild = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    return wild.get(part) or re.escape(part[-1])


class Ignored:
    """A .dockerignore. Patterns start at the top, and the last one that matches decides."""

    def __init__(self, text: str = "") -> None:
        self._rules: list[tuple[re.Pattern[str], bool]] = []
        self._exceptions: list[str] = []
        for line in text.split("\n"):
            if line.strip() and not line.startswith("#"):
                is_exception = line.strip().startswith("!")
                pattern = posixpath.normpath(line.strip().removeprefix("!").strip()).lstrip("/")
                self._rules.append((compiled(pattern), not is_exception))
                self._exceptions += [pattern] * is_exception

    def __contains__(self, path: str) -> bool:
        """A pattern that matches a folder matches all that is in it."""
        parts = path.split("/")
        names = ["/".join(parts[: count + 1]) for count in range(len(parts))]
        matching = (hides for rule, hides in self._rules[::-1] if any(map(rule.fullmatch, names)))
        return next(matching, False)

    def hides_all_of(self, folder: str) -> bool:
        """So that a large data set need not be walked."""
        starts = [re.split(r"[*?[\\]", each)[0] for each in self._exceptions]
        inside = folder + "/"
        return folder in self and not any(
            start.startswith(inside) or inside.startswith(start) for start in starts
        )
