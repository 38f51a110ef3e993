"""Whose an allocation is, as its folder records it."""

from dataclasses import asdict, dataclass, fields

from .files import read_cache
from .folder import JobFolder


@dataclass(frozen=True)
class Owner:
    """A notebook, or a console or program that has no notebook's file."""

    notebook: str | None = None  # its path
    inode: int | None = None  # of that file, which a rename keeps
    kernel: str | None = None  # its connection file, which a restart keeps
    host: str = ""
    pid: int = 0
    cwd: str = ""


def owner_of(allocation: JobFolder) -> Owner | None:
    """An older release recorded at most the notebook that first showed the allocation's card."""
    if saved := read_cache(allocation.path / "owner.json"):
        return Owner(**{each.name: saved.get(each.name, each.default) for each in fields(Owner)})
    notebook = (read_cache(allocation.path / "origin.json") or {}).get("notebook")
    return Owner(notebook) if isinstance(notebook, str) else None


def write_owner(allocation: JobFolder, owner: Owner) -> None:
    allocation.write("owner", asdict(owner))
