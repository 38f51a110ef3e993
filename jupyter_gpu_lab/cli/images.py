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
    for name, source, text in (
        (
            "add",
            "a .sif file, or an address such as docker://python:3.11",
            "copy or fetch an image",
        ),
        ("build", "an Apptainer definition file", "build an image"),
        ("rm", None, "remove an image"),
    ):
        action = actions.add_parser(name, help=text)
        action.set_defaults(run=_add if source else _remove)
        action.add_argument("name")
        if source:
            action.add_argument("source", help=source)
        action.add_argument("--site", action="store_true", help="the site's, not your own")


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
