"""The Slurm backend."""

import getpass
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import OptionError, SchedulerError
from ...resources import Resources
from ...store.folder import JobFolder
from ...store.records import Spec, State
from ..base import Report
from . import cluster, commands, overview, reasons, rights, sbatch
from .cache import Cache

_QUEUE_SECONDS, _URGENT_SECONDS, _OVERVIEW_SECONDS, _SHAPE_SECONDS = 10.5, 1.0, 30, 600
_SQUEUE = [
    *("squeue", "--me", "--all", "--states=all", "--array", "--noheader"),
    "--format=%k|%F|%K|%T|%S|%q|%r",  # no names: they can hold the delimiter
]
_ROW = re.compile(r"gpulab:(\w+):(\d+)\|(\d+)\|([^|]*)\|([^|]*)\|([^|]*)\|([^|]*)\|(.*)")


def parse_queue(text: str) -> dict[str, list[list[Any]]]:
    """Our jobs' rows by our id: place among the queued tasks, id, state, start, QOS, reason."""
    jobs: dict[str, list[list[Any]]] = {}
    for match in filter(None, map(_ROW.fullmatch, text.splitlines())):
        ours, offset, theirs, element, *rest = match.groups()
        place = int(offset) + (int(element) if element.isdecimal() else 0)
        jobs.setdefault(ours, []).append([place, theirs, *rest])
    return jobs


def parse_history(text: str) -> dict[str, str]:
    """States by id, from sacct, which writes waiting array elements as `12_[5-9%2]`."""
    states: dict[str, str] = {}
    for line in text.splitlines():
        name, _, state = line.partition("|")
        if match := re.fullmatch(r"(\d+)_\[([\d,-]+)(%\d+)?\]", name):
            for low, high in re.findall(r"(\d+)(?:-(\d+))?", match[2]):
                states |= {f"{match[1]}_{n}": state for n in range(int(low), int(high or low) + 1)}
        else:
            states[name] = state
    return states


