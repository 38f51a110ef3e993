"""The options of a submit. A line here gives one to the magics, the shell command, `submit()`,
profiles, templates and `--help`."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from ...resources import parse_count, parse_duration, parse_gpus, parse_memory
from ...schedulers import extra_options
from . import values

Gpus = tuple[str | None, int]  # the type, if one is named, and the count


class Option(NamedTuple):
    name: str  # of its field
    flags: list[str]
    placeholder: str
    read: Callable[[str], Any] | None  # None for a switch
    help: str


def _value(flags: str, placeholder: str, read: Callable[[str], Any], help: str) -> Any:
    return field(default=None, metadata={"option": (flags.split(), placeholder, read, help)})


def _list(flags: str, placeholder: str, read: Callable[[str], Any], help: str) -> Any:
    """It may be repeated, and adds to a profile's and the defaults'."""
    return field(
        default_factory=list, metadata={"option": (flags.split(), placeholder, read, help)}
    )


def _switch(flags: str, help: str) -> Any:
    return field(default=False, metadata={"option": (flags.split(), "", None, help)})


@dataclass
class OptionValues:
    """None, False and empty all mean that the option was not given."""

    gpus: Gpus | None = _value("-G --gpus", "[TYPE:]N", parse_gpus, "GPUs for the whole job")
    gpus_per_node: Gpus | None = _value(
        "--gpus-per-node", "[TYPE:]N", parse_gpus, "GPUs on each node"
    )
    gpus_per_task: Gpus | None = _value(
        "--gpus-per-task", "[TYPE:]N", parse_gpus, "GPUs for each rank"
    )
    shards: int | None = _value(
        "--shards", "N", parse_count, "shares of a GPU, where the site offers them"
    )
    nodes: int | None = _value("-N --nodes", "N", values.nodes, "nodes")
    nproc_per_node: int | str | None = _value(
        "--nproc-per-node",
        "N|gpu",
        values.ranks,
        "ranks on a node: 1, or one for each GPU on several nodes",
    )
    ntasks: int | None = _value("-n --ntasks", "N", parse_count, "ranks in all")
    ntasks_per_gpu: int | None = _value("--ntasks-per-gpu", "N", parse_count, "ranks for each GPU")
    cpus_per_task: int | None = _value("-c --cpus-per-task", "N", parse_count, "CPUs for each rank")
    mem: int | None = _value("--mem", "SIZE", parse_memory, "memory on each node: 500M, 4G, 1.5GiB")
    time: int | None = _value(
        "-t --time", "TIME", parse_duration, "time limit: 90m, 2h, 2:00:00, or minutes"
    )
    partition: str | None = _value("-p --partition", "NAME", values.text, "Slurm partition")
    account: str | None = _value("-A --account", "NAME", values.text, "Slurm account")
    qos: str | None = _value("-q --qos", "NAME", values.text, "Slurm QOS")
    job_name: str | None = _value("-J --job-name", "NAME", values.job_name, "the job's name")
    tag: list[str] = _list("--tag", "TAGS", values.tags, "labels to find it by, in runs() and Lab")
    reservation: str | None = _value("--reservation", "NAME", values.text, "Slurm reservation")
    mail_user: str | None = _value(
        "--mail-user", "ADDRESS", values.address, "where Slurm writes when the job ends"
    )
    sbatch: list[str] = _list(
        "--sbatch",
        "OPTION",
        extra_options.check_extra,
        "an option of a plugin, or of a newer sbatch",
    )
    wait: bool = _switch("--wait", "block, show the outputs, and pull the results")
    live: bool = _switch("--live", "run in the allocation's workers, whose variables stay there")
    bind_as: str | None = _value("--as", "NAME", values.identifier, "bind the Job to this name")
    queue: bool = _switch("--queue", "go to the queue, and not into this notebook's allocation")
    dry_run: bool = _switch("--dry-run", "show the script and what would be sent")
    inputs: list[str] = _list("-i --inputs", "NAMES", values.names, "also send these variables")
    outputs: list[str] = _list(
        "-o --outputs", "NAMES", values.names, "bring back only these variables"
    )
    sweep: list[Any] = _list(
        "--sweep", "NAME=VALUES", str, "a task for each value; repeat it for a grid"
    )
    search: list[Any] = _list(
        "--search", "NAME=LOW:HIGH[:log]|A,B", str, "a parameter for trials to choose; repeatable"
    )
    trials: int | None = _value("--trials", "N", parse_count, "how many a search runs: 20")
    minimize: str | None = _value("--minimize", "NAME", values.text, "a search's metric, if a loss")
    maximize: str | None = _value(
        "--maximize", "NAME", values.text, "a search's metric, if a score"
    )
    max_parallel: int | None = _value(
        "--max-parallel", "N", parse_count, "tasks of a sweep that may run at once"
    )
    after: Any = _value("--after", "JOB", values.text, "start from this job's results")
    requeue: int | None = _value(
        "--requeue", "N", values.requeues, "go on after a time limit or preemption, up to N times"
    )
    stop_idle: int | None = _value(
        "--stop-idle", "TIME", values.idle_time, "stop once its GPUs have been idle so long, or off"
    )
    notify: list[str] = _list(
        "--notify", "URL|FILE", values.urls, "tell of its end, idle GPUs and a near time limit"
    )
    image: str | None = _value(
        "--image", "IMAGE", values.text, "a container image: a name, a .sif file or docker://..."
    )
    pip: list[str] = _list(
        "--pip", "REQUIREMENTS", values.text, "packages, or a requirements file, for this job"
    )
    module: list[str] = _list("--module", "NAMES", values.modules, "environment modules to load")
    env: list[tuple[str, str]] = _list(
        "--env", "NAME=VALUE", values.variable, "an environment variable; repeatable"
    )
    tensorboard: str | None = _value(
        "--tensorboard", "[DIR]", str, "give the job a log folder that SummaryWriter() lands in"
    )
    profile: str | None = _value(
        "--profile", "NAME", values.text, "a named set of options from the settings"
    )
    template: str | None = _value(
        "--template", "NAME", values.text, "a job template: `gpulab templates` lists them"
    )
    set: list[tuple[str, str]] = _list(
        "--set", "FIELD=VALUE", values.setting, "a template's field or a notebook's parameter"
    )
    backend: str | None = _value("--backend", "slurm|local", values.backend, "where to run")
    ssh: str | None = _value(
        "--ssh", "HOST", values.text, "run on a host that `gpulab connect` has set up, or off"
    )
    files: bool = _switch("--files", "with --ssh, send this folder's small files first")
    replace_files: bool = _switch("--replace-files", "as --files, even if queued jobs would see it")


OPTIONS = [Option(each.name, *each.metadata["option"]) for each in fields(OptionValues)]

# Ways to say one thing. Options that use any of them take the place of a default's or a profile's.
ALTERNATIVES = [
    ("gpus", "gpus_per_node", "gpus_per_task", "shards"),
    ("nproc_per_node", "ntasks", "ntasks_per_gpu"),
    ("mem", "--mem-per-cpu", "--mem-per-gpu"),
    ("cpus_per_task", "--cpus-per-gpu"),
    ("minimize", "maximize"),
    ("--exclusive", "--oversubscribe"),
    ("backend", "ssh"),
]
