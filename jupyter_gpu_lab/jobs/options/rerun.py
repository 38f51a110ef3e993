"""The options of a rerun, which may ask for other resources than its original had."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...config import GpuLab
from ...errors import OptionError
from ...resources import Resources, count_of
from ...schedulers import launchers
from ...schedulers.choice import backend_named, settings_for
from ...store.records import Spec
from .defaults import profile_options
from .parser import from_keywords, keyword_hint, options_help, parse_words
from .request import Options
from .site import add_gpus_of_node, site_for
from .table import OPTIONS

# The fields of `Options` that leave the code, its inputs and its software as they are.
_CHANGEABLE = {
    *("gpus", "gpus_per_node", "gpus_per_task", "shards"),
    *("nodes", "nproc_per_node", "ntasks", "ntasks_per_gpu"),
    *("cpus_per_task", "mem", "time", "requeue", "stop_idle", "max_parallel", "queue"),
    *("partition", "account", "qos", "reservation", "mail_user", "sbatch", "job_name", "profile"),
}
_FIXED = [option for option in OPTIONS if option.name not in _CHANGEABLE]


@dataclass(frozen=True)
class RerunLine:
    """The words after `%jobs rerun` or `gpulab rerun`."""

    jobs: list[str]
    failed: bool
    changes: Options


def parse_rerun(words: Sequence[str]) -> RerunLine:
    """Jobs and options, in any order."""
    rest = [word for word in words if word.lower() != "--failed"]
    failed = len(rest) < len(words)
    jobs, changes = [], Options()
    while rest:
        options = parse_words(rest)
        jobs += options.command[:1]
        rest, options.command = options.command[1:], []
        changes = options.over(changes)
    return RerunLine(jobs, failed, changes)


def changes_in(keywords: Mapping[str, Any]) -> Options:
    """For `Job.rerun`."""
    changes, unknown = from_keywords(keywords)
    if unknown:
        name = next(iter(unknown))
        raise OptionError(
            f"rerun() has no option {name!r}.{keyword_hint(name)} It takes resources, as in "
            'rerun(time="2h"). To change the code or its variables, submit it again.'
        )
    return changes


def rerun_help(usage: str) -> str:
    about = (
        "Submit a job again, with the same code and inputs, and with its resources except those\n"
        "given here. --failed keeps a sweep's completed tasks."
    )
    return f"usage: {usage}\n\n{about}\n\n{options_help([option.name for option in _FIXED])}"


def changed_spec(
    spec: Spec, changes: Options, settings: GpuLab, keeps_tasks: bool
) -> tuple[Spec, list[str]]:
    """The spec with these options in place of its own, checked as a submit's is, and any remarks.

    `keeps_tasks` says that some of a sweep's tasks are copied, and not run again.
    """
    if changes == Options():
        return spec, []
    _refuse_fixed(changes, "")
    if changes.profile:
        profile = profile_options(changes.profile, settings)
        _refuse_fixed(profile, f", which the profile {changes.profile!r} has")
        changes = changes.over(profile)
    if changes.max_parallel and not spec.sweep:
        raise OptionError("--max-parallel limits a sweep, and this job is none. Leave it out.")
    resources = _changed_resources(spec, changes)
    if spec.kind == "notebook" and resources.ranks > 1:
        raise OptionError("A notebook runs in one kernel, on one node. Leave out nodes and ranks.")
    settings = settings_for(spec.backend, settings)
    whole_nodes = site_for(resources, settings, spec.backend).whole_nodes
    if whole_nodes:
        add_gpus_of_node(resources, settings, spec.kind == "allocation")
    if keeps_tasks and resources.ranks != spec.resources.ranks:
        raise OptionError(
            f"The tasks that are kept ran with {count_of(spec.resources.ranks, 'rank')}, and all "
            "of a sweep's must. Keep that number, or rerun the whole sweep."
        )
    changed = replace(
        spec,
        name=changes.job_name or spec.name,
        resources=resources,
        site=replace(spec.site, whole_nodes=whole_nodes),
        max_parallel=changes.max_parallel or spec.max_parallel,
    )
    if spec.kind != "allocation":
        has_ranks = resources.ranks > 1 or changes.nproc_per_node is not None
        starts_own_ranks = spec.launcher in ("once", "sbatch")
        changed = replace(
            changed,
            requeue=spec.requeue if changes.requeue is None else changes.requeue,
            stop_idle=spec.stop_idle if changes.stop_idle is None else changes.stop_idle,
            distributed=spec.distributed or (has_ranks and not starts_own_ranks),
        )
    remarks = backend_named(spec.backend, settings).check(resources, changed.site)
    launchers.check(changed)
    return changed, changes.remarks() + remarks + _remarks_on_ranks(spec, changed)


def _refuse_fixed(options: Options, source: str) -> None:
    for option in _FIXED:
        if getattr(options, option.name) != getattr(Options(), option.name):
            raise OptionError(
                f"A rerun changes only resources, and cannot take {option.flags[-1]}{source}. "
                "For that, submit the code again."
            )


def _changed_resources(spec: Spec, changes: Options) -> Resources:
    """What is left out stays as it was on each node. One rank for each GPU stays so."""
    old = spec.resources
    own = Options(
        gpus_per_node=(old.gpu_type, old.gpus_per_node) if old.gpus_per_node else None,
        shards=old.shards or None,
        nodes=old.nodes,
        cpus_per_task=old.cpus_per_task,
        mem=old.memory_mb,
        time=old.seconds,
        partition=old.partition,
        account=old.account,
        qos=old.qos,
        reservation=old.reservation,
        mail_user=old.mail_user,
        sbatch=old.sbatch,
    )
    has_ranks = spec.distributed or old.ranks > 1 or spec.kind == "allocation"
    if has_ranks:
        own.nproc_per_node = old.ranks_per_node
    resources = changes.over(own).resources()
    follows_gpus = has_ranks and old.ranks_per_node == old.gpus_per_node
    if follows_gpus and resources.gpus and not (changes.names_ranks or changes.gpus_per_task):
        resources.ranks_per_node = resources.gpus_per_node
    return resources


def _remarks_on_ranks(old: Spec, new: Spec) -> list[str]:
    """A submit warns of inputs that are tied to one process. A rerun never loads them."""
    if old.is_program or not old.launched_ranks == 1 < new.launched_ranks:
        return []
    return [
        f"This job was submitted for one rank, and now runs whole on each of {new.launched_ranks}. "
        "If it is sent a Trainer or an Accelerator, make that in the cell and submit it again."
    ]


def option_values(resources: Resources) -> dict[str, str]:
    """The usual resources as they would be typed, by their options' names. For a form."""
    kind = f"{resources.gpu_type}:" if resources.gpu_type else ""
    values = {
        "time": _in_largest_unit(resources.seconds, {"h": 3600, "m": 60, "s": 1}),
        "mem": _in_largest_unit(resources.memory_mb, {"G": 1024, "M": 1}),
        "gpus": f"{kind}{resources.gpus}" if resources.gpus else "",
        "cpus-per-task": str(resources.cpus_per_task or ""),
        "nodes": str(resources.nodes),
        "partition": resources.partition or "",
    }
    return {name: value for name, value in values.items() if value}


def _in_largest_unit(amount: int | None, units: dict[str, int]) -> str:
    """The largest that leaves a whole number."""
    if not amount:
        return ""
    return next(f"{amount // size}{unit}" for unit, size in units.items() if amount % size == 0)
