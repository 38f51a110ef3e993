"""Fills in the options that a submit leaves out."""

import os
import time

from ...config import GpuLab, hub_session
from ...errors import OptionError, suggest
from ...schedulers.slurm import options as sbatch
from .request import Options
from .table import parse_words
from .tokenizer import split_line

_READ_AS_OURS = ("--gpus", "--gpus-per-node", "--gpus-per-task", "--time", "--job-name")

_remarked_on: set[str] = set()


def with_settings(options: Options, settings: GpuLab, template: Options | None = None) -> Options:
    """Lay options over their profile, template, hub session, defaults and sbatch's variables."""
    base = _stored(settings.defaults, "c.GpuLab.defaults").over(_of_variables())
    chosen = template or Options()
    if wanted := options.profile or chosen.profile or base.profile:
        profiles = {name.lower(): line for name, line in settings.profiles.items()}
        if wanted.lower() not in profiles:
            known = ", ".join(settings.profiles) or "none yet: set c.GpuLab.profiles"
            hint = suggest(wanted, settings.profiles)
            raise OptionError(f"There is no profile {wanted!r}.{hint} The profiles are: {known}.")
        chosen = _stored(profiles[wanted.lower()], f"the profile {wanted!r}").over(chosen)
    chosen = options.over(chosen)
    return chosen.over(_of_session(chosen).over(base))


def _variables() -> dict[str, str]:
    """Those of sbatch's variables that are set, each with its option. SBATCH_'s come last."""
    named = {name: sbatch.option_of_variable(name) for name in sorted(os.environ, reverse=True)}
    return {name: option for name, option in named.items() if option and os.environ[name].strip()}


def _is_followed(option: str) -> bool:
    return option in _READ_AS_OURS or not (option == "--signal" or sbatch.remedy_if_ours(option))


def _of_variables() -> Options:
    options = Options()
    for name, option in _variables().items():
        value = os.environ[name].strip()
        is_switch = option not in sbatch.WITH_VALUE
        if not _is_followed(option) or (is_switch and value.lower() in ("0", "no", "false")):
            continue
        is_bare = is_switch and value.lower() in ("1", "yes", "true", "exclusive")
        try:
            options = parse_words([option if is_bare else f"{option}={value}"]).over(options)
        except OptionError as error:
            raise OptionError(f"In the variable {name}: {error}") from None
    return options


def ignored_variables() -> list[str]:
    """A remark on those of sbatch's variables that a job does not follow, once for each."""
    names = {
        name
        for name, option in _variables().items()
        if not _is_followed(option)
        and not {option, f"{option}={os.environ[name]}"} & set(sbatch.NO_CHANGE)
    }
    new = sorted(names - _remarked_on)
    _remarked_on.update(new)
    return [f"Jobs do not follow {', '.join(new)}: jupyter-gpu-lab manages that."] if new else []


def _of_session(chosen: Options) -> Options:
    """The server's account, with what goes with it, unless the job names another."""
    options, session = Options(), hub_session()
    account = session.defaults.get("account") if session else None
    if session and account and (chosen.account or account).lower() == account.lower():
        for name in ("account", "qos", "partition"):
            setattr(options, name, session.defaults.get(name))
        if time.time() < session.reservation_ends and not chosen.partition:
            options.reservation = session.reservation
    return options


def _stored(line: str, source: str) -> Options:
    try:
        options = parse_words(split_line(line))
        if options.command:
            raise OptionError(f"{options.command[0]!r} is not an option.")
    except OptionError as error:
        raise OptionError(f"In {source}: {error}") from None
    return options
