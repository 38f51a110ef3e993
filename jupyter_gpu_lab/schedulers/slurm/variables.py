"""Slurm's environment variables: those that are a job's defaults, and those that stay behind."""

import os
import re

from . import options

_READ_AS_OURS = ("--gpus", "--gpus-per-node", "--gpus-per-task", "--time", "--job-name")
_DESCRIBES_A_JOB = re.compile(r"(SLURM|SLURMD|SRUN|SALLOC|_SLURM)_")
_REACH_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE")
_CHANGE_SBATCH = ("SBATCH_DEBUG", "SBATCH_PROFILE", "SBATCH_IGNORE_PBS")

_remarked_on: set[str] = set()


def stays_behind(name: str) -> bool:
    """Whether a notebook's variable is kept from its jobs. A notebook is often itself a job.

    sbatch's own variables become options instead. One that it does not have is a site's plugin's.
    """
    if name.startswith("SBATCH_"):
        return options.option_of_variable(name) is not None or name in _CHANGE_SBATCH
    return bool(_DESCRIBES_A_JOB.match(name)) and name not in _REACH_SLURM


def is_in_a_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def defaults_in_environment() -> dict[str, str]:
    """The option, as one word, that each of sbatch's variables gives. A later one overrides."""
    words = {}
    for name, option in _options_by_variable().items():
        value = os.environ[name].strip()
        is_switch = option not in options.WITH_VALUE
        if not _is_followed(option) or (is_switch and value.lower() in ("0", "no", "false")):
            continue
        is_bare = is_switch and value.lower() in ("1", "yes", "true", "exclusive")
        words[name] = option if is_bare else f"{option}={value}"
    return words


def remarks_on_ignored() -> list[str]:
    """A remark on those of sbatch's variables that a job does not follow, once for each."""
    new = []
    for name, option in sorted(_options_by_variable().items()):
        spellings = (option, f"{option}={os.environ[name]}")
        changes_nothing = any(each in options.NO_CHANGE for each in spellings)
        if not (_is_followed(option) or changes_nothing or name in _remarked_on):
            new.append(name)
    _remarked_on.update(new)
    return [f"Jobs do not follow {', '.join(new)}: jupyter-gpu-lab manages that."] if new else []


def _options_by_variable() -> dict[str, str]:
    """Those of sbatch's variables that are set, each with its option. SBATCH_'s come last."""
    found = {}
    for name in sorted(os.environ, reverse=True):
        option = options.option_of_variable(name)
        if option and os.environ[name].strip():
            found[name] = option
    return found


def _is_followed(option: str) -> bool:
    if option in _READ_AS_OURS:
        return True
    return option != "--signal" and not options.remedy_if_ours(option)
