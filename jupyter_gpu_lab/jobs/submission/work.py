"""What a user asks to run. Each kind is checked here, as far as it can be without the settings."""

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...config import load_settings
from ...errors import OptionError
from ...resources import format_size
from ...state.analysis.needs import Needs, analyse
from ...store.records import TEMPLATE_SCRIPT, Kind, Spec, TemplateRecord
from .. import everywhere, notebook
from ..options.defaults import host_for
from ..options.request import Options
from .names import file_among, in_notebook, subject_of

MAX_CELL_BYTES = 10 * 2**20
ONLY_FOR_JOBS = ("sweep", "after", "requeue", "image", "pip", "module", "env", "inputs", "outputs")


@dataclass
class Recipe:
    """What a template, or a notebook, adds to a submit."""

    defaults: Options
    launcher: str
    on_sent: Callable[[], None]
    record: TemplateRecord | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    cwd: str | None = None  # a batch file's --chdir
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Work:
    """Made by one of the functions below, for `submit_work`."""

    kind: Kind
    name: str  # the job's, unless the options give one
    options: Options  # as the user gave them
    source: str = ""
    needs: Needs | None = None  # of a cell or a function: the names that its code uses
    call: tuple[Callable[..., Any], tuple] | None = None  # a function and its arguments
    argv: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    recipe: Recipe | None = None
    remarks: list[str] = field(default_factory=list)
    document: Any = None  # a notebook, as nbformat reads it
    attach: Callable[[Path, Spec], Spec] | None = None  # puts files of its own in the job's folder


def cell_work(options: Options, source: str, recipe: Recipe | None = None) -> Work:
    if options.command:
        raise OptionError(
            f"{options.command[0]!r} is not an option. Put a value with spaces in quotes; "
            "to run a script, use %submit with one %."
        )
    if len(source) > MAX_CELL_BYTES:
        raise OptionError(f"The cell is over {format_size(MAX_CELL_BYTES)}. Keep data in a file.")
    if source.lstrip().startswith("%%submit"):
        raise OptionError("The cell has two %%submit lines. Remove one.")
    if everywhere.MAGIC.match(source):
        raise OptionError(
            "A cell is either submitted or run %%everywhere. Remove one of the lines."
        )
    needs = analyse(source, notebook.as_python)
    remarks = []
    if re.search(r"^#SBATCH\s", source, re.M):
        remarks.append(
            "The cell's #SBATCH lines are comments. Put their options on the %%submit line."
        )
    name = in_notebook(options.bind_as or subject_of(source))
    return Work("cell", name, options, source=source, needs=needs, recipe=recipe, remarks=remarks)


def function_work(options: Options, function: Callable[..., Any], args: tuple) -> Work:
    if not callable(function):
        raise OptionError(f"submit() takes a function first, not a {type(function).__name__}.")
    name = in_notebook(str(getattr(function, "__name__", type(function).__name__)))
    return Work("function", name, options, needs=Needs(), call=(function, args))


def command_work(options: Options) -> Work:
    """A script or a notebook is run from a snapshot. Anything else runs as it is, with no shell."""
    if not options.command:
        raise OptionError("Name a script or a command: `train.py --lr 0.1`, or `-- nvidia-smi`.")
    _refuse_variables(options)
    if any("\0" in word for word in options.command):
        raise OptionError("A command cannot hold a NUL character.")
    program = os.path.expanduser(options.command[0])
    if program.lower().endswith(".ipynb"):
        from .notebooks import notebook_work

        return notebook_work(options)
    is_script = program.lower().endswith(".py")
    if is_script and not os.path.isfile(program):
        raise OptionError(f"There is no script {program!r} in {os.getcwd()}.")
    # With any of these, the job may find a program that is not here.
    may_appear = options.image or options.module or options.pip or options.env or options.after
    if not is_script and not may_appear and "/" in program and not _may_run(program, options):
        raise OptionError(f"{program!r} does not exist, or is not executable.")
    argv = [program, *options.command[1:]]
    name = file_among(argv) or os.path.basename(program)
    return Work("script" if is_script else "command", name, options, argv=argv)


def _may_run(program: str, options: Options) -> bool:
    return bool(shutil.which(program) or host_for(options, load_settings()))


def template_work(
    options: Options, name: str, script: str, files: dict[str, str], recipe: Recipe
) -> Work:
    """A bash template's script, and the files of the user's code that it runs."""
    _refuse_variables(options)
    if sum(map(len, files.values())) > MAX_CELL_BYTES:
        raise OptionError(f"The code is over {format_size(MAX_CELL_BYTES)}. Keep it in a file.")
    values = recipe.record["values"] if recipe.record else {}
    file = None if options.bind_as else file_among(values.values())
    return Work(
        "template",
        file or in_notebook(options.bind_as or name),
        options,
        source=next(iter(files.values()), script),
        files=files | {TEMPLATE_SCRIPT: script},
        recipe=recipe,
        remarks=recipe.remarks,
    )


def allocation_work(options: Options) -> Work:
    for name in (*ONLY_FOR_JOBS, "search", "queue", "tag"):
        if getattr(options, name):
            raise OptionError(f"--{name} belongs on the jobs, not on their allocation.")
    return Work("allocation", in_notebook("allocation"), options)


def _refuse_variables(options: Options) -> None:
    if options.inputs or options.outputs:
        flag = "-i" if options.inputs else "-o"
        raise OptionError(f"{flag} names a cell's variables. A script or command has none.")
