"""The backend `ssh:HOST`. What only the host can know is asked of its own backend."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict

from ...errors import SchedulerError
from ...resources import Resources
from ...ssh.connections import load_connection
from ...ssh.errors import LinkError, said_by
from ...store import blobs
from ...store.files import touch
from ...store.folder import JobFolder
from ...store.records import Site, Spec
from ..base import Report
from ..partitions import OpenPartition, Partition
from . import following, stops, transfers
from .agent import Agent, agent_for
from .mirror import Mirror
from .sending import Sending, as_on_host

_ASKING = "jupyter_gpu_lab.jobs.far.asking"
_REMEMBERED_SECONDS = 120

_answers: dict[str, tuple[Agent, float, Any]] = {}  # by question, with who answered and when


class Facts(TypedDict):
    """Of the host."""

    settings: dict[str, Any]  # those that describe its site
    defaults: list[str]  # lines of options, of which an earlier one overrides a later
    path: list[str]  # its Python's


class Ssh:
    def __init__(self, host: str, home: Path) -> None:
        self.host, self._home = host, home
        blobs.Blobs.fetch = transfers.fetch_blob

    def ask(self, question: str, *arguments: object) -> Any:
        """Calls a function of `jobs.far.asking`."""
        backend = load_connection(self.host, self._home).backend or "auto"
        return agent_for(self.host, self._home).call(f"{_ASKING}:{question}", backend, *arguments)

    def _remembered(self, question: str, *arguments: object) -> Any:
        """Spares most submits a round trip. A link that is known to be down still raises."""
        key, agent = repr((self.host, question, arguments)), agent_for(self.host, self._home)
        asked, when, answer = _answers.get(key, (None, 0, None))
        if asked is not agent or time.monotonic() > when + _REMEMBERED_SECONDS:
            try:
                answer = self.ask(question, *arguments)
            except LinkError:  # perhaps only the session, which had died unseen
                answer = self.ask(question, *arguments)
            _answers[key] = agent, time.monotonic(), answer
        return answer

    def facts(self) -> Facts:
        return self._remembered("facts")

    def check(self, resources: Resources, site: Site) -> list[str]:
        spelled, remarks = self._remembered("check", asdict(resources), asdict(site))
        resources.partition, resources.gpu_type = spelled["partition"], spelled["gpu_type"]
        return [said_by(self.host, remark) for remark in remarks]

    def cluster_for(self, resources: Resources) -> str | None:
        return self._remembered("cluster_for", asdict(resources))

    def overview(self, usual: Resources) -> list[Partition]:
        return self._by_our_clock(self.ask("overview", asdict(usual)))

    def open_partitions(self, usual: Resources) -> list[OpenPartition]:
        return self._by_our_clock(self.ask("open_partitions", asdict(usual)))

    def _by_our_clock(self, partitions: list[Any]) -> list[Any]:
        offset = agent_for(self.host, self._home).clock_offset
        return [each | {"time": min(each["time"] + offset, time.time())} for each in partitions]

    def directives(self, spec: Spec) -> list[str]:
        return [f"# On {self.host}", *self.ask("directives", as_on_host(spec, self._home).stored())]

    def submit(self, folder: JobFolder) -> None:
        with Mirror(folder).sending():
            Sending(folder).run(lambda size: None)

    def statuses(self, folder: JobFolder, tasks: Sequence[int]) -> dict[int, dict[str, Any]]:
        """The fields of each `jobs.verdict.Status`, as the host has decided them."""
        return following.statuses_of(folder, list(tasks))

    def reports(self, folder: JobFolder, tasks: Sequence[int], urgent: bool) -> dict[int, Report]:
        found = self.statuses(folder, tasks)
        return {task: Report(it["state"], it.get("message", "")) for task, it in found.items()}

    def state_in_log(self, log: str) -> None:
        """The host has read its own scheduler's log."""

    def cancel(self, folder: JobFolder, task: int | None) -> None:
        following.follower_for(self.host, self._home).follow(folder)  # which sends the mark too
        try:
            name = folder.id if task is None else f"{folder.id}_{task}"
            stops.stop_now(self._home, self.host, name, "cancel")
        except LinkError as error:
            raise SchedulerError(
                f"Job {folder.id} is not cancelled yet. It will be as soon as the link is back. "
                f"{error}"
            ) from None

    def release_later(self, allocation: JobFolder) -> None:
        """Has the host release it once the link is back. No job goes to it meanwhile."""
        stops.stop_later(self._home, self.host, allocation.id, "release")
        touch(allocation.path / "closed")

    def bring(self, folder: JobFolder) -> None:
        """Bring the copy up to date now, with the files that are otherwise too large."""
        following.look_once(agent_for(self.host, self._home), Mirror(folder), most_bytes=None)
