"""Command lines for Apptainer, or for Singularity, which takes the same ones."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import OptionError
from ..gpus.vendors import is_amd
from .tools import run_tool

# Imports our code from the runtime folder, but prefers the image's own copy of any library.
_PRELUDE = (
    "import sys; runtime = sys.argv.pop(1); sys.path[:] = filter(None, sys.path); "
    "sys.path.insert(0, runtime + '/ours'); sys.path.append(runtime + '/site-packages'); "
)


def program() -> str:
    for name in ("apptainer", "singularity"):
        if path := shutil.which(name):
            return path
    raise OptionError(
        "--image needs Apptainer or Singularity, and neither is on PATH. "
        "Load its module before starting Jupyter, or add its folder to PATH."
    )


def mount_option(source: str | Path, target: str, is_read_only: bool = False) -> str:
    """For --mount, which is read as CSV. --bind cannot hold a comma or a colon."""
    source, target = (str(each).replace('"', '""') for each in (source, target))
    return f'type=bind,"src={source}","dst={target}"' + ",ro" * is_read_only


def exec_in(
    image: str, binds: Iterable[str | Path], gpus: bool = False, cwd: str = "/"
) -> list[str]:
    """The words that run a command in the image. A folder that does not exist is not bound."""
    argv = [program(), "--silent", "exec", "--cleanenv", "--no-eval", "--pwd", cwd]
    for path in dict.fromkeys(map(str, binds)):
        if path != "/" and os.path.exists(path):
            argv += ["--mount", mount_option(path, path)]
    if gpus:
        argv.append("--rocm" if is_amd() else "--nv")
    return [*argv, image]


def ignores_shims() -> bool:
    """Whether it has a squashfuse of its own, as its makers' packages do, which it runs first."""
    settings = run_tool([program(), "buildcfg"], "Cannot ask Apptainer for its folders", 60)
    folders = re.findall(r"^LIBEXECDIR=(.*)", settings, re.M)
    return any(any(Path(folder).glob("*/bin/squashfuse*")) for folder in folders)


def passed_in(variables: Mapping[str, str]) -> dict[str, str]:
    """The environment that sets these in the container, where a command line would show them."""
    prefix = f"{os.path.basename(program()).upper()}ENV_"
    return {prefix + name: value for name, value in variables.items() if name != "HOME"}


def python_in(
    image: str, runtime: str, code: str, binds: Iterable[str | Path], gpus: bool = False
) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run `code` in the image's Python, with our package."""
    # -s: the home folder is mounted, and its packages were built for the host.
    argv = [*exec_in(image, binds, gpus), "python3", "-s", "-c", _PRELUDE + code, runtime]
    shims = os.path.join(runtime, "shims")
    return argv, os.environ | {"PATH": os.pathsep.join([shims, os.environ.get("PATH", "")])}
