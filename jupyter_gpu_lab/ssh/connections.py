"""What `gpulab connect` has saved of each host, in `connections/` under GPULAB_HOME."""

import sys
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from ..config import load_settings
from ..debug import suppress
from ..errors import OptionError, StoreError, suggest
from ..store.files import make_folder, names_in, read_cache, write_json
from .link import host_name

FORMAT = 1


@dataclass(frozen=True)
class Connection:
    """Its paths are the host's."""

    host: str
    python: str  # of the environment, which need not hold this package
    version: str  # that Python's, such as 3.12
    home: str  # the user's
    software: str  # the folder of our environments and code
    gpulab_home: str = ""
    backend: str = ""  # slurm or local
    is_ours: bool = True  # or else --python named it, and we install nothing there
    packages: dict[str, str] = field(default_factory=dict)  # with the versions last seen there
    is_checked: bool = False  # whether doctor passed


def _folder(home: Path | None) -> Path:
    return (home or load_settings().home_path) / "connections"


def connected_hosts(home: Path | None = None) -> list[str]:
    return sorted(name.removesuffix(".json") for name in names_in(_folder(home)))


def _read(host: str, home: Path | None) -> dict[str, dict]:
    """By the environment here that connected, the latest last."""
    saved = read_cache(_folder(home) / f"{host}.json") or {}
    if saved.get("format", FORMAT) != FORMAT:
        raise StoreError(f"A newer release connected to {host}. Upgrade jupyter-gpu-lab.")
    return saved.get("environments", {})


def save_connection(connection: Connection, home: Path | None = None) -> None:
    environments = _read(connection.host, home)
    environments.pop(sys.prefix, None)
    environments[sys.prefix] = asdict(connection)
    folder = _folder(home)
    make_folder(folder)
    write_json(folder / f"{connection.host}.json", {"format": FORMAT, "environments": environments})


def saved_name(host: str, home: Path | None = None) -> str:
    """As it was spelt when it was connected, since case counts in an SSH config."""
    host, known = host_name(host), connected_hosts(home)
    alike = [name for name in known if name.lower() == host.lower()]
    return alike[0] if alike and host not in known else host


def find_connection(host: str, home: Path | None = None, own: bool = False) -> Connection | None:
    """That of this Python's environment. Unless it must be its `own`, another's will do, as for
    a server whose kernels have their own environments."""
    environments = _read(saved_name(host, home), home)
    others = [] if own else list(environments.values())
    saved = environments.get(sys.prefix) or (others[-1] if others else {})
    with suppress(TypeError):  # it lacks a field
        return Connection(**{f.name: saved[f.name] for f in fields(Connection) if f.name in saved})
    return None


def load_connection(host: str, home: Path | None = None) -> Connection:
    if connection := find_connection(host, home):
        return connection
    host = host_name(host)
    hint = suggest(host, set(connected_hosts(home)) - {host})
    raise OptionError(
        f"{host} is not set up. Type `gpulab connect {host}` in a terminal, once.{hint}"
    )
