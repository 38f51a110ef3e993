"""Finds and copies files in a folder that stands for `/`. No link leads out of it."""

import os
import posixpath
import shutil
import stat
import tarfile
from pathlib import Path

from ...errors import OptionError
from .wildcards import compiled, has_wildcard

_MAX_LINKS = 40


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.links: set[Path] = set()  # those that `find` has followed

    def find(self, path: str) -> Path:
        """Where that path leads, with its links followed. It need not exist."""
        here, todo, followed = self.root, path.split("/")[::-1], 0
        while todo:
            name = todo.pop()
            if name == "..":
                here = here if here == self.root else here.parent
            elif (here / name).is_symlink():
                if (followed := followed + 1) > _MAX_LINKS:
                    raise OptionError(f"{path} is a link that leads in a circle.")
                self.links.add(here / name)
                target = os.readlink(here / name)
                here = self.root if target.startswith("/") else here
                todo += target.split("/")[::-1]
            else:
                here /= name
        return here

    def matches(self, source: str) -> list[str]:
        """The paths that one of COPY's sources names."""
        found = ["/"]
        for part in filter(None, posixpath.normpath("/" + source).split("/")):
            if has_wildcard(part):
                fits = compiled(part).fullmatch
                found = [
                    posixpath.join(path, name)
                    for path in found
                    if self.find(path).is_dir()
                    for name in sorted(filter(fits, os.listdir(self.find(path))))
                ]
            else:
                found = [posixpath.join(path, part) for path in found]
        return [path for path in found if self.find(path).exists()]

    def make_folder(self, path: str) -> Path:
        """With its parents. It is left writable, as any folder is for root."""
        folder = self.find(path)
        if not folder.is_dir():
            if folder.exists():
                raise OptionError(f"{path} is a file in the image, and cannot become a folder.")
            self.make_folder("/" + str(folder.parent.relative_to(self.root)))
            folder.mkdir(0o755)
        _allow(folder, stat.S_IRWXU)
        return folder

    def make_room(self, path: str) -> Path:
        """The place for a new file. A file or link that is there is removed, not written to."""
        target = self.make_folder(posixpath.dirname(path)) / posixpath.basename(path)
        if target.is_dir() and not target.is_symlink():
            raise OptionError(f"{path} is a folder in the image, and cannot become a file.")
        target.unlink(missing_ok=True)
        return target

    def read(self, path: str) -> str:
        """Empty if there is no such file."""
        file = self.find(path)
        return os.fsdecode(file.read_bytes()) if file.is_file() else ""

    def write(self, path: str, text: str, mode: int = 0o644) -> None:
        target = self.make_room(path)
        target.write_bytes(text.encode(errors="surrogateescape"))
        target.chmod(mode)

    def copy(self, source: Path, path: str, mode: int | None = None) -> None:
        """A folder is merged with one that is there, which keeps its own mode."""
        status = source.lstat()
        if stat.S_ISDIR(status.st_mode):
            is_new = not self.find(path).exists()
            target = self.make_folder(path)
            for each in source.iterdir():
                self.copy(each, posixpath.join(path, each.name), mode)
            if is_new:
                target.chmod(stat.S_IMODE(status.st_mode) if mode is None else mode)
        elif stat.S_ISLNK(status.st_mode):
            self.make_room(path).symlink_to(os.readlink(source))
        elif stat.S_ISREG(status.st_mode):
            target = self.make_room(path)
            shutil.copy2(source, target)
            if mode is not None:
                target.chmod(mode)

    def unpack(self, archive: Path, folder: str) -> None:
        """A tar file. Its own extraction would take absolute links for the host's."""

        def inside(name: str) -> str:
            return posixpath.normpath(folder.rstrip("/") + posixpath.normpath("/" + name))

        with tarfile.open(archive) as members:
            for member in members:
                path = inside(member.name.lstrip("/"))
                if member.isdir():
                    self.make_folder(path).chmod(member.mode | stat.S_IRWXU)
                elif member.issym():
                    self.make_room(path).symlink_to(member.linkname)
                elif member.islnk():
                    self.make_room(path).hardlink_to(self.find(inside(member.linkname)))
                elif member.isfile() and (content := members.extractfile(member)):
                    target = self.make_room(path)
                    with target.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    target.chmod(member.mode)
                    os.utime(target, (member.mtime, member.mtime))

    def open_to_owner(self) -> None:
        """Outside the container we are not root, and have to read and remove all of it."""
        _allow(self.root, stat.S_IRWXU)
        for folder, folders, files in os.walk(self.root):
            for name in folders:
                _allow(Path(folder, name), stat.S_IRWXU)
            for name in files:
                _allow(Path(folder, name), stat.S_IRUSR)


def _allow(path: Path, bits: int) -> None:
    mode = path.lstat().st_mode
    if mode & bits != bits and not stat.S_ISLNK(mode):
        path.chmod(stat.S_IMODE(mode) | bits)


def is_archive(path: Path) -> bool:
    """Whether ADD unpacks it. Docker goes by the content, not by the name."""
    with path.open("rb") as file:
        if file.read(4) == b"\x28\xb5\x2f\xfd":
            raise OptionError(f"ADD cannot unpack {path.name}. COPY it, and RUN tar.")
    try:
        with tarfile.open(path) as members:
            return members.next() is not None
    except (tarfile.TarError, EOFError):
        return False
