"""Reads the runs of one job from its folder."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from ...debug import suppress
from ...state import fields
from ...state.records import LAST, Result, is_in_module, is_variable
from ...state.scalars import Scalar, Scalars
from ...state.scalars.secrets import masked
from ...store import runs, trials
from ...store.files import names_in
from ...store.folder import Attempt
from ...store.metrics import latest_readings
from ...store.records import Spec, State
from ...store.runs import LABELS, SUBMIT, Submit, labels_name
from ..scalars import JobScalars
from ..stored import StoredJob
from ..verdict import Status
from .labels import joined
from .records import FACTS, INITIAL, Run

NOT_RUNS = ("allocation", "live")
_LONGEST_TEXT = 200


def _root(name: str) -> str:
    return name.partition(".")[0]


def is_same(one: Any, other: Any) -> bool:
    """NaN is the same as NaN, and True is not the same as 1."""
    if isinstance(one, float) and isinstance(other, float) and math.isnan(one):
        return math.isnan(other)
    return one == other and isinstance(one, bool) == isinstance(other, bool)


class JobRuns:
    """One look at a job, or at one task of it."""

    def __init__(self, job: StoredJob) -> None:
        self._job, self._folder, self._spec = job, job.folder, job.spec
        self._names = set(names_in(job.folder.path))
        self._scalars = JobScalars(job.folder)
        self._submit: Submit = self._record(SUBMIT)
        self._labels = self._record(LABELS)
        self._notebook = self._record("origin").get("notebook") or self._submit.get("notebook")
        if self._spec.kind == "notebook":
            self._notebook = self._spec.argv[0]
        self._name = masked(self._spec.name)  # it may be the first line of the code
        self._queued = set(self._spec.queued_tasks)
        self.statuses = {} if self._spec.kind in NOT_RUNS else job.statuses()
        self.is_settled = all(status.state.is_final for status in self.statuses.values())

    def _record(self, name: str) -> Any:
        return runs.read(self._folder, name) if f"{name}.json" in self._names else {}

    def read(self) -> list[Run]:
        return [self._run(task, status) for task, status in self.statuses.items()]

    def _run(self, task: int, status: Status) -> Run:
        spec, folder = self._spec, self._folder
        attempts = folder.task(task).attempts()
        result: Result | None = attempts[-1].read("result") if attempts else None
        is_completed = status.state is State.COMPLETED
        outcome = trials.outcome_columns(folder, task) if is_completed and spec.search else {}
        state = outcome.pop("state", status.state.value)
        has_results = state == State.COMPLETED and result is not None
        if state == State.COMPLETED and result is None and spec.kind in ("cell", "function"):
            self.is_settled = False  # on NFS it may show later
        parameters = self._parameters(task, result)
        inputs, results = self._values(parameters, result, has_results)
        seconds = _seconds_run(attempts, status)
        gpus = spec.resources.gpus if task in self._queued else 0  # else another job spent them
        tags, note = joined(self._labels, self._record(labels_name(task)))
        run = Run(
            id=f"{folder.id}_{task}" if spec.sweep else folder.id,
            job=folder.id,
            task=task if spec.sweep else None,
            name=self._name,
            kind=spec.kind,
            state=state,
            created=spec.created,
            seconds=seconds,
            gpu_hours=None if seconds is None else seconds * gpus / 3600,
            notebook=self._notebook,
            tags=tags,
            note=note,
            commit=self._submit.get("commit"),
            has_data=folder.dropped.name not in self._names,
            variables=_variables_in(result) if result else [],
            swept=[name for name in parameters if name in inputs],
            inputs=inputs,
            results=results | outcome,
            curves=self._scalars.of_curves(task) if attempts else {},
        )
        return _with_distinct_names(run)

    def _values(
        self, parameters: Scalars, result: Any, has_results: bool
    ) -> tuple[Scalars, Scalars]:
        """Its inputs and its results.

        A name stands for the value that the job left. If the job was sent another and may have
        used it, that one is `NAME.initial`. A swept parameter is known by what it was given.
        """
        reads, assigns = set(self._submit.get("reads", ())), set(self._submit.get("assigns", ()))
        sent = self._sent(result, reads)
        left = self._scalars.results_in(result) if has_results else {}
        if has_results and assigns and self._spec.outputs is None:
            # To assign the very object that a name has, such as a small number, leaves no trace.
            untraced = assigns.difference(result["graph"]["keys"], result["touched"])
            untraced = untraced.difference(result["deleted"], result["lost"])
            left = {name: sent[name] for name in sent if _root(name) in untraced} | left
        swept = tuple(f"{name}." for name in parameters)
        inputs = self._scalars.shown_parameters(parameters)
        for name, value in sent.items():
            is_used = _root(name) in reads or _root(name) not in assigns
            if name in parameters or name.startswith(swept) or not is_used:
                continue
            if name in left and is_same(value, left[name]):
                del left[name]
                inputs[name] = value
            elif name in left or _root(name) in assigns:
                inputs[name + INITIAL] = value
            else:
                inputs[name] = value
        return inputs, {
            name: value
            for name, value in left.items()
            if name not in inputs and name not in parameters and not name.startswith("_")
        }

    def _sent(self, result: Any, reads: set[str]) -> Scalars:
        """As the submit saw them, but for those that the job got from elsewhere."""
        sent = _arguments(self._spec) | self._submit.get("inputs", {})
        given = (result or {}).get("given", {})
        if roots := reads.intersection(map(_root, given)):
            sent = {name: value for name, value in sent.items() if _root(name) not in roots}
            sent |= {name: value for name, value in given.items() if _root(name) in roots}
        return self._scalars.shown(sent)

    def _parameters(self, task: int, result: Any) -> Scalars:
        """A sweep's. One that is a dict or a config is flattened, once the task has said how."""
        found: Scalars = {}
        given = (result or {}).get("given", {})
        for text, value in self._folder.parameters(task).items():
            field = fields.parse(text)
            name = ".".join(map(str, [field.root, *field.keys])) if field else text
            parts = {key: part for key, part in given.items() if key.startswith(f"{name}.")}
            found |= parts or {name: value}
        return found


