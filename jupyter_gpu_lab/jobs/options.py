"""The options of a submit: one set for the magics, the shell command and `submit()`."""

import argparse
import keyword
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NoReturn

from ..config import BACKENDS
from ..errors import OptionError, suggest
from ..resources import Resources, parse_count, parse_duration, parse_gpus, parse_memory
from ..schedulers.slurm.sbatch import check_extra

MAX_NAME = 200
MAX_REQUEUES = 1000


@dataclass
class Options:
    """None, False and empty all mean that the option was not given."""

    gpus: tuple[str | None, int] | None = None
    gpus_per_node: tuple[str | None, int] | None = None
    shards: int | None = None
    nodes: int | None = None
    nproc_per_node: int | str | None = None
    cpus_per_task: int | None = None
    mem: int | None = None
    time: int | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    job_name: str | None = None
    reservation: str | None = None
    mail_user: str | None = None
    sbatch: list[str] = field(default_factory=list)
    wait: bool = False
    bind_as: str | None = None
    dry_run: bool = False
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    sweep: list[Any] = field(default_factory=list)
    max_parallel: int | None = None
    after: Any = None
    requeue: int | None = None
    image: str | None = None
    pip: list[str] = field(default_factory=list)
    module: list[str] = field(default_factory=list)
    env: list[tuple[str, str]] = field(default_factory=list)
    tensorboard: str | None = None
    profile: str | None = None
    template: str | None = None
    set: list[tuple[str, str]] = field(default_factory=list)
    backend: str | None = None
    command: list[str] = field(default_factory=list)

    def over(self, base: "Options") -> "Options":
        """These options, with `base` filling in what they leave out."""
        merged = {}
        for name in (each.name for each in fields(self)):
            ours, theirs = getattr(self, name), getattr(base, name)
            unset = ours is None or ours is False
            merged[name] = theirs + ours if isinstance(ours, list) else theirs if unset else ours
        ways = ("gpus", "gpus_per_node", "shards")
        if any(getattr(self, name) is not None for name in ways):
            merged |= {name: getattr(self, name) for name in ways}
        return Options(**merged)

    def resources(self) -> Resources:
        nodes = self.nodes or 1
        kind, per_node = self.gpus_per_node or (None, 0)
        if self.gpus is not None:
            total = self.gpus[1]
            if self.gpus_per_node is not None and per_node and not self.nodes:
                nodes = max(total // per_node, 1)
            if total % nodes or (self.gpus_per_node is not None and total != per_node * nodes):
                raise OptionError(
                    f"{total} GPUs do not divide evenly among {nodes} nodes"
                    + (f" at {per_node} each" if self.gpus_per_node else "")
                    + ". --gpus is the job's total; --gpus-per-node is for each node."
                )
            kind, per_node = self.gpus[0] or kind, total // nodes
        if per_node and self.shards:
            raise OptionError("Ask for whole GPUs or for --shards, not both.")
        if self.nproc_per_node == "gpu" and not per_node:
            raise OptionError("--nproc-per-node gpu needs GPUs: add --gpus, or give a number.")
        ranks = self.nproc_per_node or ("gpu" if nodes > 1 and per_node else 1)
        return Resources(
            nodes=nodes,
            ranks_per_node=per_node if isinstance(ranks, str) else ranks,
            gpus_per_node=per_node,
            gpu_type=kind if per_node else None,
            shards=self.shards or 0,
            cpus_per_task=self.cpus_per_task,
            memory_mb=self.mem,
            seconds=self.time,
            partition=self.partition,
            account=self.account,
            qos=self.qos,
            reservation=self.reservation,
            mail_user=self.mail_user,
            sbatch=list(dict.fromkeys(self.sbatch)),
        )


def _text(value: str) -> str:
    if not value.strip() or "\0" in value:
        raise OptionError("it needs a value.")
    return value.strip()


def _job_name(value: str) -> str:
    if len(_text(value)) > MAX_NAME:
        raise OptionError(f"a name can have at most {MAX_NAME} characters.")
    return value


def _identifier(value: str) -> str:
    if not (name := value.strip()).isidentifier() or keyword.iskeyword(name):
        raise OptionError(f"{value!r} is not a Python name.")
    return name


def _names(value: str) -> list[str]:
    return [_identifier(name) for name in re.split(r"[,，;\s]+", _text(value)) if name]


def _modules(value: str) -> list[str]:
    return [name for name in re.split(r"[,\s]+", _text(value)) if name]


def _variable(value: str) -> tuple[str, str]:
    name, equals, text = value.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name := name.strip(), re.ASCII) or "\0" in text:
        raise OptionError(f"write NAME=VALUE, not {value!r}.")
    if not equals and name not in os.environ:
        raise OptionError(f"{name} is not set here. Write {name}=VALUE.")
    return name, text if equals else os.environ[name]


