"""A request as sbatch's and srun's options."""

import math
import re

from ...errors import OptionError
from ...resources import Resources
from ...store.records import Spec

# Options that we set ourselves, each with ours to use instead, if there is one.
_OURS = {
    "--array -a": "--sweep",
    "--job-name -J": "-J",
    "--nodes -N": "--nodes",
    "--ntasks -n --ntasks-per-node --ntasks-per-gpu": "--nproc-per-node",
    "--gpus -G --gpus-per-node --gpus-per-task": "--gpus",
    "--time -t": "--time",
    "--requeue --no-requeue": "--requeue",
    "--export --export-file --get-user-env": "--env",
    "--output -o --error -e --input -i --open-mode --chdir -D --comment --wrap --wait -W": "",
    "--parsable --test-only --clusters -M --quiet -Q --help -h --usage --version -V": "",
}


def check_extra(option: str) -> str:
    """One `--sbatch` option, as a single word."""
    option = re.sub(r"^(--[\w-]+)\s+", r"\1=", option.strip())
    option = re.sub(r"^(-\w)\s+", r"\1", option if option.startswith("-") else f"--{option}")
    if not re.match(r"--?[A-Za-z]", option):
        raise OptionError("--sbatch needs an option, as in --sbatch=--constraint=ib.")
    name = option.partition("=")[0] if option.startswith("--") else option[:2]
    for names, ours in _OURS.items():
        if name in names.split():
            remedy = f"Use {ours} instead." if ours else "Leave it out."
            raise OptionError(
                f"--sbatch cannot set {name}, which jupyter-gpu-lab manages. {remedy}"
            )
    return option


def _gres(resources: Resources) -> list[str]:
    # By node: --gpus-per-task would hide a rank's peers from NCCL.
    gpus = ":".join(filter(None, ["gpu", resources.gpu_type, str(resources.gpus_per_node)]))
    wanted = [gpus] * bool(resources.gpus) + [f"shard:{resources.shards}"] * bool(resources.shards)
    return wanted + [each[7:] for each in resources.sbatch if each.startswith("--gres=")]


def options_for(spec: Spec) -> list[str]:
    resources = spec.resources
    minutes = None if resources.seconds is None else math.ceil(resources.seconds / 60)
    open_ended = spec.launcher == "sbatch"  # a batch file may leave its shape to --ntasks
    values = {
        "job-name": re.sub(r"[\x00-\x1f\x7f]", " ", spec.name),
        "nodes": None if open_ended and resources.nodes == 1 else resources.nodes,
        "ntasks-per-node": None
        if open_ended and resources.ranks_per_node == 1
        else resources.ranks_per_node,
        "cpus-per-task": resources.cpus_per_task,
        "gres": ",".join(_gres(resources)) or None,
        "mem": None if resources.memory_mb is None else f"{resources.memory_mb}M",
        "time": minutes,
        "partition": resources.partition,
        "account": resources.account,
        "qos": resources.qos,
        "reservation": resources.reservation,
        "mail-user": resources.mail_user,
        "mail-type": resources.mail_user and "END,FAIL",
        "signal": f"B:USR2@{max(spec.warning_seconds, 15)}" if spec.requeue else None,
        "open-mode": "append",
        "export": "ALL",
    }
    return [
        *(f"--{name}={value}" for name, value in values.items() if value is not None),
        "--requeue" if spec.requeue else "--no-requeue",
        *(each for each in resources.sbatch if not each.startswith("--gres=")),
    ]


def directive(option: str) -> str:
    """sbatch reads these lines itself, with its own quoting. No shell sees them."""
    if re.search(r"[\x00-\x1f\x7f]", option):
        raise OptionError(f"{option!r} holds a line break or a control character. Remove it.")
    name, equals, value = (
        option.partition("=") if option[1] == "-" else (option[:2], "", option[2:])
    )
    if not re.fullmatch(r"--?[\w-]+", name):
        raise OptionError(f"{option!r} is not an sbatch option.")
    if not re.fullmatch(r"[\w@%+=:,./-]*", value, re.ASCII):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH {name}{equals}{value}"


def srun_for(spec: Spec) -> list[str]:
    """Starts one process for each rank, from inside the job."""
    resources = spec.resources
    return [
        "srun",
        f"--nodes={resources.nodes}",
        f"--ntasks={resources.ranks}",
        f"--ntasks-per-node={resources.ranks_per_node}",
        *([f"--cpus-per-task={resources.cpus_per_task}"] if resources.cpus_per_task else []),
        "--distribution=block",
        "--kill-on-bad-exit=1",
        "--wait=0",
        "--export=ALL",
        "--input=none",
        # In a held allocation we share out the GPUs ourselves.
        *(["--overlap", "--overcommit"] if spec.allocation else []),
    ]


def job_id_in(output: str) -> str:
    """From what `sbatch --parsable` printed. Empty if it gave none."""
    return (re.findall(r"^(\d+)(?:;\S+)?\s*$", output, re.M) or [""])[-1]
