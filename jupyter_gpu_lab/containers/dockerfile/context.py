"""The files that a build takes from its context. They are kept as they are at the submit."""

import os
import tarfile
from pathlib import Path

from ...errors import OptionError
from ...resources import format_size
from ...store.files import open_private
from ...text import read_text
from .trees import Tree
from .wildcards import Ignored, has_wildcard

MAX_BYTES, MAX_FILES = 20 * 2**30, 200_000


class Context:
    """`home` is where the job's folder will be."""

    def __init__(self, folder: Path, dockerfile: Path, home: Path) -> None:
        self._tree, self._home = Tree(folder.resolve()), home.resolve()
        lists = [Path(f"{dockerfile}.dockerignore"), folder / ".dockerignore"]
        self._ignored = Ignored(next((read_text(each) for each in lists if each.is_file()), ""))
        self._kept: set[Path] = set()
        self._bytes = 0

    def keep(self, source: str) -> int:
        """All that one of COPY's sources names. Gives the number of its matches."""
        tree, found = self._tree, 0
        matches = tree.matches(source)
        for path in matches:
            tree.links.clear()
            target = tree.find(path)
            if not any(map(self._is_ignored, tree.links)) and self._keep(target):
                self._kept |= tree.links
                found += 1
        if not found and not has_wildcard(source):
            reason = "is left out by .dockerignore" if matches else f"is not in {tree.root}"
            raise OptionError(
                f"{source} {reason}. A build sees only its context, which --context can name."
            )
        return found

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._tree.root))

    def _is_ignored(self, path: Path) -> bool:
        return path != self._tree.root and self._name(path) in self._ignored

    def _keep(self, path: Path) -> bool:
        """Whether any of it is kept."""
        is_wanted = not self._is_ignored(path)
        if path.is_dir() and not path.is_symlink():
            if not is_wanted and self._ignored.hides_all_of(self._name(path)):
                return False
            if path == self._home:
                if is_wanted:
                    raise OptionError(
                        f"That would copy your jobs. Add {self._name(path)} to .dockerignore."
                    )
                return False
            is_wanted = sum(map(self._keep, path.iterdir())) > 0 or is_wanted
        if is_wanted and path not in self._kept:
            self._kept.add(path)
            self._bytes += path.lstat().st_size
            if self._bytes > MAX_BYTES or len(self._kept) > MAX_FILES:
                raise OptionError(
                    f"A build copies at most {format_size(MAX_BYTES)} and {MAX_FILES:,} files. "
                    "Leave data out with .dockerignore: a job reads it from your folders."
                )
        return is_wanted

    def write(self, archive: Path) -> None:
        """As one file, which spares a quota of files. The folders above each come with it."""
        root = self._tree.root
        above = {up for path in self._kept for up in path.parents if up.is_relative_to(root)}
        with (
            open(open_private(archive, os.O_WRONLY | os.O_TRUNC), "wb") as file,
            tarfile.open(archive, fileobj=file, mode="w") as members,
        ):
            for path in sorted((self._kept | above) - {root}):
                try:
                    members.add(path, self._name(path), recursive=False)
                except PermissionError:
                    raise OptionError(f"Cannot read {path}. Add it to .dockerignore.") from None
            file.flush()
            os.fsync(file.fileno())
