"""An image's variables, folder and command: read from a base image, and written to the new one."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from ...errors import OptionError
from ..apptainer import program
from ..tools import run_tool
from .as_root import OWN_FOLDER, run_as_root
from .steps import DEFAULT_PATH, State
from .trees import Tree

_OURS = "/.singularity.d/gpulab-config.json"  # with the keys of an OCI image's configuration
_VARIABLES = "/.singularity.d/env/93-dockerfile.sh"  # after the base's, before Apptainer's own
_LABELS = "/.singularity.d/labels.json"
_FIELDS = {
    "WorkingDir": "folder",
    "User": "user",
    "Shell": "shell",
    "Entrypoint": "entrypoint",
    "Cmd": "command",
}
_PRINT_VARIABLES = f"""\
gpulab_is_build=1
for script in /.singularity.d/env/*.sh; do
  case ${{script##*/}} in
    94-appsbase.sh | 95-apps.sh | 99-base.sh | 99-runtimevars.sh) continue ;;
  esac
  [ -f "$script" ] && . "$script"
done >/dev/null
(PATH={DEFAULT_PATH}; command -v cat) >{OWN_FOLDER}/cat; read -r gpulab_cat <{OWN_FOLDER}/cat
"$gpulab_cat" /proc/self/environ >{OWN_FOLDER}/variables
"""
_SET_BY_THE_SHELL = ("PWD", "OLDPWD", "SHLVL", "_")


def _configuration(tree: Tree, image: Path) -> dict[str, Any]:
    """Ours, or the one that Apptainer keeps of an image that came from Docker."""
    if ours := tree.read(_OURS):
        return json.loads(ours)
    if image.is_file():
        failure = f"Cannot read {image}"
        listing = run_tool([program(), "sif", "list", image], failure, 60)
        for number in re.findall(r"(?m)^\s*(\d+).*JSON", listing):
            found = json.loads(run_tool([program(), "sif", "dump", number, image], failure, 60))
            if isinstance(found, dict) and found.keys() & {"Env", "OnBuild", *_FIELDS}:
                return found
    return {}


def read_settings(tree: Tree, image: Path) -> State:
    """Of an image that has been unpacked."""
    found = _configuration(tree, image)
    if found.get("OnBuild"):
        raise OptionError("The image has ONBUILD steps, which cannot be run. Use another.")
    state = State(
        tree.root, **{name: found[key] for key, name in _FIELDS.items() if found.get(key)}
    )
    entries = found.get("Env") or []
    if tree.find("/bin/sh").is_file():  # its scripts have the last word, as they do in a job
        status = run_as_root(tree, ["/bin/sh", "-c", _PRINT_VARIABLES], {"PATH": DEFAULT_PATH})
        if status:
            raise OptionError(
                "Cannot run as root in the image, for the reason above. A build needs "
                "Apptainer 1.1 or later, on a node that allows user namespaces."
            )
        entries = tree.read(f"{OWN_FOLDER}/variables").split("\0")
    pairs = [entry.partition("=") for entry in entries if entry]
    state.variables = {name: value for name, _, value in pairs if name not in _SET_BY_THE_SHELL}
    return state


def write_settings(state: State) -> None:
    tree = Tree(state.root)
    exports = [_export(name, value) for name, value in state.own_variables.items()]
    tree.write(_VARIABLES, tree.read(_VARIABLES) + "".join(exports), 0o755)
    labels = json.loads(tree.read(_LABELS) or "{}") or {}
    tree.write(_LABELS, json.dumps(labels | state.labels, indent=1))
    ours = {key: getattr(state, name) for key, name in _FIELDS.items()}
    tree.write(_OURS, json.dumps({"format": 1, **ours}))
    if state.entrypoint or state.command or state.sets_start:
        tree.write("/.singularity.d/runscript", _runscript(state), 0o755)


def _export(name: str, value: str) -> str:
    """HOME is only for builds that start from this image. A job's must be writable."""
    line = f"export {name}={shlex.quote(value)}\n"
    return f'[ -z "${{gpulab_is_build-}}" ] || {line}' if name == "HOME" else line


def _runscript(state: State) -> str:
    """So that `apptainer run` does as `docker run` would."""
    return (
        f"#!/bin/sh\ncd {shlex.quote(state.folder)} || exit\n"
        f"[ $# -gt 0 ] || set -- {shlex.join(state.command)}\n"
        f'exec {shlex.join(state.entrypoint)} "$@"\n'
    )
