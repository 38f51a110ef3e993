"""`gpulab course grade`."""

import argparse
import importlib.util
import os
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import OptionError, StoreError
from ..resources import parse_duration

if TYPE_CHECKING:
    from ..courses.course import Course

_EPILOG = "A job's options may follow too: --gpus, --mem, --time, --image, -p, --max-parallel, ..."


def add_arguments(parser: Any) -> None:
    parser.epilog = _EPILOG
    parser.add_argument("assignment", help="its name in nbgrader's gradebook")
    _add_options(parser)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _add_options(parser: Any) -> None:
    add = parser.add_argument
    add("--root", type=Path, metavar="DIR", help="where you run nbgrader; default: this folder")
    add("--student", action="append", metavar="NAMES", help="only these students")
    add("--force", action="store_true", help="also those whose marks are up to date")
    add("--cell-time", metavar="TIME", help="interrupt a cell after this long; default: 10m")
    add("--data", action="append", type=Path, metavar="DIR", help="a folder that all may read")
    add("--csv", type=Path, metavar="FILE", help="default: ASSIGNMENT-grades.csv")


def _whole(path: Path) -> Path:
    return Path(os.path.abspath(path.expanduser()))


def _say(text: str) -> None:
    """Students name their files, and a terminal obeys control characters."""
    print(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text).rstrip(), flush=True)


def grade(course: "Course", arguments: argparse.Namespace) -> int:
    from ..grading.request import Request, check_options
    from ..jobs.options.parser import parse_words

    ours = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    _add_options(ours)
    try:
        _, words = ours.parse_known_args(arguments.rest, arguments)
    except argparse.ArgumentError as error:
        raise OptionError(f"{error}. See `gpulab course grade --help`.") from None
    request = Request(
        parse_words(words),
        students=arguments.student or [],
        force=arguments.force,
        cell_seconds=parse_duration(arguments.cell_time) if arguments.cell_time else None,
        data=list(map(_whole, arguments.data or [])),
        csv=_whole(arguments.csv) if arguments.csv else None,
    )
    check_options(request.options)
    if not importlib.util.find_spec("nbgrader"):
        raise OptionError("Grading needs nbgrader: pip install 'jupyter-gpu-lab[grading]'")
    file, image = _whole(arguments.file), request.options.image
    if image and os.path.exists(image):
        request.options.image = os.path.abspath(image)
    if arguments.root:
        if not _whole(arguments.root).is_dir():
            raise OptionError(f"--root: there is no folder {arguments.root}.")
        os.chdir(_whole(arguments.root))

    from sqlalchemy.exc import SQLAlchemyError

    from ..grading.grader import Grader

    warnings.simplefilter("ignore")  # of nbgrader's database code, and of students' cell ids

    try:
        return Grader(course, file, arguments.assignment, request, _say).run()
    except SQLAlchemyError as error:
        cause = getattr(error, "orig", None) or error
        raise StoreError(
            f"Cannot use the gradebook ({cause}). Mend that, and run this again."
        ) from None
    except KeyboardInterrupt:
        print("\nJobs that were sent go on. Run this again to merge their marks.", file=sys.stderr)
        raise
