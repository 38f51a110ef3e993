"""`--files`: brings the folder on the host up to date with the one here, before a job is queued."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ...debug import suppress
from ...errors import OptionError
from ...resources import count_of, format_size
from ...schedulers.ssh.agent import Agent
from ...schedulers.ssh.transfers import Step, patiently, run_steps
from ...store.blobs import Progress, digest_of
from ...store.folder import JobFolder
from .. import notebook
from ..progress import progress_of
from . import FAR, MAX_FILE_BYTES, NOT_OURS
from .choosing import Choice, choose_files
from .ledger import Ledger, beside, file_digest, listed
from .paths import remarks_on_paths

_JOBS_IN_FOLDER = "jupyter_gpu_lab.jobs.far.unfinished:jobs_in_folder"
_FOR_PEOPLE = (".ipynb", ".md", ".rst")  # no job reads these, and Jupyter saves all the time
_WITHOUT_MODULES = ("command", "template")  # the kinds of job that import from the folder itself
_introduced: set[tuple[str, str]] = set()  # the hosts and folders that this process has named


@dataclass(frozen=True)
class Project:
    home: Path
    host: str
    here: str
    there: str
    wants_files: bool
    snapshot: Collection[str]  # the paths of the files that go with the job anyway
    values: dict[str, Any] = field(default_factory=dict)  # the variables that go
    may_replace: bool = False  # even the files that queued jobs have yet to read

    def preview(self) -> list[str]:
        """For --dry-run."""
        lines = [f"Would run in {self.host}:{self.there}"]
        if self.wants_files:
            choice = self._choose()
            lines += [f"Would keep {name} up to date there" for name in sorted(choice.files)]
            lines += _on_left_out(choice)
        return lines + remarks_on_paths(self.values, self.here, self.host)

    def prepare(self, job: JobFolder) -> None:
        """Send the files if that was asked for, and say what the job will find."""
        ledger = Ledger.load(self.home, self.host, self.there)
        ledger = ledger or Ledger(self.host, self.here, self.there)
        try:
            if self.wants_files:
                self._send(ledger, job.id)
        finally:
            ledger.save(self.home)  # also without --files, so that a fetch finds its way back
        if not self.wants_files and (stale := self._that_matter(self._changed_since(ledger))):
            notebook.warn(
                f"Changed here since --files, so the job reads an older copy: {listed(stale)}. "
                "Add --files to send them."
            )
        for remark in remarks_on_paths(self.values, self.here, self.host):
            notebook.warn(remark)
        if (self.host, self.there) not in _introduced:
            _introduced.add((self.host, self.there))
            how = "" if self.wants_files else "--files sends this folder's small files there. "
            notebook.say(
                f"Jobs from this folder run in {self.host}:{self.there}\n"
                f"{how}To get what a job writes: {_fetch_command(job.id)}"
            )

    def _choose(self) -> Choice:
        if Path.home().resolve().is_relative_to(self.here):
            raise OptionError(
                f"--files would send all of {self.here}. Keep the notebook in a folder of its own."
            )
        return choose_files(Path(self.here), self.home)

    def _changed_since(self, ledger: Ledger) -> list[str]:
        def is_same(path: Path, digest: str) -> bool:
            with suppress(OSError):
                return path.stat().st_size <= MAX_FILE_BYTES and file_digest(path) == digest
            return False

        return [n for n in ledger.sent if not is_same(Path(self.here, n), ledger.digests[n])]

    def _that_matter(self, names: list[str]) -> list[str]:
        """Not those of which a job has its own copy."""
        names = [name for name in names if not name.endswith(_FOR_PEOPLE)]
        return [name for name in names if os.path.join(self.here, name) not in self.snapshot]

    def _check_readers(self, agent: Agent, names: list[str]) -> list[str]:
        """Refuses to change files under a queued job. Gives a warning for those that run."""
        if not (names := [name for name in names if not name.endswith(_FOR_PEOPLE)]):
            return []
        queued, readers, changed = [], [], set()
        for job_id, kind, is_queued in agent.call(_JOBS_IN_FOLDER, self.there):
            if read := names if kind in _WITHOUT_MODULES else self._that_matter(names):
                readers.append(job_id)
                queued += [job_id] * is_queued
                changed.update(read)
        files = listed(sorted(changed))
        if queued and not self.may_replace:
            raise OptionError(
                f"--files would change {files} for jobs that are still queued ({listed(queued)}). "
                "Wait until they have read it, or put the change in a variable or a new file. "
                "If they may see it, add --replace-files."
            )
        warning = (
            f"Unfinished jobs share that folder ({listed(readers)}). If they have yet to read "
            f"{files}, they get the new version."
        )
        return [warning] if readers else []

    def _send(self, ledger: Ledger, job_id: str) -> None:
        sync = _Sync(ledger, self._choose(), job_id, self._check_readers)
        patiently(self.host, self.home, sync.run)
        if sync.sent:
            size = format_size(sum(sync.choice.files[name] for name in sync.sent))
            notebook.say(f"Sent {count_of(len(sync.sent), 'file')} ({size}): {listed(sync.sent)}")
        if sync.sent or (self.host, self.there) not in _introduced:
            for line in _on_left_out(sync.choice):
                notebook.say(line)
        for remark in sync.remarks():
            notebook.warn(remark)


def _fetch_command(job_id: str) -> str:
    return f"{'%jobs' if notebook.shell() else 'gpulab'} fetch {job_id}"


def _on_left_out(choice: Choice) -> list[str]:
    names = [f"{name} ({why})" for name, why in choice.left_out.items()]
    return [f"Not sent: {listed(names)}"] if names else []


class _Sync:
    """One update of the host's folder. It can be run again after the link has failed."""

    def __init__(
        self,
        ledger: Ledger,
        choice: Choice,
        job_id: str,
        check: Callable[[Agent, list[str]], list[str]],
    ) -> None:
        """`check` is first told which files would be replaced or deleted. It gives warnings."""
        self._check = check
        self._warnings: list[str] = []
        self.ledger, self.choice, self._job_id = ledger, choice, job_id
        self.sent: list[str] = []
        self._kept: list[str] = []  # the host's, though they differ from ours
        self._set_aside: list[str] = []

    def run(self, agent: Agent) -> None:
        ledger, files = self.ledger, self.choice.files
        gone = [name for name in ledger.sent if name not in files]
        theirs = agent.call(f"{FAR}:compare", ledger.there, [*files, *gone], self.choice.folders)
        self._kept = []
        wanted = [name for name in sorted(files) if self._is_to_go(name, theirs[name])]
        replaced = [name for name in wanted if theirs[name] is not None]
        deleted = [name for name in gone if theirs[name] == ledger.digests[name]]
        self._warnings = self._check(agent, replaced + deleted) or self._warnings
        with progress_of("Sending files", sum(files[name] for name in wanted)) as progress:
            run_steps(agent, (self._put(name, theirs[name], progress) for name in wanted))
        run_steps(agent, self._removals(gone, theirs))

    def _is_to_go(self, name: str, theirs: str | None) -> bool:
        ours, common = file_digest(Path(self.ledger.here, name)), self.ledger.digests.get(name)
        if ours is None or theirs is None:
            return ours is not None
        if ours == theirs:
            if ours != common:
                self.ledger.note(name, ours, is_sent=True)
            return False
        if theirs == NOT_OURS or common in (None, ours):
            self._kept.append(name)
            return False
        return True

    def _put(self, name: str, theirs: str | None, progress: Progress) -> Step:
        path = Path(self.ledger.here, name)
        data = path.read_bytes()
        keep_as = None
        if theirs not in (None, self.ledger.digests.get(name)):
            keep_as = beside(name, f"before-{self._job_id}")
            self._set_aside.append(keep_as)

        def note(_: None) -> None:
            self.ledger.note(name, digest_of([data]), is_sent=True)
            self.sent.append(name)
            progress(len(data))

        arguments = self.ledger.there, name, data, os.access(path, os.X_OK), keep_as
        return Step(f"{FAR}:put", arguments, note)

    def _removals(self, gone: list[str], theirs: dict[str, str | None]) -> Iterator[Step]:
        """Of what we sent and no longer send, unless a job has changed it."""
        for name in gone:
            if theirs[name] == self.ledger.digests[name]:
                yield Step(f"{FAR}:remove", (self.ledger.there, name), partial(self._forget, name))
            else:
                self.ledger.forget(name)

    def _forget(self, name: str, _: None) -> None:
        self.ledger.forget(name)

    def remarks(self) -> list[str]:
        host, fetch, remarks = self.ledger.host, _fetch_command(self._job_id), [*self._warnings]
        if self._kept:
            remarks.append(
                f"The job reads {host}'s own {listed(self._kept)}, not the copy here. To get it: "
                f"{fetch} PATH. To send yours, delete it there."
            )
        if self._set_aside:
            remarks.append(
                f"Changed both here and on {host}. Yours went, and the host's is kept there as "
                f"{listed(dict.fromkeys(self._set_aside))}. To get it: {fetch} PATH"
            )
        return remarks
