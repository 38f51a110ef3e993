"""Shows job cards, and keeps those of background jobs up to date."""

import os
import threading
import time
from typing import Any

from jupyter_gpu_lab.debug import note_swallowed
from jupyter_gpu_lab.errors import GpulabError
from jupyter_gpu_lab.jobs import notebook
from jupyter_gpu_lab.jobs.polling import Poll
from jupyter_gpu_lab.jobs.reports.edits import checksum
from jupyter_gpu_lab.jobs.reports.origins import record_origin, running_cell
from jupyter_gpu_lab.jobs.reports.records import Summary
from jupyter_gpu_lab.jobs.reports.summary import closing_advice, summary
from jupyter_gpu_lab.jobs.results import was_pulled
from jupyter_gpu_lab.jobs.status import status_in_folder
from jupyter_gpu_lab.jobs.stored import StoredJob
from jupyter_gpu_lab.store.outputs import Output
from jupyter_gpu_lab.store.records import Origin, State
from jupyter_gpu_lab.views.card import Bundle, RecentOutputs, card, curves_of, table_of
from jupyter_gpu_lab.views.display import Display
from jupyter_gpu_lab.views.hints import next_step
from jupyter_gpu_lab.views.wording import is_over

_REFRESH_SECONDS = 0.5
_ATTENDED_SECONDS = 60  # after a cell has run, someone is taken to be watching
_CLOCK_SECONDS = 10  # how often a card is redrawn when only its clock has moved
_CURVE_SECONDS = 2  # and when its curves have grown
_ADDING_NOTHING = ("clear_output", "update_display_data")


class Card:
    """One display of a job's status, which is redrawn in place."""

    def __init__(self, shell: Any, job: StoredJob) -> None:
        self.shell, self.job = shell, job
        self._display = Display(shell, {"gpulab": {"job": job.id}})
        self._shown: Bundle | None = None  # the last drawing, without its clocks
        self._shown_at = self._curves_at = 0.0
        self._curves: Any = None
        self._bundle: Bundle = {}
        self._is_to_be_cleared = False
        self._clock_runs = True

    def draw(self, facts: Summary, hint: str = "", recent: RecentOutputs | None = None) -> None:
        """The first drawing also records the running cell as the job's origin."""
        is_first = self._shown is None
        if is_first:
            record_origin(self.job, _origin(self.shell))
        facts = {**facts, "advice": closing_advice(self.job, facts)}
        without_clocks = card({**facts, "seconds": None, "estimate": None}, hint, recent)
        has_grown = self._read_curves(facts)
        if without_clocks == self._shown:
            is_recent = not has_grown and time.monotonic() < self._shown_at + _CLOCK_SECONDS
            if is_recent or not (self._clock_runs and notebook.has_display()):
                return
        table = table_of(self.job, facts) if is_over(facts) else None
        self._bundle = card(facts, hint, recent, time.time(), table, self._curves)
        if not notebook.has_display():
            notebook.warn(self._bundle["text/plain"])
        elif is_first:
            self._display.show(self._bundle)
        else:
            self._display.update(self._bundle)
        self._shown, self._shown_at = without_clocks, time.monotonic()

    def _read_curves(self, facts: Summary) -> bool:
        """Now and then, and at the end. Returns whether they have changed."""
        before = self._curves
        if is_over(facts) or time.monotonic() > self._curves_at + _CURVE_SECONDS:
            self._curves, self._curves_at = curves_of(self.job, facts), time.monotonic()
        return self._curves != before

    def before_output(self, output: Output) -> None:
        """For a cell that shows the job's outputs, whose `clear_output` takes the card away too."""
        if self._is_to_be_cleared and output["output_type"] not in _ADDING_NOTHING:
            self._show_again()

    def after_output(self, output: Output) -> None:
        if output["output_type"] != "clear_output":
            return
        self._is_to_be_cleared = True
        if not output["wait"]:
            self._show_again()

    def _show_again(self) -> None:
        self._is_to_be_cleared = False
        if self._bundle and notebook.has_display():
            self._display.show(self._bundle)


def _origin(shell: Any) -> Origin | None:
    """With a checksum if the cell submits, and does not only show or rerun a job."""
    origin = running_cell(shell)
    if origin and "%submit" in (text := shell.parent_header.get("content", {}).get("code", "")):
        origin["checksum"] = checksum(text)
    return origin


class _LiveCard(Card):
    """The card of a job in the background, with its latest outputs and what to type next."""

    def __init__(self, shell: Any, job: StoredJob, name: str | None) -> None:
        super().__init__(shell, job)
        self._name = name
        self._recent = RecentOutputs()
        self._facts: Summary | None = None
        self._poll = Poll(job.folder, job.tasks)

    def _look(self, attended: bool) -> Summary:
        """With nobody at the notebook, the folder alone is read until it shows an end."""
        status = None if attended else status_in_folder(self.job.folder, self.job.tasks)
        if status and status.state is State.PENDING and self._facts:
            return self._facts  # they have the scheduler's reason, which the folder lacks
        return summary(self.job, status)

    def refresh(self, attended: bool = True) -> bool:
        """Redraw it if need be, and return whether there is more to come."""
        # Jupyter takes a redraw for activity, and a clock must not keep a hub's server alive.
        self._clock_runs = attended or "GPULAB_SESSION" not in os.environ
        if self._facts and not self._poll.has_paused():
            return True
        if self._poll.is_due() or self._facts is None:
            self._facts = self._look(attended)  # first, so that no last output is missed
        facts = self._facts
        if facts["state"] != State.PENDING and facts["kind"] != "allocation":
            self._recent.read(self.job)
        hint = next_step(self.job, facts, self._name, was_pulled(self.job))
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