class Slurm:
    def __init__(self, home: Path, timeout: float) -> None:
        self._cache, self._timeout = Cache(home), timeout

    def _run(self, *argv: str) -> str:
        return commands.run(list(argv), self._timeout)

    def _ask(self, name: str, max_age: float, *argv: str) -> str:
        began, ask = time.time(), partial(self._run, *argv)
        if (answer := self._cache.get(name, max_age, ask)).error and answer.asked < began:
            answer = self._cache.get(name, 0, ask)  # an old failure is no reason to refuse
        if answer.error:
            raise SchedulerError(f"Slurm cannot be reached, so nothing was queued. {answer.error}")
        return answer.value

    def nodes(self, max_age: float = _SHAPE_SECONDS) -> list[cluster.Node]:
        return cluster.parse_nodes(self._ask("nodes", max_age, *cluster.SINFO))

    def overview(self) -> list[dict[str, Any]]:
        def ask() -> list[dict[str, Any]]:
            nodes, queue = self._run(*overview.SINFO), self._run(*overview.SQUEUE)
            return overview.parse_overview(nodes, queue, getpass.getuser())

        if (answer := self._cache.get("overview", _OVERVIEW_SECONDS, ask)).error:
            raise SchedulerError(f"Slurm did not answer. {answer.error}")
        return answer.value

    def check(self, resources: Resources) -> list[str]:
        if resources != Resources():
            try:
                cluster.check_fit(resources, self.nodes())
            except OptionError:  # refuse only on fresh news
                cluster.check_fit(resources, self.nodes(max_age=5))
        return []

    def directives(self, spec: Spec) -> list[str]:
        return [sbatch.directive(option) for option in sbatch.options_for(spec)]

    def submit(self, folder: JobFolder) -> None:
        spec, tasks = folder.spec, list(folder.spec.queued_tasks)
        if "\\" in str(folder.path):
            raise OptionError("Slurm cannot log to a path with a backslash. Change GPULAB_HOME.")
        size = self._array_size(len(tasks)) if spec.sweep else 1
        ids: dict[str, list[int]] = {}
        try:
            for offset in range(0, len(tasks), size):
                part = tasks[offset : offset + size]
                ids[self._sbatch(folder, offset, len(part), list(ids))] = part
            folder.mark_queued(ids)
        except BaseException as error:
            with suppress(SchedulerError):
                # An interrupt may have come between Slurm's taking the job and its answer.
                unsure = not isinstance(error, Exception)
                rows = self._queue(max_age=0).rows(folder.id) if unsure else []
                if names := {*ids, *(row[1] for row in rows)}:
                    self._run("scancel", *names)
            raise

    def _array_size(self, tasks: int) -> int:
        config = self._ask("config", _SHAPE_SECONDS, *rights.CONFIG)
        most = rights.parse_config(config).get("MaxJobCount", "")
        if most.isdecimal() and tasks >= int(most):
            raise OptionError(
                f"The sweep has {tasks:,} tasks, but this cluster's queue holds fewer than "
                f"{int(most):,} jobs in all (MaxJobCount). Split it, or loop inside each task."
            )
        limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
        if not (size := min(map(int, limits), default=1001)):
            raise OptionError("This cluster has job arrays turned off, so it cannot run a sweep.")
        return size

    def _sbatch(self, folder: JobFolder, offset: int, count: int, earlier: list[str]) -> str:
        spec = folder.spec
        log = str(folder.log_named(len(earlier), "\0" if spec.sweep else 0))
        argv = [
            *("sbatch", "--parsable", f"--comment=gpulab:{folder.id}:{offset}"),
            f"--chdir={folder.path}",
            "--output=" + log.replace("%", "%%").replace("\0", "%a"),
        ]
        if spec.sweep:
            argv.append(
                f"--array=0-{count - 1}" + f"%{spec.max_parallel}" * bool(spec.max_parallel)
            )
        after = [f"afterok:{each}" for each in _unfinished_parents(folder)]
        if after:
            argv.append("--kill-on-invalid-dep=yes")
        if earlier and spec.max_parallel:  # the limit is for the whole sweep
            after.append(f"afterany:{earlier[-1]}")
        if after:
            own = [o[13:] for o in spec.resources.sbatch if o.startswith("--dependency=")]
            argv.append(f"--dependency={','.join(after + own)}")
        argv += [str(folder.script), str(offset)]
        try:
            output = commands.run(argv, self._timeout, folder.read("env"))
        except commands.NoAnswer:
            # It may have been accepted. If it turns up later it finds no folder, and ends.
            for place, slurm_id, *_ in self._queue(max_age=0).rows(folder.id):
                if place == offset:
                    return slurm_id
            raise
        except SchedulerError as error:
            raise SchedulerError(f"Slurm did not take the job. {error}") from None
        if not (slurm_id := sbatch.job_id_in(output)):
            raise SchedulerError(f"sbatch gave no job id. It said: {output.strip()!r}")
        return slurm_id

    def _queue(self, max_age: float) -> "_Queue":
        return _Queue(*self._cache.get("queue", max_age, lambda: parse_queue(self._run(*_SQUEUE))))

    def reports(self, folder: JobFolder, tasks: Sequence[int], urgent: bool) -> dict[int, Report]:
        queued = folder.read("queued")
        since = queued["time"] if queued else folder.spec.created + 2 * self._timeout
        if time.time() - (since if queued else 0) < 2 and not urgent:
            return dict.fromkeys(tasks, Report(State.PENDING))  # most jobs start before we ask
        queue = self._queue(_URGENT_SECONDS if urgent else _QUEUE_SECONDS)
        if queue.error:
            return dict.fromkeys(
                tasks, Report(State.UNKNOWN, f"Slurm did not answer. {queue.error}")
            )
        order, wanted = folder.spec.queued_tasks, set(tasks)
        reports = {
            order[place]: self._report(folder.spec, *row)
            for place, _, *row in queue.rows(folder.id)
            if place < len(order) and order[place] in wanted
        }
        missing = wanted - reports.keys()
        if queue.asked < since + (0 if urgent else 1):  # the answer is older than the job
            return reports | dict.fromkeys(missing, Report(State.PENDING))
        return reports | (self._history(folder, missing) if missing and queued else {})

    def _report(self, spec: Spec, word: str, start: str, qos: str, reason: str) -> Report:
        if (state := reasons.state_of(word)) is not State.PENDING:
            return Report(state, "Suspended by the cluster." if word == "SUSPENDED" else "")
        words, never = reasons.explain(reason)
        if re.match(r"(QOS)?Max\w+Per(User|Account)|QOSGrp", reason):
            # The same reason is given to a job that only has to wait for its owner's others.
            table = self._cache.get("qos", 60, lambda: self._run(*rights.QOS)).value or ""
            if limit := reasons.over_limit(spec.resources, rights.shared_limits(table, qos)):
                words, never = f"It asks for more than the QOS {qos} allows ({limit}).", True
        return Report(state, words, never, float(start) if start.isdecimal() else None)

    def _history(self, folder: JobFolder, tasks: set[int]) -> dict[int, Report]:
        ids = folder.scheduler_ids
        since = time.strftime("%Y-%m-%d", time.localtime(folder.spec.created - 86400))
        ask = ("sacct", "-nPX", "--format=JobID,State", f"--starttime={since}", "-j", ",".join(ids))
        answer = self._cache.get(f"history-{folder.id}", _QUEUE_SECONDS, lambda: self._run(*ask))
        if answer.error and not re.search("disabled|Cannot run", answer.error):
            return dict.fromkeys(
                tasks, Report(State.UNKNOWN, f"Slurm did not answer. {answer.error}")
            )
        states = parse_history(answer.value or "")
        found = {task: states.get(name) for task, name in _names_by_task(folder).items()}
        reports = {t: Report(reasons.state_of(word)) for t in tasks if (word := found.get(t))}
        # The controller has forgotten these, so they are not alive, whatever the database says.
        return {task: report for task, report in reports.items() if report.state.is_final}

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        names = list(folder.scheduler_ids) if task is None else [_names_by_task(folder).get(task)]
        if not any(names):  # the submit was cut short
            names = list({row[1] for row in self._queue(max_age=0).rows(folder.id)})
        try:
            if names:
                self._run("scancel", "--quiet", *map(str, names))
        except SchedulerError as error:
            raise SchedulerError(
                "Slurm did not take the cancel, but the job is marked and will stop itself. "
                + str(error)
            ) from None
        finally:
            self._cache.forget("queue")


class _Queue:
    def __init__(self, asked: float, value: Any, error: str | None) -> None:
        self.asked, self._jobs, self.error = asked, value or {}, error

    def rows(self, job_id: str) -> list[list[Any]]:
        """The living last, so that they speak for a job that sbatch queued twice."""
        return sorted(self._jobs.get(job_id, []), key=lambda r: not reasons.state_of(r[2]).is_final)


def _names_by_task(folder: JobFolder) -> dict[int, str]:
    return {
        task: f"{slurm_id}_{element}" if folder.spec.sweep else slurm_id
        for slurm_id, tasks in folder.scheduler_ids.items()
        for element, task in enumerate(tasks)
    }


def _unfinished_parents(folder: JobFolder) -> list[str]:
    """Slurm's names for what --after must wait for. It refuses those that it has forgotten."""
    if not (named := folder.parent()):
        return []
    parent, wanted = named
    names = {
        name if wanted is not None else name.partition("_")[0]
        for task, name in _names_by_task(parent).items()
        if wanted in (None, task) and not parent.task(task).is_completed()
    }
    return sorted(names)
