"""`gpulab templates`."""

import json
import sys
from argparse import SUPPRESS, Namespace
from typing import TYPE_CHECKING, Any

from ..config import load_settings
from ..jobs.job import get_job
from ..views.tables import table_text

if TYPE_CHECKING:
    from ..templates.library import Library


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("templates", help="list, show, save and publish job templates")
    parser.set_defaults(run=_list)
    parser.add_argument("--json", action="store_true")
    actions = parser.add_subparsers(metavar="ACTION")
    listing = actions.add_parser("list", help="list the templates")
    listing.add_argument("--json", action="store_true", default=SUPPRESS)
    made = {}
    for name, run, text in (
        ("show", _show, "check a template and print it"),
        ("save", _save, "make a personal template from a past job"),
        ("publish", _publish, "copy a template to a shared folder"),
    ):
        made[name] = actions.add_parser(name, help=text, description=text)
        made[name].set_defaults(run=run)
        made[name].add_argument("name")
    made["save"].add_argument("job", metavar="ID")
    made["publish"].add_argument("folder", nargs="?", help="default: the site's template folder")


def _library() -> "Library":
    """Imported on use: every `gpulab` command loads this module, and templates need pydantic."""
    from ..templates.library import Library

    return Library(load_settings())


def _list(arguments: Namespace) -> None:
    records = _library().describe()
    if arguments.json:
        print(json.dumps(records, indent=1))
        return
    rows = [
        [
            each["name"],
            each["owner"] or each["place"],
            each["error"] or each["description"],
            ", ".join(field["name"] for field in each["fields"]),
        ]
        for each in records
    ]
    print(table_text(["Template", "From", "Description", "Fields"], rows))


def _show(arguments: Namespace) -> None:
    print(_library().find(arguments.name).load().text, end="")


def _save(arguments: Namespace) -> None:
    from ..templates.saving import template_from

    text, remarks = template_from(get_job(arguments.job))
    print(_library().save(arguments.name, text))
    for remark in remarks:
        print(remark, file=sys.stderr)


def _publish(arguments: Namespace) -> None:
    print(_library().publish(arguments.name, arguments.folder))
