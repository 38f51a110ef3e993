"""Where templates are kept: the user's own, the built-in ones, and the site's shared folders."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from ..config import GpuLab
from ..debug import suppress
from ..errors import OptionError, suggest
from ..store.files import make_folder, read_cache, write_file, write_json
from ..text import read_text
from .template import Template, parse_template

MAX_RECENT = 8


class Entry(NamedTuple):
    name: str
    place: str
    path: Path

    def load(self) -> Template:
        try:
            return parse_template(self.name, read_text(self.path))
        except OptionError as error:
            raise OptionError(f"The template {self.path} is broken. {error}") from None


class Description(TypedDict):
    """A template as `GET templates` and `gpulab templates --json` give it."""

    name: str
    place: str
    recent: bool
    error: str | None
    owner: str | None
    description: str
    options: str
    fields: list[dict[str, Any]]  # each has the attributes of a `Field`


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.strip().lower().removesuffix(".toml"))


class Library:
    def __init__(self, settings: GpuLab) -> None:
        self._personal = settings.home_path / "templates"
        self._recent = settings.home_path / "recent-templates.json"
        self._shared = [Path(os.path.expandvars(f)).expanduser() for f in settings.template_folders]

    def entries(self) -> dict[str, Entry]:
        """Shared folders come last: what another user publishes never stands in for `shell`."""
        places = [("personal", self._personal), ("built in", Path(__file__).with_name("builtin"))]
        found: dict[str, Entry] = {}
        for place, folder in places + [("shared", folder) for folder in self._shared]:
            with suppress(OSError):
                for path in sorted(folder.iterdir()):
                    if path.suffix.lower() == ".toml" and not path.name.startswith("."):
                        found.setdefault(_key(path.name), Entry(_key(path.name), place, path))
        return found

    def find(self, name: str) -> Entry:
        """By name, or by the path of a .toml file."""
        if name.lower().endswith(".toml"):
            path = Path(name).expanduser()
            if path.exists():
                return Entry(_key(path.name), "file", path.absolute())
        entries = self.entries()
        if _key(name) not in entries:
            hint = suggest(name, entries)
            raise OptionError(
                f"There is no template {name!r}.{hint} `gpulab templates` lists them."
            )
        return entries[_key(name)]

    def describe(self) -> list[Description]:
        """Recently used first. A broken template has an `error`, and hides no other."""
        recent, records = self._recent_names(), []
        for name, entry in self.entries().items():
            record = Description(
                name=name,
                place=entry.place,
                recent=name in recent,
                error=None,
                owner=_owner(entry),
                description="",
                options="",
                fields=[],
            )
            try:
                template = entry.load()
                record["description"], record["options"] = template.description, template.options
                record["fields"] = list(map(asdict, template.fields.values()))
            except OptionError as error:
                record["error"] = str(error)
            records.append(record)
        order = {name: number for number, name in enumerate(recent)}
        return sorted(records, key=lambda each: order.get(each["name"], MAX_RECENT))

    def _recent_names(self) -> list[str]:
        names = (read_cache(self._recent) or {}).get("names")
        return list(map(str, names)) if isinstance(names, list) else []

    def note_use(self, name: str) -> None:
        names = list(dict.fromkeys([name, *self._recent_names()]))[:MAX_RECENT]
        with suppress(OSError):
            write_json(self._recent, {"names": names})

    def save(self, name: str, text: str) -> Path:
        name = _key(name)
        if not re.fullmatch(r"\w[\w.-]{0,99}", name):
            raise OptionError(f"{name!r} cannot name a template. Use letters, digits and dashes.")
        path = self._personal / f"{name}.toml"
        if path.exists():
            raise OptionError(f"{path} exists. Delete it, or choose another name.")
        parse_template(name, text)
        make_folder(self._personal)
        write_file(path, [text.encode()])
        return path

    def publish(self, name: str, folder: str | None) -> Path:
        """Copy a template to where other users read it. Publishing again updates it."""
        template = self.find(name).load()
        folders = [Path(folder).expanduser()] if folder else self._shared
        writable = [each for each in folders if each.is_dir() and os.access(each, os.W_OK)]
        if not writable:
            raise OptionError(
                "There is no shared folder that you can write to. Name one, "
                "or ask your admins to set c.GpuLab.template_folders."
            )
        if Path(__file__).with_name("builtin").joinpath(f"{template.name}.toml").exists():
            raise OptionError(f"{template.name} is built in. Give your template another name.")
        path = writable[0] / f"{template.name}.toml"
        if os.path.lexists(path) and path.lstat().st_uid != os.getuid():
            raise OptionError(f"{path} is another user's. Give your template another name.")
        write_file(path, [template.text.encode()])
        path.chmod(0o644)
        return path


def _owner(entry: Entry) -> str | None:
    with suppress(OSError, KeyError):
        return entry.path.owner() if entry.place == "shared" else None
    return None
