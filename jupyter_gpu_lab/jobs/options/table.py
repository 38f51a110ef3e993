"""The options of a submit: one set for the magics, the shell command and `submit()`."""

import argparse
import keyword
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from ...config import BACKENDS
from ...errors import OptionError, suggest
from ...resources import parse_count, parse_duration, parse_gpus, parse_memory
from ...schedulers.slurm import options as sbatch
from .request import Options

MAX_NAME = 200
MAX_REQUEUES = 1000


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


def _nodes(value: str) -> int:
    least, dash, most = value.partition("-")
    if dash and least.strip() and parse_count(least) != parse_count(most):
        raise OptionError(f"ranks need one number of nodes, not a range. Write {least.strip()}.")
    return parse_count(least or value)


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
    ("--gpus-per-task", "[TYPE:]N", parse_gpus, "GPUs for each rank"),
    ("--shards", "N", parse_count, "shares of a GPU, where the site offers them"),
    ("-N --nodes", "N", _nodes, "nodes"),
    (
        "--nproc-per-node",
        "N|gpu",
        _ranks,
        "ranks on a node: 1, or one for each GPU on several nodes",
    ),
    ("-n --ntasks", "N", parse_count, "ranks in all"),
    ("--ntasks-per-gpu", "N", parse_count, "ranks for each GPU"),
    ("-c --cpus-per-task", "N", parse_count, "CPUs for each rank"),
    ("--mem", "SIZE", parse_memory, "memory on each node: 500M, 4G, 1.5GiB"),
    ("-t --time", "TIME", parse_duration, "time limit: 90m, 2h, 2:00:00, or minutes"),
    ("-p --partition", "NAME", _text, "Slurm partition"),
    ("-A --account", "NAME", _text, "Slurm account"),
    ("-q --qos", "NAME", _text, "Slurm QOS"),
    ("-J --job-name", "NAME", _job_name, "the job's name"),
    ("--reservation", "NAME", _text, "Slurm reservation"),
    ("--mail-user", "ADDRESS", _address, "where Slurm writes when the job ends"),
    ("--sbatch", "OPTION", sbatch.check_extra, "an option of a plugin, or of a newer sbatch"),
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
    "--cpus": "--cpus-per-task",
    "--memory": "--mem",
    "--name": "-J",
}
# Of sbatch's one-word options, those that no function is likely to have too, as it may `batch`.
_SBATCH_KEYWORDS = ("gres", "constraint", "nodelist", "exclusive", "clusters", "comment", "wckey")
_SIZES = ("--mem", "--mem-per-cpu", "--mem-per-gpu", "--tmp")
_GPU_RESOURCE = re.compile(r"(?:gres[/:])?gpu(?::(?!\d+$)([^:=]+))?(?:[:=](\d+))?", re.I)


def _field_of(option: _Option) -> str:
    name = option[0].split()[-1][2:].replace("-", "_")
    return "bind_as" if name == "as" else name


def _set(options: Options, flag: str, value: Any) -> None:
    if flag not in _FLAGS:
        _set_sbatchs(options, flag, value)
        return
    option = _FLAGS[flag]
    name, convert = _field_of(option), option[2]
    try:
        value = convert(str(value)) if convert else bool(value)
    except OptionError as error:
        raise OptionError(f"{flag}: {error}") from None
    if name == "sbatch" and value.startswith("--gres="):
        _set_sbatchs(options, "--gres", value.partition("=")[2])
    elif isinstance(present := getattr(options, name), list):
        present += value if isinstance(value, list) else [value]
    else:
        setattr(options, name, value)


def _set_sbatchs(options: Options, flag: str, value: Any) -> None:
    """One of sbatch's options. Those that mean GPUs or ranks become ours; the rest go as typed."""
    if value is False:
        return
    if flag in sbatch.WITH_VALUE and (value is True or not str(value).strip()):
        raise OptionError(f"{flag} needs a value.")
    if flag == "--ntasks-per-node":
        _set(options, "--nproc-per-node", value)
    elif flag in ("--gres", "--tres-per-task"):
        _set_resources(options, flag, str(value))
    elif flag in _SIZES:  # sbatch itself refuses 1.5G and 4GB
        try:
            options.sbatch.append(f"{flag}={parse_memory(value)}M")
        except OptionError as error:
            raise OptionError(f"{flag}: {error}") from None
    elif (word := flag if value is True else f"{flag}={value}") not in sbatch.NO_CHANGE:
        options.sbatch.append(sbatch.check_extra(word))


