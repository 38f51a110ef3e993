"""What differs among some runs."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ...debug import suppress
from ...errors import OptionError, StoreError
from ...state.records import inputs_of
from ...state.scalars.secrets import masked
from ...store import runs
from ...store.records import State
from ..reports.curves import charts_of
from ..scalars import JobScalars
from ..stored import StoredJob
from .code import code_changes
from .listing import aligned
from .reading import NOT_RUNS, JobRuns, is_same
from .records import INITIAL, Comparison, Run

MAX_COMPARED = 50
_SHORT_COMMIT = re.compile(r"^(\w{12})\w+")


def compare(jobs: Sequence[StoredJob]) -> Comparison:
    """A whole sweep stands for its tasks. Code is compared with the first run's."""
    each = _single_runs(jobs)
    found = aligned([run for job in each for run in JobRuns(job).read()])
    code, remarks = code_changes(each)
    packages = list(map(_packages, each))
    for job, versions in zip(each, packages, strict=True):
        if not versions:
            remarks.append(f"Job {job.folder.id} has no record of its packages.")
    if len(set(filter(None, map(_arrays_sent_to, each)))) > 1:
        remarks.append("They were sent different arrays or tensors, such as data or weights.")
    return Comparison(
        runs=found,
        inputs=_differing(_inputs(found)),
        results=_differing(_results(found)),
        setup=_differing([_setup(job, run) for job, run in zip(each, found, strict=True)]),
        packages=_differing_packages(packages),
        code=code,
        curves=charts_of({job.id: job for job in each}),
        remarks=list(dict.fromkeys(remarks)),
    )


def _single_runs(jobs: Sequence[StoredJob]) -> list[StoredJob]:
    found: dict[str, StoredJob] = {}
    for job in jobs:
        if job.spec.kind in NOT_RUNS:
            raise OptionError(f"Job {job.id} is an allocation or its workers, and not a run.")
        for task in job.tasks:
            one = job.at(task)
            found.setdefault(one.id, one)
    if len(found) < 2:
        raise OptionError("Name two or more different runs to compare, or a sweep.")
    if len(found) > MAX_COMPARED:
        raise OptionError(
            f"These are {len(found):,} runs, and at most {MAX_COMPARED} can be compared. "
            "Name a sweep's tasks as ID_3, or use runs()."
        )
    return list(found.values())


def _arrays_sent_to(job: StoredJob) -> str | None:
    """One digest for them all."""
    graph = inputs_of(job.spec).get("graph")
    return graph["memory"]["table"] if graph and graph["memory"] else None


def _differing(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    differing = {}
    for name in sorted(set().union(*rows), key=lambda name: (name.casefold(), name)):
        values = [row.get(name) for row in rows]
        if not all(is_same(values[0], value) for value in values[1:]):
            differing[name] = values
    return differing


def _changed_inputs(found: list[Run]) -> set[str]:
    names = {name for run in found for name in run["inputs"] if name.endswith(INITIAL)}
    results = {name for run in found for name in run["results"]}
    swept = {name for run in found for name in run["swept"]}
    return ({name.removesuffix(INITIAL) for name in names} | results) - swept


def _inputs(found: list[Run]) -> list[dict[str, Any]]:
    """One that some of the runs change has the same name in them all."""
    changed = _changed_inputs(found)
    return [
        {name + INITIAL if name in changed else name: each for name, each in run["inputs"].items()}
        for run in found
    ]


def _results(found: list[Run]) -> list[dict[str, Any]]:
    changed = _changed_inputs(found)
    rows = []
    for run in found:
        kept = changed & run["inputs"].keys() if run["state"] == State.COMPLETED else ()
        rows.append({name: run["inputs"][name] for name in kept} | run["results"] | run["curves"])
    return rows


def _setup(job: StoredJob, run: Run) -> dict[str, Any]:
    spec, scalars = job.spec, JobScalars(job.folder)
    variables = scalars.shown(dict(spec.env))
    return {
        "notebook": run["notebook"],
        "commit": run["commit"] and _SHORT_COMMIT.sub(r"\1", run["commit"]),
        "command": masked(shlex.join(spec.argv), scalars.secrets) or None,
        "resources": str(spec.resources) or None,
        "partition": spec.resources.partition,
        "backend": spec.backend,
        "image": spec.image,
        "modules": " ".join(spec.modules) or None,
        "python": ".".join(map(str, inputs_of(spec).get("python", ()))) or None,
        "after": spec.after,
    } | {f"--env {name}": value for name, value in variables.items()}


def _packages(job: StoredJob) -> dict[str, str]:
    """As the node found them, or else as the submit did."""
    listed = runs.read(job.folder, runs.SUBMIT).get("packages", "")
    with suppress(StoreError):
        attempt = job.folder.task(job.spec.queued_tasks[0]).latest()
        result = attempt.read("result") if attempt else None
        listed = (result or {}).get("packages", listed)
    return {name: version for name, _, version in (each.partition("==") for each in listed.split())}


def _differing_packages(packages: list[dict[str, str]]) -> dict[str, list[str | None]]:
    """A run with no record differs from none."""
    names = _differing([versions for versions in packages if versions])
    return {name: [versions.get(name) for versions in packages] for name in names}
