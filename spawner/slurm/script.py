"""A server's sbatch command, script and environment. Nothing that a user typed is in the script."""

import json
import shlex
from dataclasses import asdict
from typing import Any

from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.schedulers.slurm.sbatch import options_for
from jupyter_gpu_lab.spawner.node.plan import PLAN, Plan
from jupyter_gpu_lab.spawner.slurm.queue import JOB_NAME
from jupyter_gpu_lab.store.records import Spec

# Variables travel under this prefix: sudo would drop some, and sbatch would obey others.
_WRAPPED = "GPULAB_ENV_"
_SCRIPT = """\
#!/bin/bash
umask 022
unset "${{!SUDO_@}}"
export HOME=${wrapped}HOME USER=${wrapped}USER LOGNAME=${wrapped}USER
if [ -r /etc/profile ]; then . /etc/profile; fi
for name in "${{!{wrapped}@}}"; do
  export "${{name#{wrapped}}}=${{!name}}"
  unset "$name"
done
set -e
{prologue}
set +e
trap : TERM
{python} -P -m jupyter_gpu_lab.spawner.node
status=$?
{epilogue}
exit $status
"""


def render_script(python: str, prologue: str, epilogue: str) -> str:
    parts = {"python": shlex.quote(python), "prologue": prologue, "epilogue": epilogue}
    return _SCRIPT.format(wrapped=_WRAPPED, **parts)


def sbatch_for(resources: Resources, comment: str, log: str, name: str = JOB_NAME) -> list[str]:
    spec = Spec("command", name, "slurm", resources, cwd="/", python="", created=0)
    output = log.replace("%", "%%")
    return [
        "sbatch",
        "--parsable",
        f"--comment={comment}",
        "--chdir=/",
        f"--output={output}",
        *options_for(spec),
    ]


def wrapped(environment: dict[str, Any], plan: Plan) -> dict[str, str]:
    variables = environment | {PLAN: json.dumps(asdict(plan))}
    return {_WRAPPED + name: str(value) for name, value in variables.items() if value is not None}