def _set_resources(options: Options, flag: str, text: str) -> None:
    """A list such as `gpu:a100:2,nvme:100`."""
    others, gpus = [], []
    for entry in filter(None, map(str.strip, text.split(","))):
        if match := _GPU_RESOURCE.fullmatch(entry):
            gpus.append(":".join(filter(None, [match[1], match[2] or "1"])))
        elif match := re.fullmatch(r"shard:(\d+)", entry, re.I):
            _set(options, "--shards", match[1])
        elif match := re.fullmatch(r"cpu[:=](\d+)", entry, re.I):
            _set(options, "--cpus-per-task", match[1])
        else:
            others.append(entry)
    if len(gpus) > 1:
        raise OptionError(f"{flag} names several kinds of GPU. A job can have one kind.")
    if gpus:
        _set(options, "--gpus-per-node" if flag == "--gres" else "--gpus-per-task", gpus[0])
    if flag == "--gres":
        options.sbatch += [f"--gres={entry}" for entry in others]
    elif others:
        options.sbatch.append(f"{flag}={','.join(others)}")


def _unknown(flag: str) -> NoReturn:
    ours = [each for each in _FLAGS if each.startswith("--")]
    theirs = [each for each in sbatch.EVERY if not sbatch.remedy_if_ours(each)]
    hint = suggest(flag, ours + theirs) if flag.startswith("--") else ""
    hint = f" Did you mean {_OTHER_NAMES[flag]}?" if flag in _OTHER_NAMES else hint
    if not hint and flag.startswith("--"):
        hint = f" If your site has added it to sbatch, write --sbatch={flag}=VALUE."
    raise OptionError(f"There is no option {flag}.{hint or ' --help lists them.'}")


def _known(flag: str) -> str | None:
    """Our name for an option, or else sbatch's long one. Ours come first: `-i` and `-o` differ."""
    flag = flag if flag in _FLAGS else sbatch.LONG_NAMES.get(flag, flag)
    return flag if flag in _FLAGS or flag in sbatch.EVERY else None


def _split(word: str) -> tuple[str, str | None]:
    """An option's name, and its value if that is in the same word."""
    flag, given, value = word.partition("=")
    long = "--" + flag.lstrip("-").lower().replace("_", "-")
    if flag.startswith("--") or (len(flag) > 2 and _known(long)):  # or `-gpus`
        flag = long
    elif len(flag) > 2:  # `-G2`
        flag, given, value = word[:2], "=", word[2:]
    return _known(flag) or _unknown(flag), value if given else None


def _take_value(flag: str, value: str | None, todo: list[str]) -> str | bool:
    """The option's value, with the words that belong to it taken from `todo`."""
    _, placeholder, convert, _ = _FLAGS.get(flag, (flag, "VALUE", str, ""))
    if convert is None and value is not None:
        raise OptionError(f"{flag} takes no value.")
    if convert is None or (flag not in _FLAGS and flag not in sbatch.WITH_VALUE):
        return True if value is None else value
    if value is None and flag == "--tensorboard":  # its folder is optional
        value = todo.pop(0) if todo and not re.search(r"^-|\.py$", todo[0]) else ""
    if value is None:
        if not todo or (re.match(r"--?[A-Za-z]", todo[0]) and flag != "--sbatch"):
            raise OptionError(f"{flag} needs a value: {flag} {placeholder}.")
        value = todo.pop(0)
    # `--mem 4 GB`, `--time 1h 30m` and `-o a, b` are one value each.
    while todo and _continues(parse_memory if flag in _SIZES else convert, value, todo[0]):
        value += " " + todo.pop(0)
    return value


def parse_words(words: Sequence[str]) -> Options:
    """Options, then a command. Not argparse, which cannot read `--sbatch --exclusive`."""
    options, todo = Options(), list(words)
    while todo and todo[0].startswith("-") and (word := todo.pop(0)) != "--":
        flag, value = _split(word)
        _set(options, flag, _take_value(flag, value, todo))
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
        flag = _known(flag) or ""
        is_sbatchs = flag not in _FLAGS and ("_" in name or name in _SBATCH_KEYWORDS)
        if not (flag and (flag in _FLAGS or is_sbatchs)) or name in ("inputs", "outputs"):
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
    others = "sbatch's other options are taken as they are: --gres, -C, --mem-per-cpu, -w, -M, ..."
    return f"{parser.format_help()}\n{others}\n"
