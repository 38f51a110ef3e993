"""sbatch's options and variables, as of Slurm 26.05, for a line from a site's manual."""

import re
from typing import NamedTuple

from ...errors import OptionError
from ...resources import parse_memory

_WITH_VALUE = """
    account acctg-freq array batch bb bbf begin chdir cluster cluster-constraint clusters comment
    constraint container container-id core-spec cores-per-socket cpu-freq cpus-per-gpu
    cpus-per-task deadline delay-boot dependency distribution error exclude export export-file
    extra extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task
    gres gres-flags hint input job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label
    mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist nodes ntasks
    ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output partition
    power prefer priority qos reservation resources runtime segment signal sockets-per-node
    switches tasks-per-node thread-spec threads-per-core time time-min tmp tres-bind tres-per-task
    uid wait-all-nodes wckey wrap
"""
# Those that take a value at all take it only after `=`.
_WITHOUT_VALUE = """
    consolidate-segments contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue
    oom-kill-step overcommit oversubscribe parsable propagate quiet reboot resv-ports spread-job
    spread-segments stepmgr test-only use-min-nodes verbose
"""
WITH_VALUE = frozenset(f"--{name}" for name in _WITH_VALUE.split())
EVERY = WITH_VALUE | {f"--{name}" for name in _WITHOUT_VALUE.split()}
_OTHER_NAMES = """
    -a=array -A=account -b=begin -B=extra-node-info -c=cpus-per-task -C=constraint -d=dependency
    -D=chdir -e=error -F=nodefile -G=gpus -H=hold -i=input -J=job-name -k=no-kill -L=licenses
    -m=distribution -M=clusters -n=ntasks -N=nodes -o=output -O=overcommit -p=partition -q=qos
    -Q=quiet -s=oversubscribe -S=core-spec -t=time -v=verbose -w=nodelist -W=wait -x=exclude
    --cluster=clusters --tasks-per-node=ntasks-per-node
"""
LONG_NAMES = {other: f"--{name}" for other, name in re.findall(r"(\S+)=(\S+)", _OTHER_NAMES)}
# What we give sbatch ourselves, or what would change only its own talk.
NO_CHANGE = (
    "--export=ALL",
    "--no-requeue",
    "--open-mode=append",
    "--parsable",
    "--quiet",
    "--verbose",
)
# Options that we set ourselves, each with ours to use instead, if there is one.
_OURS = {
    "--array": "--sweep",
    "--job-name": "-J",
    "--nodes": "--nodes",
    "--ntasks --ntasks-per-node --ntasks-per-gpu": "--nproc-per-node",
    "--gpus --gpus-per-node --gpus-per-task": "--gpus",
    "--time": "--time",
    "--requeue --no-requeue": "--requeue",
    "--export --export-file --get-user-env": "--env",
    "--test-only": "--dry-run",
    "--wait": "--wait",
    "--output --error --input --open-mode --chdir --wrap": "",
    "--parsable --quiet --help -h --usage --version -V": "",
}
_ODD_VARIABLES = {
    "SBATCH_ARRAY_INX": "--array",
    "SBATCH_BURST_BUFFER": "--bb",
    "SBATCH_CPU_FREQ_REQ": "--cpu-freq",
    "SBATCH_MEM_PER_NODE": "--mem",
    "SBATCH_REQ_SWITCH": "--switches",
    "SBATCH_SEGMENT_SIZE": "--segment",
    "SBATCH_TIMELIMIT": "--time",
    "SLURM_CLUSTERS": "--clusters",
    "SLURM_HINT": "--hint",
}
_SIZES = ("--mem", "--mem-per-cpu", "--mem-per-gpu", "--tmp")
# The one-word options that no function is likely to have as a keyword too, as it may `batch`.
_KEYWORDS = ("gres", "constraint", "nodelist", "exclusive", "clusters", "comment", "wckey")
_GPU_RESOURCE = re.compile(r"(?:gres[/:])?gpu(?::(?!\d+$)([^:=]+))?(?:[:=](\d+))?", re.I)


class Translation(NamedTuple):
    """What one of sbatch's options comes to."""

    ours: list[tuple[str, str]]  # options of a submit, each with its value
    extra: list[str]  # words that go to sbatch


def long_name(flag: str) -> str | None:
    """`--constraint` for `-C`. None if sbatch has no such option."""
    flag = LONG_NAMES.get(flag, flag)
    return flag if flag in EVERY or flag == "--wait" else None


