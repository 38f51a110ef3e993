"""Sends the notifications that the nodes could not, and tells of ends that no node saw."""

import logging
import sys
import threading
import time
from dataclasses import dataclass, field
from importlib.util import find_spec

from ..config import GpuLab, load_settings
from ..debug import note_swallowed, suppress
from ..errors import GpulabError
from ..jobs.stored import StoredJob
from ..jobs.verdict import Status, overall
from ..notifications import messages, sending
from ..notifications.outbox import MAX_TRIES, Delivery, Outbox, index_of
from ..notifications.urls import label_of
from ..store import nfs
from ..store.files import names_in
from ..store.home import JOB_ID, Home

_TICK = 4
_SETTINGS_SECONDS = 60
_LEAST_PAUSE, _MOST_PAUSE = 10, 60  # between looks at a job's state, as the job grows older
_HEAD_START = 8  # for a node to send its own message: it may have a route that we lack
_ALIVE_SECONDS = 12  # a running job writes its readings more often than this
_NETWORK_SECONDS = 15
_BROKEN_PAUSE = 300
_BROKEN = (
    "Could not send the notifications of job %s. See that the disk has room, and that %s has "
    "jupyter-gpu-lab[notify]."
)
_FAILED = "Could not notify %s of job %s (try %d of %d). Check the URL, and the route to it."


@dataclass
class _Watched:
    """A job that still has something to tell. The times are monotonic."""

    job: StoredJob
    since: float = field(default_factory=time.monotonic)
    look_at: float = 0
    send_at: float = 0
    was_over: bool = False  # at the last look


class Notifier:
    """A thread of the server's. While no job owes anything, it only lists one folder."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._stop = threading.Event()
        self._watched: dict[str, _Watched] = {}

    def start(self) -> None:
        threading.Thread(target=self._run, name="gpulab-notify", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _run(self) -> None:
        settings, read_at = None, 0.0
        while not self._stop.is_set():
            with suppress(GpulabError, OSError):
                if settings is None or time.monotonic() > read_at + _SETTINGS_SECONDS:
                    settings, read_at = load_settings(), time.monotonic()
                self.serve(settings)
            self._stop.wait(_TICK)

    def serve(self, settings: GpuLab) -> None:
        """One round, over the jobs in the index."""
        home = Home(settings.home_path)
        self._watched = {
            name: self._watched.get(name) or _Watched(StoredJob(home.folder(name), settings))
            for name in sorted(filter(JOB_ID.fullmatch, names_in(index_of(home.path))))
        }
        for watched in self._watched.values():
            if self._stop.is_set():
                return
            try:
                self._serve_job(watched)
            except Exception as error:  # a damaged job must not silence the others
                note_swallowed(error)

    def _serve_job(self, watched: _Watched) -> None:
        outbox = Outbox(watched.job.folder)
        if not nfs.refresh(outbox.path):  # the job has been deleted
            outbox.close()
            return
        is_ours = False
        if time.monotonic() >= watched.look_at and not outbox.has("end"):
            is_ours = _post_verdict(watched, outbox)
        due = [each for each in outbox.unsent() if _is_due(each, is_ours)]
        if due and time.monotonic() >= watched.send_at:
            self._send(watched, outbox, due)
        outbox.close_if_done()

    def _send(self, watched: _Watched, outbox: Outbox, due: list[Delivery]) -> None:
        # The extra may be installed only where the kernel runs.
        python = sys.executable if find_spec("apprise") else watched.job.spec.python
        if not sending.send(outbox, due, _NETWORK_SECONDS, python):
            watched.send_at = time.monotonic() + _BROKEN_PAUSE
            self._log.warning(_BROKEN, watched.job.id, python)
            return
        tried = {(each.event, each.place) for each in due}
        for each in outbox.unsent():
            if (each.event, each.place) in tried and not each.is_in_flight:
                label = label_of(outbox.urls()[each.place])
                self._log.warning(_FAILED, label, watched.job.id, each.tries, MAX_TRIES)


def _is_due(delivery: Delivery, is_ours: bool) -> bool:
    if delivery.is_in_flight or delivery.is_given_up:
        return False
    if delivery.tries == 0:
        return is_ours or delivery.age >= _HEAD_START
    return delivery.age >= delivery.pause


def _post_verdict(watched: _Watched, outbox: Outbox) -> bool:
    """Post the job's end, or that it can never start. Returns whether there was news.

    It has to be so at two looks. That leaves the node time to speak for itself, and a late file
    time to overturn a guess.
    """
    job, now = watched.job, time.monotonic()
    watched.look_at = now + min(max((now - watched.since) / 10, _LEAST_PAUSE), _MOST_PAUSE)
    was_over, watched.was_over = watched.was_over, False
    if not job.exists() or _shows_life(job):
        return False
    each = list(job.statuses().values())
    status = overall(each)
    watched.was_over = status.state.is_final or (status.never and not outbox.has("stuck"))
    if not watched.was_over:
        return False
    if not was_over:
        watched.look_at = now + _HEAD_START
        return False
    if not status.state.is_final:
        return outbox.post("stuck", messages.stuck(job.folder, status.message))
    if job.spec.sweep:
        return outbox.post("end", messages.sweep_ended(job.folder, [one.state for one in each]))
    message = messages.ended(job.folder, status.state, status.message, _seconds_run(status))
    return outbox.post("end", message)


def _shows_life(job: StoredJob) -> bool:
    """Then the scheduler need not be asked."""
    attempt = None if job.spec.sweep else job.folder.task(0).latest()
    return attempt is not None and nfs.age_of(attempt.path / "latest-0.json") < _ALIVE_SECONDS


def _seconds_run(status: Status) -> float | None:
    return status.ended - status.started if status.started and status.ended else None