def _variables_in(result: Result) -> list[str]:
    keys = {*result.get("graph", {}).get("keys", ()), *result.get("touched", ())}
    names = sorted(key for key in keys if is_variable(key) and not is_in_module(key))
    return names or (["result"] if LAST in keys else [])


def _with_distinct_names(run: Run) -> Run:
    """A name that is taken gets an underscore, as a variable `state` becomes `state_`."""
    taken = set(FACTS)
    for group in (run["inputs"], run["results"], run["curves"]):
        for name in taken & group.keys():
            free = name
            while free in taken or free in group:
                free += "_"
            group[free] = group.pop(name)
        taken.update(group)
    return run


def _seconds_run(attempts: Sequence[Attempt], status: Status) -> float | None:
    """Over all attempts. One that was killed counts until its last sign of life."""
    if not status.started:
        return None
    seconds = 0.0
    for attempt in attempts:
        if attempt.number == status.attempt and (status.ended or status.state is State.RUNNING):
            seconds += max((status.ended or time.time()) - status.started, 0)
        elif start := attempt.start():
            end = attempt.end()
            signs = [end.time] if end else [n["time"] for n in latest_readings(attempt).values()]
            seconds += max([start["time"], *signs]) - start["time"]
    return seconds


def _arguments(spec: Spec) -> Scalars:
    """A template's or a notebook's fields, and a program's options.

    Those are `--lr 0.1`, `--lr=0.1` or `lr=0.1`.
    """
    found: dict[str, Any] = spec.template["values"] if spec.template else {}
    found = found | _flattened(spec.variables)
    for word, following in pairwise([*spec.argv[1:], "--"]):
        name, equals, value = word.lstrip("-+").partition("=")
        name = name.replace("-", "_")
        if not name.replace(".", "_").isidentifier():
            continue
        if equals:
            found[name] = _as_number(value)
        elif word.startswith("--"):
            value_or_flag = _as_number(following)
            is_flag = isinstance(value_or_flag, str) and following.startswith("-")
            found[name] = True if is_flag else value_or_flag
    return {name: value for name, value in found.items() if _is_short(value)}


def _flattened(values: dict[str, Any]) -> Scalars:
    if not values:
        return {}
    from ...state.scalars.flattening import flatten  # which loads every library's record

    return flatten(values, {}, with_lists=True)


def _as_number(word: str) -> Scalar:
    """If it is written as one. `007` is not."""
    with suppress(ValueError):
        return int(word) if str(int(word)) == word else word
    with suppress(ValueError):
        return float(word) if "_" not in word and math.isfinite(float(word)) else word
    return word


def _is_short(value: Any) -> bool:
    return isinstance(value, bool | int | float | str) and len(str(value)) <= _LONGEST_TEXT
