"""Keeps the copies of a host's jobs in step for as long as a reader here asks about them.

One thread for each host has a look open there, which is answered as soon as any of those jobs
changes. So readers only ever read the folder here, and news takes half a round trip.
"""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...debug import note_swallowed
from ...errors import GpulabError
from ...ssh.errors import LinkError, LoginNeeded
from ...store.folder import JobFolder
from ...store.records import State
from .agent import Agent, agent_for
from .mirror import Answer, Mirror, Question
from .stops import send_in_background
from .transfers import download_steps, retry_pause, run_steps

_LOOKING = "jupyter_gpu_lab.jobs.far.looking"
_WANTED_SECONDS = 40  # longer than any reader goes between asking for a job's status
_LOOK_SECONDS = 10
_FIRST_ANSWER_SECONDS = 20
_TICK = 0.05  # between searches for what a reader here has written


@dataclass
class _Followed:
    mirror: Mirror
    wanted_at: float
    is_current: bool = False
    problem: str = ""  # with this job alone


class Follower:
    def __init__(self, host: str, home: Path) -> None:
        self._host, self._home = host, home
        self._jobs: dict[str, _Followed] = {}
        self._changed = threading.Condition()
        self._wake = threading.Event()
        self._is_running = False
        self._trouble: Exception | None = None  # with the link, at the last try
        self._tried_at = 0.0

    def follow(self, folder: JobFolder, is_new: bool = False) -> _Followed:
        """`is_new` says that the host has just taken the job."""
        with self._changed:
            if folder.id not in self._jobs:
                self._jobs[folder.id] = _Followed(Mirror(folder), 0, is_current=is_new)
                self._wake.set()
            if is_new:
                self._trouble = None
            job = self._jobs[folder.id]
            job.wanted_at = time.monotonic()
            if not self._is_running:
                self._is_running, self._trouble = True, None
                threading.Thread(target=self._run, name="gpulab-mirror", daemon=True).start()
            return job

    def why_not_current(self, folder: JobFolder) -> str:
        """Empty once the copy is up to date. It does not wait on a link known to be down."""
        job = self.follow(folder)
        with self._changed:
            if isinstance(self._trouble, LoginNeeded) and time.monotonic() > self._tried_at + 0.5:
                self._trouble = None  # the user may just have done so
                self._wake.set()
            if not self._changed.wait_for(
                lambda: job.is_current or job.problem or self._trouble, _FIRST_ANSWER_SECONDS
            ):
                self._trouble = LinkError(f"{self._host} is slow to answer. Your jobs go on.")
            return "" if job.is_current else str(self._trouble or job.problem)

    def _wanted(self) -> dict[str, _Followed]:
        with self._changed:
            oldest = time.monotonic() - _WANTED_SECONDS
            self._jobs = {name: job for name, job in self._jobs.items() if job.wanted_at > oldest}
            self._is_running = bool(self._jobs)
            self._wake = threading.Event()  # or the end of an abandoned look would end the next
            return dict(self._jobs)

    def _run(self) -> None:
        send_in_background(self._home, self._host)  # in case this machine has been restarted
        failures = 0
        while jobs := self._wanted():
            try:
                self._look(jobs)
                failures = 0
            except Exception as error:  # whatever it is, readers must hear of it
                note_swallowed(error)
                failures += 1
                with self._changed:
                    for job in self._jobs.values():
                        job.is_current = False
                    # A session that has ended may only need starting again.
                    if failures > 1 or isinstance(error, LoginNeeded):
                        self._trouble, self._tried_at = error, time.monotonic()
                        self._changed.notify_all()
                self._wake.wait(retry_pause(error, failures))

    def _look(self, jobs: dict[str, _Followed]) -> None:
        """Ask once, and apply the answers. It gives up waiting if there is more to ask."""
        agent, began = agent_for(self._host, self._home), time.monotonic()
        questions: dict[str, Question] = {}
        for name, job in jobs.items():
            try:
                questions[name] = job.mirror.question()
            except (GpulabError, OSError) as error:
                self._note(job, error)
        tick = max(_TICK, 10 * (time.monotonic() - began))
        is_urgent = any(q.has_news or not jobs[name].is_current for name, q in questions.items())
        messages = {name: question.message for name, question in questions.items()}
        look = agent.ask(f"{_LOOKING}:look", messages, 0 if is_urgent else _LOOK_SECONDS)
        wake = self._wake
        look.add_done_callback(lambda _: wake.set())
        while not is_urgent and not look.done():
            is_woken = wake.wait(tick)
            if not look.done() and (is_woken or self._has_changed(jobs, questions)):
                return
        answers = look.result()
        for name, question in questions.items():
            try:
                if name in answers:
                    take_answer(agent, jobs[name].mirror, question, answers[name])
                self._note(jobs[name], is_settled=answers.get(name, {}).get("is_settled", False))
            except LinkError:
                raise
            except (GpulabError, OSError) as error:
                self._note(jobs[name], error)
        if any(job.problem for job in jobs.values()):
            time.sleep(1)

    def _has_changed(self, jobs: dict[str, _Followed], questions: dict[str, Question]) -> bool:
        return any(jobs[name].mirror.has_changed_since(each) for name, each in questions.items())

    def _note(
        self, job: _Followed, error: Exception | None = None, is_settled: bool = False
    ) -> None:
        folder = job.mirror.folder
        with self._changed:
            self._trouble = None
            job.is_current = error is None
            job.problem = f"Its files cannot be copied from {self._host}: {error}" if error else ""
            if is_settled or not folder.path.exists():
                self._jobs.pop(folder.id, None)
            self._changed.notify_all()


