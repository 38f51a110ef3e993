"""The Slurm backend."""

import time
from collections.abc import Sequence
from pathlib import Path

from ...debug import note_swallowed, suppress
from ...errors import OptionError, SchedulerError
from ...resources import Resources
from ...store import nfs
from ...store.folder import JobFolder
from ...store.records import Queued, Site, Spec, State
from ..base import Report
from ..environment import environment_for_job
from ..partitions import OpenPartition, Partition
from . import access, cluster, commands, reasons, sbatch, variables
from .client import SHAPE_SECONDS, Client, client_for
from .errors import CannotRun, NoAccounting, NoAnswer
from .hopeless import why_pending
from .queue import Queue, Row, names_by_task, parse_history
from .submitting import Submitter

# How old a cached answer may be.
_QUEUE_SECONDS, _URGENT_SECONDS, _FRESH_SHAPE_SECONDS = 10.5, 1.0, 5
_YOUNG_SECONDS = 2  # most jobs start before we would ask
_LEAVING_SECONDS = 30  # for tasks that have ended to leave the queue
_SILENT_SECONDS = 30  # a running job writes its readings more often than this


class Slurm:
    def __init__(self, home: Path, timeout: float) -> None:
        self._home, self._timeout = home, timeout

    def _client(self, resources: Resources, queued: Queued | None = None) -> Client:
        return client_for(self._home, self._timeout, resources, queued)

    def overview(self, usual: Resources) -> list[Partition]:
        from .overview import ask_overview  # a submit has no need of it

        return ask_overview(self._client(usual), usual)

    def open_partitions(self, usual: Resources) -> list[OpenPartition]:
        partitions = self.overview(usual)
        rights = access.own_access(self._client(usual))
        found: list[OpenPartition] = []
        for partition in partitions:
            accounts = access.accounts_for(rights, partition["name"])
            if accounts is not None:
                found.append({**partition, "accounts": accounts})
        return found

    def check(self, resources: Resources, site: Site) -> list[str]:
        self._check_fit(resources, site)
        return variables.remarks_on_ignored()

    def _check_fit(self, resources: Resources, site: Site) -> None:
        """Our check gives a refusal better words than sbatch has. It never overrules sbatch."""
        asked = sbatch.as_requested(resources, site)
        if asked == Resources():
            return
        client = self._client(resources)
        misfit = _misfit(client, asked, SHAPE_SECONDS)
        if misfit:  # perhaps only by an old answer
            misfit = _misfit(client, asked, _FRESH_SHAPE_SECONDS)
        if misfit and (isinstance(misfit, cluster.OverTime) or self._is_refused(asked)):
            raise OptionError(str(misfit))
        resources.partition = asked.partition  # as the cluster spells them
        resources.gpu_type = asked.gpu_type or resources.gpu_type

    def _is_refused(self, resources: Resources) -> bool:
        """sinfo can hide nodes that are powered down, so sbatch has the last word."""
        spec = Spec("command", "gpulab", "slurm", resources, cwd="/", python="", created=0)
        argv = ["sbatch", "--test-only", *sbatch.options_for(spec)]
        try:
            commands.run(argv, self._timeout, environment_for_job(), input="#!/bin/sh\ntrue\n")
        except SchedulerError as error:
            note_swallowed(error)
            return not isinstance(error, NoAnswer)
        return False

    def directives(self, spec: Spec) -> list[str]:
        return [sbatch.directive(option) for option in sbatch.options_for(spec)]

    def submit(self, folder: JobFolder) -> None:
        Submitter(folder, self._home, self._timeout).submit()

    def cluster_for(self, resources: Resources) -> str | None:
        return sbatch.clusters_in(resources) or self._client(resources).config().get("ClusterName")

    def _other_cluster(self, folder: JobFolder) -> str | None:
        """The job's, if this host's commands go to another that shares the home folder."""
        queued, resources = folder.queued(), folder.spec.resources
        if not (queued and queued.cluster) or sbatch.clusters_in(resources):
            return None
        return None if self.cluster_for(resources) in (None, queued.cluster) else queued.cluster

    def reports(self, folder: JobFolder, tasks: Sequence[int], urgent: bool) -> dict[int, Report]:
        """From squeue, and for the tasks that have left the queue, from sacct."""
        record = folder.path / "queued.json"
        if not urgent and nfs.age_of(record) < _YOUNG_SECONDS:
            return dict.fromkeys(tasks, Report(State.PENDING))
        if other := self._other_cluster(folder):
            words = f"It was sent to the cluster {other}, which this host does not see."
            return dict.fromkeys(tasks, Report(State.UNKNOWN, words))
        queued = folder.queued()
        client = self._client(folder.spec.resources, queued)
        queue = client.queue(_URGENT_SECONDS if urgent else _QUEUE_SECONDS)
        if queue.error:
            return _unanswered(tasks, queue.error)
        order, wanted = folder.spec.queued_tasks, set(tasks)
        reports = {
            order[row.place]: _report(client, folder.spec, row)
            for row in queue.rows(folder)
            if row.place < len(order) and order[row.place] in wanted
        }
        missing = wanted - reports.keys()
        if missing and not self._would_show(folder, queue, urgent):
            return reports | dict.fromkeys(missing, Report(State.PENDING))
        if queued and (unsent := missing.intersection(order[queued.count :])):
            reports |= self._reports_of_unsent(folder, queued, queue, unsent)
            missing -= unsent
        if queued and missing:
            reports |= _forgotten(client, folder, missing)
        return reports

    def state_in_log(self, log: str) -> State | None:
        return reasons.state_in_log(log)

    def _would_show(self, folder: JobFolder, queue: Queue, urgent: bool) -> bool:
        """Whether the answer is newer than the job, or than any sbatch that may yet queue it."""
        try:
            return queue.stamp > nfs.modified(folder.path / "queued.json") + (0 if urgent else 1)
        except FileNotFoundError:
            return nfs.age_of(folder.path / "job.json") > 2 * self._timeout + _QUEUE_SECONDS

    def _reports_of_unsent(
        self, folder: JobFolder, queued: Queued, queue: Queue, tasks: set[int]
    ) -> dict[int, Report]:
        cache = self._client(folder.spec.resources, queued).cache
        name = f"more-{folder.id}-{queued.count}"
        answer = cache.get(name, _QUEUE_SECONDS, lambda: self.send_more(folder, queue))
        words = f"Waiting for room in the queue, which takes {queued.window:,} of them at once."
        waiting = Report(State.PENDING, f"{words} {answer.error or ''}".strip())
        cancelled = dict.fromkeys(folder.cancelled_among(tasks), Report(State.CANCELLED))
        return dict.fromkeys(tasks, waiting) | cancelled

    def send_more(self, folder: JobFolder, queue: Queue | None = None) -> None:
        """Send more of a sweep that the queue could not take whole, once half its room is free.

        A watcher passes the queue as it has seen it. A task that has just ended passes none.
        """
        queued = folder.queued()
        if not (queued and queued.window and queued.count < len(folder.spec.queued_tasks)):
            return
        client = self._client(folder.spec.resources, queued)
        is_task = queue is None
        queue = queue or client.queue(max_age=0)
        if queue.error or nfs.exists(folder.path / "cancel"):
            return
        rows, order = queue.rows(folder), folder.spec.queued_tasks
        listed = [order[row.place] for row in rows if not row.has_ended]
        # Tasks that end together all see each other listed. The last to write its end sees none.
        alive = sum(not folder.task(task).has_ended() for task in listed)
        is_last = is_task and not alive and queued.window > 1
        with suppress(OSError):  # it is tried again at the next look
            if not alive and _was_cancelled_in_slurm(client, folder, queued, rows):
                folder.request_cancel()
            elif alive <= queued.window // 2:
                submitter = Submitter(folder, self._home, self._timeout)
                submitter.send_more(queued.window - alive, _LEAVING_SECONDS if is_last else 0)

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        if other := self._other_cluster(folder):  # here its id may be another job's
            raise SchedulerError(
                f"Job {folder.id} is on the cluster {other}, which this host does not see. "
                "It is marked, and will stop itself."
            )
        queued = folder.queued()
        client = self._client(folder.spec.resources, queued)
        try:
            if queued is None:  # the submit was cut short
                names = Submitter(folder, self._home, self._timeout).ids_in_queue()
            elif task is None:
                names = list(queued.ids)
            else:
                names = [name for each, name in names_by_task(folder).items() if each == task]
            if names:
                client.run("scancel", "--quiet", *names)
        except SchedulerError as error:
            raise SchedulerError(
                "Slurm did not take the cancel, but the job is marked and will stop itself. "
                + str(error)
            ) from None
        finally:
            client.cache.forget("queue")


