"""Shows job cards, and keeps those of background jobs up to date."""

import os
import threading
import time
from typing import Any

from jupyter_gpu_lab.debug import note_swallowed
from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.polling import Poll
from jupyter_gpu_lab.jobs.reports.origins import record_origin, running_cell
from jupyter_gpu_lab.jobs.reports.summary import closing_advice, summary
from jupyter_gpu_lab.jobs.results import was_pulled
from jupyter_gpu_lab.jobs.status import status_in_folder
from jupyter_gpu_lab.jobs.stored import StoredJob
from jupyter_gpu_lab.store.records import State
from jupyter_gpu_lab.views.card import RecentOutputs, card, is_over, next_step

_REFRESH_SECONDS = 0.5
_ATTENDED_SECONDS = 60  # after a cell has run, someone is taken to be watching
_CLOCK_SECONDS = 10  # how often a card is redrawn when only its clock has moved


class Card:
    def __init__(self, shell: Any, job: StoredJob) -> None:
        self.shell, self.job = shell, job
        self._display_id = os.urandom(8).hex()
        self._shown: tuple[object, float] | None = None
        record_origin(job, running_cell(shell))

    def draw(
        self, facts: dict[str, Any], hint: str = "", recent: RecentOutputs | None = None
    ) -> None:
        facts = facts | {"advice": closing_advice(self.job, facts)}
        gist = card(facts | {"seconds": None, "estimate": None}, hint, recent)
        if self._shown and gist == self._shown[0]:
            is_recent = time.monotonic() < self._shown[1] + _CLOCK_SECONDS
            if is_recent or not notebook.has_display():
                return
        bundle = card(facts, hint, recent, time.time())
        if notebook.has_display():
            self.shell.display_pub.publish(
                bundle,
                {"gpulab": {"job": self.job.id}},
                transient={"display_id": self._display_id},
                update=self._shown is not None,
            )
        else:
            notebook.warn(bundle["text/plain"])
        self._shown = gist, time.monotonic()


class _LiveCard(Card):
    def __init__(self, shell: Any, job: StoredJob, name: str | None) -> None:
        super().__init__(shell, job)
        self._name, self._recent = name, RecentOutputs()
        self._facts: dict[str, Any] = {}
        self._poll = Poll(job.folder, job.tasks)

    def _look(self, attended: bool) -> dict[str, Any]:
        """With nobody at the notebook, the folder alone is read until it shows an end."""
        job = self.job
        if attended or not (status := status_in_folder(job.folder, job.tasks)):
            return summary(job)
        return self._facts if status.state is State.PENDING else summary(job, status)

    def refresh(self, attended: bool = True) -> bool:
        """Whether there is more to come."""
        job = self.job
        if self._facts and not self._poll.has_paused():
            return True
        if self._poll.is_due():
            self._facts = self._look(attended)  # first, so that no last output is missed
        if (facts := self._facts)["state"] != State.PENDING and facts["kind"] != "allocation":
            self._recent.read(job)
        hint = next_step(job, facts, self._name, was_pulled(job))
        self.draw(facts, hint, self._recent)
        return not is_over(facts)


class _Watcher:
    """One thread for all cards, which ends when none is live."""

    def __init__(self) -> None:
        self._cards: list[_LiveCard] = []
        self._lock = threading.Lock()
        self._last_cell = 0.0

    def _note_cell(self, _: object = None) -> None:
        self._last_cell = time.monotonic()

    def add(self, live: _LiveCard) -> None:
        with self._lock:
            if not self._last_cell:
                live.shell.events.register("post_run_cell", self._note_cell)
            self._note_cell()
            if not self._cards:
                threading.Thread(target=self._run, name="gpulab-cards", daemon=True).start()
            self._cards.append(live)

    def _run(self) -> None:
        while True:
            time.sleep(_REFRESH_SECONDS + len(self._cards) / 50)
            for live in list(self._cards):
                try:
                    going = live.refresh(time.monotonic() < self._last_cell + _ATTENDED_SECONDS)
                except (GpulabError, OSError) as error:
                    note_swallowed(error)
                    going = live.job.folder.path.exists()
                with self._lock:
                    if not going:
                        self._cards.remove(live)
                    if not self._cards:
                        return


_watcher = _Watcher()


def show_live_card(shell: Any, job: StoredJob, name: str | None = None) -> None:
    live = _LiveCard(shell, job, name)
    if live.refresh() and notebook.has_display():
        _watcher.add(live)
