"""`gpulab images`."""

import json
from argparse import SUPPRESS, Namespace
from typing import Any

from ..config import load_settings
from ..containers.images import Images
from ..resources import format_size
from ..views.tables import table_text


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("images", help="list, add, build and remove container images")
    parser.set_defaults(run=_list)
    parser.add_argument("--json", action="store_true")
    actions = parser.add_subparsers(metavar="ACTION")
    listing = actions.add_parser("list", help="list the images")
    listing.add_argument("--json", action="store_true", default=SUPPRESS)
    add = actions.add_parser("add", help="copy or fetch an image")
    build = actions.add_parser("build", help="build an image")
    remove = actions.add_parser("rm", help="remove an image")
    for action, run in ((add, _add), (build, _add), (remove, _remove)):
        action.set_defaults(run=run)
        action.add_argument("name")
        action.add_argument("--site", action="store_true", help="the site's, not your own")
    add.add_argument("source", help="a .sif file, or an address such as docker://python:3.11")
    build.add_argument("source", help="an Apptainer definition file")


def _list(arguments: Namespace) -> None:
    found = [
        (image, image.path.stat().st_size)
        for image in Images(load_settings()).list()
        if image.path.exists()
    ]
    if arguments.json:
        records = [
            image._asdict() | {"path": str(image.path), "bytes": size} for image, size in found
        ]
        print(json.dumps(records, indent=1))
    elif found:
        rows = [
            [image.name, image.owner, format_size(size), str(image.path)] for image, size in found
        ]
        print(table_text(["Image", "Owner", "Size", "Path"], rows))
    else:
        print("No images yet. To add one: gpulab images add NAME docker://...")


def _add(arguments: Namespace) -> None:
    print(Images(load_settings()).add(arguments.name, arguments.source, arguments.site))


def _remove(arguments: Namespace) -> None:
    Images(load_settings()).remove(arguments.name, arguments.site)