def takes_value(name: str) -> bool:
    return name in WITH_VALUE


def is_size(name: str) -> bool:
    return name in _SIZES


def is_keyword(keyword: str) -> bool:
    """Whether `submit()` may take this keyword for one of sbatch's options."""
    return "_" in keyword or keyword in _KEYWORDS


def usable_names() -> list[str]:
    return [name for name in EVERY if not remedy_if_ours(name)]


def translate(name: str, value: str | None) -> Translation:
    """Options that mean GPUs or ranks become ours, and the rest go as they were typed."""
    if name in WITH_VALUE and not (value or "").strip():
        raise OptionError(f"{name} needs a value.")
    if value is None:
        return _as_typed(name)
    if name == "--ntasks-per-node":
        return Translation([("--nproc-per-node", value)], [])
    if name in ("--gres", "--tres-per-task"):
        return _translate_resources(name, value)
    if name in _SIZES:  # sbatch itself refuses 1.5G and 4GB
        try:
            return Translation([], [f"{name}={parse_memory(value)}M"])
        except OptionError as error:
            raise OptionError(f"{name}: {error}") from None
    return _as_typed(f"{name}={value}")


def _as_typed(word: str) -> Translation:
    return Translation([], [] if word in NO_CHANGE else [check_extra(word)])


def _translate_resources(name: str, text: str) -> Translation:
    """A list such as `gpu:a100:2,nvme:100`."""
    ours, gpus, others = [], [], []
    for entry in filter(None, map(str.strip, text.split(","))):
        if match := _GPU_RESOURCE.fullmatch(entry):
            kind, count = match[1], match[2] or "1"
            gpus.append(f"{kind}:{count}" if kind else count)
        elif match := re.fullmatch(r"shard:(\d+)", entry, re.I):
            ours.append(("--shards", match[1]))
        elif match := re.fullmatch(r"cpu[:=](\d+)", entry, re.I):
            ours.append(("--cpus-per-task", match[1]))
        else:
            others.append(entry)
    if len(gpus) > 1:
        raise OptionError(f"{name} names several kinds of GPU. A job can have one kind.")
    if gpus:
        ours.append(("--gpus-per-node" if name == "--gres" else "--gpus-per-task", gpus[0]))
    if name == "--gres":
        return Translation(ours, [f"--gres={entry}" for entry in others])
    return Translation(ours, [f"{name}={','.join(others)}"] if others else [])


def long_form(option: str) -> str:
    """`--name=value` or `--name`, from any way of writing one option as a word."""
    option = re.sub(r"^(--[\w-]+)\s+", r"\1=", option.strip())
    option = option if option.startswith("-") else f"--{option}"
    if not re.match(r"--?[A-Za-z]", option):
        raise OptionError("--sbatch needs an option, as in --sbatch=--constraint=ib.")
    if option.startswith("--"):
        name, equals, value = option.partition("=")
        return LONG_NAMES.get(name, name) + equals + value
    name, value = option[:2], option[2:].strip()
    if name not in LONG_NAMES:
        return name + value
    return LONG_NAMES[name] + (f"={value}" if value else "")


def name_of(option: str) -> str:
    return long_form(option).partition("=")[0]


def identity_of(option: str) -> str:
    """What a later option must share to override it. Each generic resource counts by itself."""
    return option.partition(":")[0] if option.startswith("--gres=") else name_of(option)


def remedy_if_ours(name: str) -> str | None:
    """What to do instead, if we set this option ourselves."""
    for names, ours in _OURS.items():
        if name in names.split():
            return f"Use {ours} instead." if ours else "Leave it out."
    return None


def check_extra(option: str) -> str:
    """One option that goes to sbatch as it is, in its long form."""
    name = name_of(option)
    if remedy := remedy_if_ours(name):
        raise OptionError(f"A job cannot set {name}, which jupyter-gpu-lab manages. {remedy}")
    return long_form(option)


def option_of_variable(name: str) -> str | None:
    """The option that one of sbatch's input variables stands for."""
    if name in _ODD_VARIABLES:
        return _ODD_VARIABLES[name]
    option = "--" + name.removeprefix("SBATCH_").lower().replace("_", "-")
    is_known = option in EVERY or option in ("--requeue", "--wait")
    return option if name.startswith("SBATCH_") and is_known else None
