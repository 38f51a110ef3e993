"""Settings: `gpulab_config.py` or `.json` on Jupyter's config path, then the environment."""

import json
import math
import os
from dataclasses import dataclass, field, fields
from pathlib import Path

from jupyter_core.paths import jupyter_config_path
from traitlets import CaselessStrEnum, Dict, Float, Int, List, TraitError, Unicode
from traitlets.config import Config, Configurable
from traitlets.config.loader import PyFileConfigLoader

from . import debug
from .debug import suppress, without_urls
from .errors import OptionError, suggest
from .resources import parse_count

BACKENDS = ("auto", "slurm", "local")
_MAX_FILE_BYTES = 2**20


class GpuLab(Configurable):
    """Every setting, as `c.GpuLab.NAME`."""

    home = Unicode(
        "~/.gpulab", help="Where jobs are kept. Compute nodes must see it. GPULAB_HOME overrides."
    ).tag(config=True)
    backend = CaselessStrEnum(
        BACKENDS, "auto", help="auto is Slurm if it is configured. GPULAB_BACKEND overrides."
    ).tag(config=True)
    defaults = Unicode("", help="Options that every job starts from, as on a %%submit line.").tag(
        config=True
    )
    profiles = Dict(
        Unicode(), help="Named option lines for --profile, such as {'big': '--gpus 4 --time 8h'}."
    ).tag(config=True)
    slurm_timeout = Float(60, min=0.1, help="Seconds to wait for one Slurm command.").tag(
        config=True
    )
    allocation_idle_minutes = Float(
        15, min=0.01, help="An allocation held by %alloc is released after this long unused."
    ).tag(config=True)
    tensorboard_idle_minutes = Float(
        30, min=0.01, help="TensorBoard is stopped after this long without a request."
    ).tag(config=True)
    image_folders = List(
        Unicode(), help="Folders of the site's container images, searched after the user's own."
    ).tag(config=True)
    template_folders = List(
        Unicode(), help="Shared folders of job templates. `gpulab templates publish` writes to one."
    ).tag(config=True)
    retention_days = Float(
        0, min=0, help="Days after its end that a job's data is deleted. 0 keeps it for ever."
    ).tag(config=True)
    whole_nodes = Dict(
        Int(min=0),
        help="Partitions that refuse --gres and --mem, with the GPUs that come with each node, "
        "such as {'gh': 1}. '*' is any other, and the default partition.",
    ).tag(config=True)
    srun_options = Unicode(
        "", help="Options for the srun that starts a job's ranks, such as '--cpu-bind=none'."
    ).tag(config=True)
    rendezvous_host = Unicode(
        "", help="The name at which ranks reach a node, such as '{host}-ib' or '{host}i'."
    ).tag(config=True)

    @property
    def home_path(self) -> Path:
        return Path(os.path.expandvars(self.home)).expanduser().absolute()


@dataclass
class HubSession:
    """What a server that our spawner started tells its kernels. GPULAB_SESSION names the folder."""

    folder: str
    defaults: dict[str, str] = field(default_factory=dict)  # account, qos and partition
    reservation: str | None = None
    reservation_ends: float = 0
    image_folders: list[str] = field(default_factory=list)
    # The rest is for a server in a container.
    image: str | None = None
    binds: list[str] = field(default_factory=list)
    settings_files: list[str] = field(default_factory=list)  # the host's
    host_python: str = ""
    host_prefix: str | None = None  # its environment, if that is bound into the image
    host_variables: dict[str, str] = field(default_factory=dict)


def hub_session() -> HubSession | None:
    folder = os.environ.get("GPULAB_SESSION")
    if not folder:
        return None
    try:
        saved = json.loads(Path(folder, "session.json").read_bytes())
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot read your hub session ({error}). Restart your server.") from None
    # The host's copy of this package may be newer than the image's.
    return HubSession(**{f.name: saved[f.name] for f in fields(HubSession) if f.name in saved})


def settings_files() -> list[str]:
    """In the order in which they apply."""
    names = ("gpulab_config.py", "gpulab_config.json")
    paths = [os.path.join(folder, n) for folder in reversed(jupyter_config_path()) for n in names]
    return list(filter(os.path.isfile, paths))


def load_settings() -> GpuLab:
    """Read afresh each time, so that an edit needs no kernel restart."""
    settings, session, paths = GpuLab(), hub_session(), settings_files()
    hosts = [p for p in session.settings_files if p not in paths] if session else []
    for path in [*filter(os.path.isfile, hosts), *paths]:
        _apply(settings, _read(Path(path)), path)
    if session:
        settings.image_folders = list(dict.fromkeys(settings.image_folders + session.image_folders))
    for name in ("home", "backend"):
        variable = f"GPULAB_{name.upper()}"
        if value := os.environ.get(variable, "").strip():
            _apply(settings, {"GpuLab": {name: value}}, variable)
    if debug.is_on():
        debug.log_in(settings.home_path)
    return settings


def _read(path: Path) -> dict:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError("it is over 1 MiB")
        if path.suffix == ".py":
            return PyFileConfigLoader(path.name, str(path.parent)).load_config()
        data = path.read_bytes()  # given bytes, json detects a BOM and UTF-16
        return json.loads(data) if data.strip() else Config()
    except Exception as error:  # a .py file can raise anything
        words = without_urls(str(error))
        raise OptionError(f"Cannot read the settings in {path}: {words}. Fix the file.") from None


def _number(value: object, setting: str) -> float:
    with suppress(ValueError):
        number = float(str(value))
        if math.isfinite(number):
            return number
    raise OptionError(f"{setting} must be a number, not {value!r}.")


def _count(value: object, setting: str) -> int:
    try:
        return parse_count(str(value).removesuffix(".0"), least=0)
    except OptionError as error:
        raise OptionError(f"{setting}: {error}") from None


def _apply(settings: GpuLab, config: dict, source: str) -> None:
    """Sets what one file or variable gives. Left to itself, traitlets only warns of a slip."""
    if not isinstance(config, dict) or not isinstance(config.get("GpuLab", {}), dict):
        raise OptionError(f'{source} must hold an object like {{"GpuLab": {{"backend": "auto"}}}}.')
    for section in config:
        if section not in ("GpuLab", "version"):
            raise OptionError(f"{source}: settings go under GpuLab, not {section!r}.")
    known = settings.trait_names(config=True)
    for name, value in config.get("GpuLab", {}).items():
        if name not in known:
            raise OptionError(f"{source}: there is no setting {name!r}.{suggest(name, known)}")
        if hasattr(value, "get_value"):  # c.GpuLab.profiles.update(...)
            value = value.get_value(getattr(settings, name))
        if name == "profiles" and isinstance(value, dict):
            value = settings.profiles | value  # a user's profiles add to the site's
        if name == "whole_nodes" and isinstance(value, dict):
            value = {key.strip(): _count(each, f"{source}: {name}") for key, each in value.items()}
        if isinstance(settings.traits()[name], Float):
            value = _number(value, f"{source}: {name}")
        try:
            setattr(settings, name, value.strip() if isinstance(value, str) else value)
        except TraitError as error:
            raise OptionError(f"{source}: {without_urls(str(error))}") from None
