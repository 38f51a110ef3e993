"""Regular expressions that cost nothing until they are used."""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = vars(self)[name] = getattr(re.compile(self.pattern, self._flags), name)
        return found


def lazy_pattern(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """`re.compile`, put off until a method is called.

    For the top level of a module that every job or first submit imports. Python keeps no compiled
    pattern on disk, and most of ours are for cases that a given cell does not have.
    """
    return cast(re.Pattern[AnyStr], _LazyPattern(pattern, flags))
