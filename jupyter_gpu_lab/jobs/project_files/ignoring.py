"""Git's rules for what to ignore, also where there is no repository and no git."""

import os
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from ...debug import suppress
from ...text import read_text


class _Pattern:
    """One line. Git tries it on each entry as it walks, where pathspec also matches all below one.

    So `!src` would take all of src back in. Hence the care for which part of a path is tried.
    """

    def __init__(self, folder: Path, line: str) -> None:
        self.is_exception = line.startswith("!")
        self._is_for_folders = line.rstrip().endswith("/")
        glob = line.rstrip().removesuffix("/") if self._is_for_folders else line
        self._folder, self._glob = folder, glob.removeprefix("!")
        self._spec = GitIgnoreSpec.from_lines([self._glob])

    def matches(self, path: Path, is_folder: bool) -> bool:
        if self._is_for_folders and not is_folder:
            return False
        if "/" not in self._glob:
            return self._spec.match_file(path.name)
        inside = path.relative_to(self._folder)
        has_depth = "**" in self._glob or len(inside.parts) == self._glob.strip("/").count("/") + 1
        return has_depth and self._spec.match_file(inside)


@dataclass(frozen=True)
class Rules:
    patterns: tuple[_Pattern, ...] = ()  # a later one overrides

    @classmethod
    def around(cls, folder: Path) -> "Rules":
        """The user's own, and those of the folders above it in its repository."""
        root = next(
            (each for each in (folder, *folder.parents) if (each / ".git").exists()), folder
        )
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        rules = cls()._with(root, settings / "git/ignore")._with(root, root / ".git/info/exclude")
        above = root
        for name in folder.relative_to(root).parts:
            rules = rules.inside(above)
            above /= name
            if rules.ignores(above, is_folder=True):
                return cls()  # then it is no part of that repository
        return rules

    def inside(self, folder: Path) -> "Rules":
        return self._with(folder, folder / ".gitignore")

    def _with(self, folder: Path, file: Path) -> "Rules":
        if not file.is_file():
            return self
        patterns = []
        for line in read_text(file, lenient=True).split("\n"):
            with suppress(ValueError):  # git too takes a malformed pattern to match nothing
                if line.strip() and not line.startswith("#"):
                    patterns.append(_Pattern(folder, line))
        return Rules((*self.patterns, *patterns))

    def ignores(self, path: Path, is_folder: bool) -> bool:
        """For a path whose folders are not ignored."""
        last = next((p for p in reversed(self.patterns) if p.matches(path, is_folder)), None)
        return last is not None and not last.is_exception
