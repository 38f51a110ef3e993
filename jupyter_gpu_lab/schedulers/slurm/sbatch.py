"""A request as sbatch's options, and sbatch's answer."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from ...errors import OptionError
from ...resources import Resources
from ...store.records import Site, Spec
from .options import long_form, name_of

_MEMORY = ("--mem-per-cpu", "--mem-per-gpu")


def value_of(resources: Resources, name: str) -> str | None:
    """That of one of the options that go to sbatch as they are."""
    given = [long_form(each) for each in resources.sbatch if name_of(each) == name]
    return given[-1].partition("=")[2] if given else None


def clusters_in(resources: Resources) -> str | None:
    return value_of(resources, "--clusters")


def as_requested(resources: Resources, site: Site) -> Resources:
    """A copy, without what comes with the node at a site that refuses to be asked for it."""
    if not site.whole_nodes:
        return replace(resources)
    others = [each for each in resources.sbatch if name_of(each) not in _MEMORY]
    return replace(resources, gpus_per_node=0, gpu_type=None, memory_mb=None, sbatch=others)


def _gres(resources: Resources) -> list[str]:
    """By node: --gpus-per-task would hide a rank's peers from NCCL."""
    wanted = []
    if resources.gpus:
        kind = f"{resources.gpu_type}:" if resources.gpu_type else ""
        wanted.append(f"gpu:{kind}{resources.gpus_per_node}")
    if resources.shards:
        wanted.append(f"shard:{resources.shards}")
    others = [each for each in resources.sbatch if each.startswith("--gres=")]
    return wanted + [each.removeprefix("--gres=") for each in others]


def options_for(spec: Spec) -> list[str]:
    resources = as_requested(spec.resources, spec.site)
    minutes = None if resources.seconds is None else math.ceil(resources.seconds / 60)
    # A batch file may leave its shape to --ntasks, so for one we leave out a count of 1.
    implied = 1 if spec.launcher == "sbatch" else None
    values = {
        "job-name": re.sub(r"[\x00-\x1f\x7f]", " ", spec.name),
        "nodes": None if resources.nodes == implied else resources.nodes,
        "ntasks-per-node": None
        if resources.ranks_per_node == implied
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
        "signal": f"B:USR2@{max(spec.warning_seconds, 15)}" if spec.is_warned else None,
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
    if option[1] == "-":
        name, equals, value = option.partition("=")
    else:
        name, equals, value = option[:2], "", option[2:]
    if not re.fullmatch(r"--?[\w-]+", name):
        raise OptionError(f"{option!r} is not an sbatch option.")
    if not re.fullmatch(r"[\w@%+=:,./-]*", value, re.ASCII):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH {name}{equals}{value}"


class _Answer(NamedTuple):
    job_id: str = ""
    cluster: str = ""


def _answer_in(output: str) -> _Answer:
    """A site's wrapper may drop `--parsable`, and print a banner."""
    plain = re.findall(r"Submitted batch job (\d+)(?: on cluster (\S+))?", output)
    found = plain or re.findall(r"^(\d+)(?:;(\S+))?\s*$", output, re.M)
    return _Answer(*found[-1]) if found else _Answer()


def job_id_in(output: str) -> str:
    """From what sbatch printed. Empty if it gave none."""
    return _answer_in(output).job_id


def cluster_in(output: str) -> str | None:
    """sbatch names it only if it was given `--clusters`."""
    return _answer_in(output).cluster or None
