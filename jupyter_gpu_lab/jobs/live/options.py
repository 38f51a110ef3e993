"""The options of a live cell. Its resources are the allocation's, and its software the workers'."""

import json
from typing import Any

from ...config import load_settings
from ...errors import OptionError
from ...store.folder import JobFolder
from ..options.defaults import profile_options
from ..options.request import Options
from ..options.table import OPTIONS

_SOFTWARE = ("image", "pip", "module", "env", "tensorboard")
_FOR_ANY_CELL = ("live", "wait", "bind_as", "inputs", "profile", "files")
_NO_JOB = "A live cell is no job of its own. Leave one of them out."
_REFUSED = {
    "sweep": "Loop in the cell, or leave out --live.",
    **dict.fromkeys(["search", "trials", "minimize", "maximize"], _NO_JOB),
    "outputs": "Nothing comes back from a live cell until `%alloc pull NAMES`.",
    "ssh": "Live workers need a notebook that runs on their cluster. Leave out --live.",
    "queue": "Live workers run in the allocation. Leave one of them out.",
    **dict.fromkeys(["after", "requeue", "max_parallel", "dry_run", "job_name"], _NO_JOB),
    **dict.fromkeys(["stop_idle", "notify", "tag", "template", "set"], _NO_JOB),
}


def _flag(name: str) -> str:
    return next(each.flags[-1] for each in OPTIONS if each.name == name)


def _given(options: Options) -> dict[str, Any]:
    values = {each.name: getattr(options, each.name) for each in OPTIONS}
    return {name: v for name, v in values.items() if v is not None and v is not False and v != []}


def checked(options: Options) -> Options:
    """With those of its profile. Refuses the options that only a job can have."""
    for name in _given(options).keys() & _REFUSED.keys():
        raise OptionError(f"--live does not go with {_flag(name)}. {_REFUSED[name]}")
    if options.profile:
        return options.over(profile_options(options.profile, load_settings()))
    return options


def software_in(options: Options) -> dict[str, Any]:
    """As it is stored."""
    given = _given(options)
    return json.loads(json.dumps({name: given[name] for name in _SOFTWARE if name in given}))


def other_software(wanted: dict[str, Any], have: dict[str, Any]) -> str | None:
    """The first option that the workers were not started with. A cell need not repeat any."""
    return next((_flag(name) for name in wanted if wanted[name] != have.get(name)), None)


def check_resources(options: Options, allocation: JobFolder) -> None:
    """A line may repeat what the allocation holds, as when --live is added to an ordinary cell."""
    if host := allocation.spec.ssh:
        raise OptionError(f"--live does not go with an allocation on {host}. {_REFUSED['ssh']}")
    given = _given(options)
    for name in given.keys() - {*_SOFTWARE, *_FOR_ANY_CELL, *_REFUSED}:
        if not _is_held(name, given[name], allocation):
            raise OptionError(
                f"A live cell runs on all of the allocation {allocation.id}, which has another "
                f"{_flag(name)}. Leave that out, or hold what you need with %alloc."
            )


def _is_held(name: str, value: Any, allocation: JobFolder) -> bool:
    have = allocation.spec.resources
    each_rank = have.gpus_per_node / have.ranks_per_node
    gpus = {"gpus": have.gpus, "gpus_per_node": have.gpus_per_node, "gpus_per_task": each_rank}
    if name in gpus:
        return value[0] in (None, have.gpu_type) and value[1] == gpus[name]
    match name:
        case "ntasks":
            return value == have.ranks
        case "nproc_per_node":
            return have.ranks_per_node == (value if isinstance(value, int) else have.gpus_per_node)
        case "ntasks_per_gpu":
            return value * have.gpus == have.ranks
        case "mem":
            return value == have.memory_mb
        case "time":
            return value == have.seconds
        case "sbatch":
            return set(value) <= set(have.sbatch)
        case "backend":
            return value == allocation.spec.backend
    return value == getattr(have, name, None)
