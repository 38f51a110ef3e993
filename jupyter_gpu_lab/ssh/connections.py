"""What `gpulab connect` has saved of each host, in `connections/` under GPULAB_HOME."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from ..config import load_settings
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


def _folder(home: Path | None) -> Path:
    return (home or load_settings().home_path) / "connections"


def connected_hosts(home: Path | None = None) -> list[str]:
    return sorted(name.removesuffix(".json") for name in names_in(_folder(home)))


def save_connection(connection: Connection, home: Path | None = None) -> None:
    folder = _folder(home)
    make_folder(folder)
    write_json(folder / f"{connection.host}.json", {"format": FORMAT, **asdict(connection)})


def load_connection(host: str, home: Path | None = None) -> Connection:
    host, known = host_name(host), connected_hosts(home)
    if host not in known:
        host = next((name for name in known if name.lower() == host.lower()), host)
    saved = read_cache(_folder(home) / f"{host}.json") or {}
    if saved.get("format", FORMAT) != FORMAT:
        raise StoreError(f"A newer release connected to {host}. Upgrade jupyter-gpu-lab.")
    try:
        return Connection(**{f.name: saved[f.name] for f in fields(Connection) if f.name in saved})
    except TypeError:
        hint = "" if host in known else suggest(host, known)
        raise OptionError(
            f"{host} is not set up. Type `gpulab connect {host}` in a terminal, once.{hint}"
        ) from None
