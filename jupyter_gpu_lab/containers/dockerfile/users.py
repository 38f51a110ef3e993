"""What is kept of a Dockerfile's users: their homes. A build has only root, and a job only you."""

from ...errors import OptionError
from .steps import State
from .trees import Tree
from .words import UNKNOWN


def is_root(user: str) -> bool:
    """`user` is NAME or NAME:GROUP, with names or numbers."""
    return UNKNOWN in user or all(part in ("", "0", "root") for part in user.split(":"))


def home_of(stage: State) -> str | None:
    """What Docker would set HOME to for the stage's user. None for a name that the image lacks."""
    name, accounts = stage.user.partition(":")[0] or "0", Tree(stage.root).read("/etc/passwd")
    for line in accounts.splitlines():
        fields = line.split(":")
        if len(fields) > 5 and name in (fields[0], fields[2]):
            return fields[5]
    if is_root(name):
        return "/root"
    return "/" if name.isdecimal() else None


def home_for_step(stage: State) -> str:
    if (home := home_of(stage)) is None:
        raise OptionError(f"The image has no user {stage.user}. Add one above, with RUN useradd.")
    return home


def share_homes(stage: State) -> None:
    """Lets a job use what conda, uv or `pip install --user` has put there."""
    tree = Tree(stage.root)
    home = stage.variables.get("HOME") or home_of(stage) or "/root"
    for folder in map(tree.find, ("/root", home)):
        if folder.is_dir():
            folder.chmod(folder.stat().st_mode | 0o055)
    found = tree.matches(f"{home}/.local/lib/python3*/site-packages")
    path = stage.variables.get("PYTHONPATH", "")
    if len(found) > 1:
        raise OptionError(
            f"{home}/.local has packages for several versions of Python, and a job has its own "
            "home. Install them without --user."
        )
    if found and found[0] not in path.split(":"):
        print(f"A job has its own home, so {found[0]} is put on PYTHONPATH.", flush=True)
        stage.own_variables["PYTHONPATH"] = ":".join(filter(None, [path, found[0]]))
