"""`gpulab images`."""

import json
from argparse import REMAINDER, SUPPRESS, ArgumentParser, Namespace
from typing import Any

from ..config import load_settings
from ..containers.images import Images
from ..errors import OptionError
from ..jobs.options.parser import parse_words
from ..resources import format_size
from ..views.tables import table_text
from .jobs import submit_and_report


def _build_options(parser: ArgumentParser) -> ArgumentParser:
    add = parser.add_argument
    add("--site", action="store_true", help="the site's, not your own")
    add("--build-arg", action="append", default=[], metavar="NAME=VALUE", help="an ARG's value")
    add("--target", metavar="STAGE", help="the stage to build (default: the last)")
    add("--context", metavar="FOLDER", help="where COPY looks (default: the Dockerfile's folder)")
    add("--no-wait", action="store_true", help="print the job's id, and do not follow its log")
    return parser


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("images", help="list, add, build and remove container images")
    parser.set_defaults(run=_list)
    parser.add_argument("--json", action="store_true")
    actions = parser.add_subparsers(metavar="ACTION")
    listing = actions.add_parser("list", help="list the images")
    listing.add_argument("--json", action="store_true", default=SUPPRESS)
    add = actions.add_parser("add", help="copy or fetch an image")
    build = _build_options(actions.add_parser("build", help="build an image"))
    remove = actions.add_parser("rm", help="remove an image")
    for action, run in ((add, _add), (build, _build), (remove, _remove)):
        action.set_defaults(run=run)
        action.add_argument("name")
    for action in (add, remove):
        action.add_argument("--site", action="store_true", help="the site's, not your own")
    add.add_argument("source", help="a .sif file, or an address such as docker://python:3.11")
    build.add_argument("source", help="a Dockerfile or its folder, or an Apptainer definition file")
    build.add_argument(
        "options", nargs=REMAINDER, default=[], help="a Dockerfile's job's, such as --time 2h"
    ).required = False


def _list(arguments: Namespace) -> None:
    found = Images(load_settings()).describe()
    if arguments.json:
        print(json.dumps(found, indent=1))
    elif found:
        rows = [[it["name"], it["owner"], format_size(it["bytes"]), it["path"]] for it in found]
        print(table_text(["Image", "Owner", "Size", "Path"], rows))
    else:
        print("No images yet. To add one: gpulab images add NAME docker://...")


def _add(arguments: Namespace) -> None:
    print(Images(load_settings()).add(arguments.name, arguments.source, arguments.site))


def _build(arguments: Namespace) -> int:
    from ..jobs.submission.images import Build, build_work, dockerfile_at

    # Ours may stand among the job's options.
    ours = _build_options(ArgumentParser("gpulab images build", allow_abbrev=False))
    asked, words = ours.parse_known_args(arguments.options, arguments)
    if not (dockerfile := dockerfile_at(asked.source)):
        if words or asked.build_arg or asked.target or asked.context or asked.no_wait:
            Images(load_settings()).check_new(asked.name, asked.source, asked.site)
            raise OptionError(f"{asked.source} is not a Dockerfile, so its only option is --site.")
        _add(asked)
        return 0
    options = parse_words(words)
    options.wait = not asked.no_wait
    build = Build(asked.name, dockerfile, asked.context, asked.build_arg, asked.target, asked.site)
    return submit_and_report(build_work(build, options), options.wait)


def _remove(arguments: Namespace) -> None:
    Images(load_settings()).remove(arguments.name, arguments.site)
