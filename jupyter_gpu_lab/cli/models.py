"""`gpulab models`."""

import json
import time
from argparse import SUPPRESS, Namespace
from typing import Any

from ..config import load_settings
from ..errors import OptionError
from ..resources import format_size
from ..store.models import ModelInfo, Models
from ..views.tables import table_text

_NAME = "NAME for the newest version, or NAME@VERSION"


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("models", help="list, export and remove kept models")
    parser.set_defaults(run=_list, name=None)
    parser.add_argument("--json", action="store_true")
    actions = parser.add_subparsers(metavar="ACTION")
    listing = actions.add_parser("list", help="list the models, or one's versions")
    listing.add_argument("name", nargs="?")
    listing.add_argument("--json", action="store_true", default=SUPPRESS)
    show = actions.add_parser("show", help="show a version, and the run that made it")
    show.set_defaults(run=_show)
    show.add_argument("name", help=_NAME)
    export = actions.add_parser("export", help="write torch weights as safetensors, or a pickle")
    export.set_defaults(run=_export)
    export.add_argument("name", help=_NAME)
    export.add_argument("path", nargs="?", help="a folder, or a .safetensors or .pkl file")
    export.add_argument("--force", action="store_true", help="replace a file that exists")
    remove = actions.add_parser("rm", help="remove versions")
    remove.set_defaults(run=_remove)
    remove.add_argument("names", nargs="+", metavar="NAME[@VERSION]")
    remove.add_argument("--all", action="store_true", help="every version of a NAME")


def _models() -> Models:
    return Models(load_settings().home_path)


def _list(arguments: Namespace) -> None:
    if arguments.name is None:
        found = _models().listing()
    else:
        found = [version.info() for version in _models().matching(arguments.name)[::-1]]
    if arguments.json:
        print(json.dumps(found, indent=1))
    elif found:
        header = ["Model", "Variable", "Type", "Size", "Kept", "Job", "Job's name"]
        print(table_text(header, [_row(info) for info in found]))
    else:
        print('No models yet. To keep one, in a notebook: job.keep("NAME", "VARIABLE")')


def _row(info: ModelInfo) -> list[str]:
    label = f"{info['name']}@{info['version']}"
    if info["problem"]:
        return [label, "", "", "", "", "", info["problem"]]
    kept = time.strftime("%Y-%m-%d %H:%M", time.localtime(info["created"]))
    size = format_size(info["size"])
    return [label, info["variable"], info["type"], size, kept, info["job"], info["job_name"]]


def _show(arguments: Namespace) -> None:
    version = _models().find(arguments.name)
    record = version.record()
    label, variable, kind, size, kept, job, job_name = _row(version.info())
    print(f"{label}: {variable}, a {kind} of {size}, kept {kept} from job {job} ({job_name})")
    for key in ("state", "notebook", "commit"):
        if record[key]:
            print(f"{key.capitalize()}: {record[key]}")
    packages = record["contents"]["packages"]
    for header, rows in ((["Run", "Value"], record["run"]), (["Package", "Version"], packages)):
        if rows:
            print("\n" + table_text(header, [[key, str(value)] for key, value in rows.items()]))
    if record["source"]:
        print("\n" + record["source"].strip("\n"))


def _export(arguments: Namespace) -> None:
    from ..jobs.models.exporting import export

    print(export(_models().find(arguments.name), arguments.path, arguments.force))


def _remove(arguments: Namespace) -> None:
    """Nothing is removed if any name is wrong."""
    chosen = {name: _models().matching(name) for name in arguments.names}
    for name, versions in chosen.items():
        if len(versions) > 1 and not arguments.all:
            raise OptionError(
                f"Model {name!r} has {len(versions)} versions. Name one, as in "
                f"{versions[0].label}, or add --all."
            )
    for version in dict.fromkeys(each for versions in chosen.values() for each in versions):
        version.remove()
        print(f"Removed {version.label}")