def take_answer(agent: Agent, mirror: Mirror, question: Question, answer: Answer) -> bool:
    """Fetch what was too large for it, and apply it. False if the copy has moved on meanwhile."""
    if problem := answer.get("problem"):
        raise GpulabError(problem)
    for name, change in answer["changed"].items():
        if "offset" in change and "data" not in change:
            size, _, inode, _ = change["stamp"]
            arguments = mirror.folder.id, name, inode, change["offset"]
            part, wanted = mirror.part_for(name, change), size - change["offset"]
            run_steps(agent, download_steps(f"{_LOOKING}:read", arguments, wanted, part))
    return mirror.apply(question, answer, agent.clock_offset)


def look_once(agent: Agent, mirror: Mirror, most_bytes: int | None) -> None:
    """Bring one copy up to date now, even if it is settled."""
    while True:
        question = mirror.question(most_bytes)
        answer = agent.call(f"{_LOOKING}:look_at", mirror.folder.id, question.message)
        if answer is None or take_answer(agent, mirror, question, answer):
            return


_followers: dict[tuple[str, Path], Follower] = {}
os.register_at_fork(after_in_child=_followers.clear)


def follower_for(host: str, home: Path) -> Follower:
    return _followers.get((host, home)) or _followers.setdefault((host, home), Follower(host, home))


def statuses_of(folder: JobFolder, tasks: list[int]) -> dict[int, dict[str, Any]]:
    """The fields of each task's status. With the link down, one that had not ended is unknown."""
    host, mirror = str(folder.spec.ssh), Mirror(folder)
    state, why = mirror.state(), ""
    if not state and mirror.is_being_sent():
        return dict.fromkeys(tasks, {"state": State.PENDING, "message": f"Going up to {host}."})
    if not state.get("is_settled"):
        follower = follower_for(host, folder.home)
        if state and all(State(state["statuses"][task]["state"]).is_final for task in tasks):
            follower.follow(folder)  # for files that come late, and a verdict that is overturned
        else:
            why = follower.why_not_current(folder)
            state = mirror.state()
    return {task: _as_seen_here(state, task, why) for task in tasks}


def _as_seen_here(state: dict[str, Any], task: int, why_stale: str) -> dict[str, Any]:
    fields = dict(state["statuses"][task]) if state else {"state": State.UNKNOWN}
    fields["state"] = State(fields["state"])
    for name in ("started", "ended", "estimate"):
        if fields.get(name):
            fields[name] += state.get("clock_offset", 0)
    if why_stale and not fields["state"].is_final:
        fields |= {"state": State.UNKNOWN, "message": why_stale, "never": False}
    return fields