def _setting(value: str) -> tuple[str, str]:
    name, equals, text = value.partition("=")
    if not equals or not name.strip():
        raise OptionError(f"write FIELD=VALUE, with no space at the =, not {value!r}.")
    return name.strip(), text


def _ranks(value: str) -> int | str:
    return "gpu" if value.strip().lower() in ("gpu", "gpus") else parse_count(value)


def _requeues(value: str) -> int:
    if (count := parse_count(value, least=0)) > MAX_REQUEUES:
        raise OptionError(f"at most {MAX_REQUEUES:,}.")
    return count


def _backend(value: str) -> str:
    if (name := value.strip().lower()) not in BACKENDS:
        raise OptionError(f"{value!r} is not one of {', '.join(BACKENDS)}.")
    return name


def _address(value: str) -> str:
    if not re.fullmatch(r"[^\s<>]+", address := value.strip()):
        raise OptionError(f"{value!r} is not an e-mail address.")
    return address


_Option = tuple[str, str, Callable[[str], Any] | None, str]
_OPTIONS: list[_Option] = [
    ("-G --gpus", "[TYPE:]N", parse_gpus, "GPUs for the whole job"),
    ("--gpus-per-node", "[TYPE:]N", parse_gpus, "GPUs on each node"),
    ("--shards", "N", parse_count, "shares of a GPU, where the site offers them"),
    ("-N --nodes", "N", parse_count, "nodes"),
    (
        "--nproc-per-node",
        "N|gpu",
        _ranks,
        "ranks on a node: 1, or one for each GPU on several nodes",
    ),
    ("-c --cpus-per-task", "N", parse_count, "CPUs for each rank"),
    ("--mem", "SIZE", parse_memory, "memory on each node: 500M, 4G, 1.5GiB"),
    ("-t --time", "TIME", parse_duration, "time limit: 90m, 2h, 2:00:00, or minutes"),
    ("-p --partition", "NAME", _text, "Slurm partition"),
    ("-A --account", "NAME", _text, "Slurm account"),
    ("-q --qos", "NAME", _text, "Slurm QOS"),
    ("-J --job-name", "NAME", _job_name, "the job's name"),
    ("--reservation", "NAME", _text, "Slurm reservation"),
    ("--mail-user", "ADDRESS", _address, "where Slurm writes when the job ends"),
    ("--sbatch", "OPTION", check_extra, "any other sbatch option; repeatable"),
    ("--wait", "", None, "block, show the outputs, and pull the results"),
    ("--as", "NAME", _identifier, "bind the Job to this name"),
    ("--dry-run", "", None, "show the script and what would be sent"),
    ("-i --inputs", "NAMES", _names, "also send these variables"),
    ("-o --outputs", "NAMES", _names, "bring back only these variables"),
    ("--sweep", "NAME=VALUES", str, "a task for each value; repeat it for a grid"),
    ("--max-parallel", "N", parse_count, "tasks of a sweep that may run at once"),
    ("--after", "JOB", _text, "start from this job's results"),
    ("--requeue", "N", _requeues, "go on after a time limit or preemption, up to N times"),
    ("--image", "IMAGE", _text, "a container image: a name, a .sif file or docker://..."),
    ("--pip", "REQUIREMENTS", _text, "packages, or a requirements file, for this job"),
    ("--module", "NAMES", _modules, "environment modules to load"),
    ("--env", "NAME=VALUE", _variable, "an environment variable; repeatable"),
    ("--tensorboard", "[DIR]", str, "give the job a log folder that SummaryWriter() lands in"),
    ("--profile", "NAME", _text, "a named set of options from the settings"),
    ("--template", "NAME", _text, "a job template: `gpulab templates` lists them"),
    ("--set", "FIELD=VALUE", _setting, "a field of the template; repeatable"),
    ("--backend", "slurm|local", _backend, "where to run"),
]
_FLAGS = {flag: option for option in _OPTIONS for flag in option[0].split()}
_OTHER_NAMES = {
    "--gres": "--gpus",
    "--cpus": "--cpus-per-task",
    "--memory": "--mem",
    "--name": "-J",
}


