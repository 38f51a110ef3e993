"""sbatch's options and variables, as of Slurm 26.05, for a line from a site's manual."""

import re

from ...errors import OptionError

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


def remedy_if_ours(name: str) -> str | None:
    for names, ours in _OURS.items():
        if name in names.split():
            return f"Use {ours} instead." if ours else "Leave it out."
    return None


def check_extra(option: str) -> str:
    """One option that goes to sbatch as it is, in its long form."""
    if remedy := remedy_if_ours(name := name_of(option)):
        raise OptionError(f"A job cannot set {name}, which jupyter-gpu-lab manages. {remedy}")
    return long_form(option)


def option_of_variable(name: str) -> str | None:
    """The option that one of sbatch's input variables stands for."""
    if name in _ODD_VARIABLES:
        return _ODD_VARIABLES[name]
    option = "--" + name.removeprefix("SBATCH_").lower().replace("_", "-")
    is_known = option in EVERY or option in ("--requeue", "--wait")
    return option if name.startswith("SBATCH_") and is_known else None
