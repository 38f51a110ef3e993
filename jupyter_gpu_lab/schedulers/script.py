"""The script that every backend runs."""

import shlex
from pathlib import Path

from ..store.records import Spec

_FIND_MODULES = """\
if ! type module >/dev/null 2>&1; then
  for init in /etc/profile.d/*modules.sh /etc/profile.d/*lmod.sh; do
    if [ -r "$init" ]; then . "$init"; fi
  done
fi"""


def runner_command(spec: Spec, folder: Path) -> list[str]:
    return [spec.python, "-P", "-m", "jupyter_gpu_lab.runner", str(folder)]


def render_script(spec: Spec, folder: Path, directives: list[str]) -> str:
    """Its argument, plus any index in a Slurm array, is the task's place among those queued."""
    lines = ["#!/bin/bash", *directives, "", "place=$((${1:-0} + ${SLURM_ARRAY_TASK_ID:-0}))"]
    if spec.is_warned:  # the warning of the time limit must not end it before the runner listens
        lines.append("trap '' USR2")
    if spec.modules:
        lines.append(_FIND_MODULES)
        lines += [f"module load {shlex.quote(name)} || exit" for name in spec.modules]
    lines.append(f'exec {shlex.join(runner_command(spec, folder))} "$place"')
    return "\n".join(lines) + "\n"