def _misfit(client: Client, resources: Resources, max_age: float) -> cluster.Misfit | None:
    """None also where sinfo shows nothing, as under `PrivateData`."""
    if nodes := cluster.parse_nodes(client.text("nodes", max_age, *cluster.SINFO)):
        try:
            cluster.check_fit(resources, nodes)
        except cluster.Misfit as misfit:
            return misfit
    return None


def _unanswered(tasks: Sequence[int] | set[int], error: SchedulerError) -> dict[int, Report]:
    return dict.fromkeys(tasks, Report(State.UNKNOWN, f"Slurm did not answer. {error}"))


def _report(client: Client, spec: Spec, row: Row) -> Report:
    state = reasons.state_of(row.state)
    if state is not State.PENDING:
        return Report(state, "Suspended by the cluster." if row.state == "SUSPENDED" else "")
    words, never = why_pending(client, sbatch.as_requested(spec.resources, spec.site), row)
    estimate = float(row.start) if row.start.isdecimal() else None
    return Report(state, words, never, estimate)


def _forgotten(client: Client, folder: JobFolder, tasks: set[int]) -> dict[int, Report]:
    """What accounting says of tasks that the controller does not list."""
    ids = folder.scheduler_ids
    since = time.strftime("%Y-%m-%d", time.localtime(folder.spec.created - 86400))
    ask = ("sacct", "-nPX", "--format=JobID,State", f"--starttime={since}", "-j", ",".join(ids))
    answer = client.ask(f"history-{folder.id}-{len(ids)}", _QUEUE_SECONDS, *ask)
    if answer.error and not isinstance(answer.error, NoAccounting | CannotRun):
        return _unanswered(tasks, answer.error)
    states, names = parse_history(answer.value or ""), names_by_task(folder)
    reports = {}
    for task in tasks:
        state = reasons.state_of(states.get(names.get(task, ""), "RUNNING"))
        if state.is_final:  # else the database lags: the controller has forgotten it
            reports[task] = Report(state)
        elif _is_still_writing(folder, task):
            words = "This cluster does not list it, yet it is running. It may be on another."
            reports[task] = Report(State.UNKNOWN, words)
    return reports


def _is_still_writing(folder: JobFolder, task: int) -> bool:
    """For a job whose cluster is not on record, or that a twin from sbatch's retry has taken."""
    attempt = folder.task(task).latest()
    if attempt is None or attempt.end():
        return False
    ages = [nfs.age_of(attempt.path / name) for name in ("start.json", "latest-0.json")]
    return min(ages) < _SILENT_SECONDS


def _was_cancelled_in_slurm(
    client: Client, folder: JobFolder, queued: Queued, rows: list[Row]
) -> bool:
    """Whether scancel, not we, ended the last task that was sent. The rest must not then follow."""
    last = folder.spec.queued_tasks[queued.count - 1]
    if folder.cancel_requested(last) or folder.task(last).outcome() not in (None, "killed"):
        return False
    states = [reasons.state_of(row.state) for row in rows if row.place == queued.count - 1]
    states = states or [report.state for report in _forgotten(client, folder, {last}).values()]
    if not states:  # Slurm has forgotten it: if it never began, it was taken out of the queue
        return not folder.task(last).attempts()
    return states[-1] is State.CANCELLED