def _field_of(option: _Option) -> str:
    name = option[0].split()[-1][2:].replace("-", "_")
    return "bind_as" if name == "as" else name


def _set(options: Options, flag: str, value: Any) -> None:
    option = _FLAGS[flag]
    name, convert = _field_of(option), option[2]
    try:
        value = convert(str(value)) if convert else bool(value)
    except OptionError as error:
        raise OptionError(f"{flag}: {error}") from None
    if isinstance(present := getattr(options, name), list):
        present += value if isinstance(value, list) else [value]
    else:
        setattr(options, name, value)


def _unknown(flag: str) -> NoReturn:
    hint = suggest(flag, [each for each in _FLAGS if each.startswith("--")])
    hint = f" Did you mean {_OTHER_NAMES[flag]}?" if flag in _OTHER_NAMES else hint
    hint = hint or f" For one of sbatch's own, write --sbatch={flag}=VALUE."
    raise OptionError(f"There is no option {flag}.{hint}")


def parse_words(words: Sequence[str]) -> Options:
    """Options, then a command. Not argparse, which cannot read `--sbatch --exclusive`."""
    options, todo = Options(), list(words)
    while todo and todo[0].startswith("-") and (word := todo.pop(0)) != "--":
        flag, given, value = word.partition("=")
        if flag.startswith("--") or f"-{flag.lower()}" in _FLAGS:  # or `-gpus`
            flag = "--" + flag.lstrip("-").lower().replace("_", "-")
        elif len(flag) > 2:  # `-G2`
            flag, given, value = word[:2], "=", word[2:]
        if flag not in _FLAGS:
            _unknown(flag)
        _, placeholder, convert, _ = _FLAGS[flag]
        if convert is None and given:
            raise OptionError(f"{flag} takes no value.")
        if flag == "--tensorboard" and not given:  # its folder is optional
            given = "="
            value = todo.pop(0) if todo and not re.search(r"^-|\.py$", todo[0]) else ""
        if convert and not given:
            if not todo or (re.match(r"--?[A-Za-z]", todo[0]) and flag != "--sbatch"):
                raise OptionError(f"{flag} needs a value: {flag} {placeholder}.")
            value = todo.pop(0)
        # `--mem 4 GB`, `--time 1h 30m` and `-o a, b` are one value each.
        while convert and todo and _continues(convert, value, todo[0]):
            value += " " + todo.pop(0)
        _set(options, flag, value if convert else True)
    options.command = todo
    return options


def _continues(convert: Callable, value: str, word: str) -> bool:
    if convert is parse_memory:
        return bool(re.fullmatch(r"[kmgt](i?b)?", word, re.I))
    if convert is parse_duration:
        unit = r"d(ays?)?|h(ours?|rs?)?|m(in(ute)?s?)?|s(ec(ond)?s?)?"
        return bool(re.fullmatch(rf"\d*({unit})", word, re.I))
    return convert is _names and word.replace(",", "").isidentifier()


def from_keywords(keywords: Mapping[str, Any]) -> tuple[Options, dict[str, Any]]:
    """The keywords that are options, and the others."""
    options, others = Options(), {}
    for name, value in keywords.items():
        flag = "--" + name.replace("_", "-")
        if flag not in _FLAGS or name in ("inputs", "outputs"):
            others[name] = value
        elif name == "after" or value is None:
            options.after = value if name == "after" else options.after
        elif name == "tensorboard" and isinstance(value, bool):
            options.tensorboard = "" if value else None
        elif isinstance(value, Mapping) and name == "sweep":
            options.sweep = list(value.items())
        elif isinstance(value, Mapping):
            for pair in value.items():
                _set(options, flag, "{}={}".format(*pair))
        else:
            for each in value if isinstance(value, list | tuple) else [value]:
                _set(options, flag, each)
    return options, others


def keyword_hint(name: str) -> str:
    return suggest(name, [_field_of(option) for option in _OPTIONS])


def options_help() -> str:
    parser = argparse.ArgumentParser(usage=argparse.SUPPRESS, add_help=False)
    for flags, placeholder, convert, text in _OPTIONS:
        kind: dict[str, Any] = {"metavar": placeholder} if convert else {"action": "store_true"}
        parser.add_argument(*flags.split(), help=text, **kind)
    return parser.format_help()
