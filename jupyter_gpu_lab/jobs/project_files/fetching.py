"""`%jobs fetch`: brings the files that a job wrote on its host to the notebook's folder."""

import io
import os
import posixpath
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from ...errors import JobError, OptionError, StoreError
from ...resources import count_of, format_size
from ...schedulers.ssh.agent import Agent, agent_for
from ...schedulers.ssh.parts import Part
from ...schedulers.ssh.transfers import Step, download_steps, patiently, run_steps
from ...store.blobs import digest_of
from ..progress import progress_of
from ..stored import StoredJob
from . import FAR
from .ledger import Ledger, beside, file_digest, listed

MAX_UNNAMED_BYTES = 2**30  # past this, it may be a dataset that the job downloaded


@dataclass
class _File:
    source: str  # its path on the host
    name: str  # its path inside the folder here
    size: int
    digest: str | None = None
    is_program: bool = False


def fetch_files(job: StoredJob, paths: Sequence[str]) -> str:
    """Those named, or else all that it wrote. Returns a report."""
    host, home = job.spec.ssh, job.folder.home
    if not host:
        return f"Job {job.id} ran without --ssh, so its files are in {job.spec.cwd} already."
    ledger = _ledger_for(job, host)
    patterns = [_inside(path, job.spec.cwd) for path in paths]
    fetch = _Fetch(job, ledger, patterns)
    agent_for(host, home)  # with no link to begin with, say so at once
    try:
        patiently(host, home, fetch.run)
    except OSError as error:
        raise StoreError(
            f"Cannot write {error.filename or ledger.here}: {error.strerror}."
        ) from None
    finally:
        ledger.save(home)
    return fetch.report()


def _ledger_for(job: StoredJob, host: str) -> Ledger:
    """A batch file's --chdir can lead into a project's folder, or out of all of them."""
    cwd = PurePosixPath(job.spec.cwd)
    found = (Ledger.load(job.folder.home, host, str(each)) for each in (cwd, *cwd.parents))
    ledger = next(filter(None, found), None) or Ledger(host, os.getcwd(), str(cwd))
    if not os.path.isdir(ledger.here):  # it was moved
        return Ledger(host, os.getcwd(), ledger.there)
    return ledger


def _inside(path: str, cwd: str) -> str:
    name = posixpath.relpath(posixpath.join(cwd, path), cwd)
    if name.split("/")[0] in ("..", "~"):
        raise OptionError(f"{path} is outside the job's folder, {cwd}. Copy it with scp.")
    return name


@dataclass
class _Fetch:
    """It can be run again after the link has failed, and goes on where it was."""

    job: StoredJob
    ledger: Ledger
    patterns: list[str]
    fetched: dict[str, int] = field(default_factory=dict)  # with their sizes
    copies: list[str] = field(default_factory=list)  # beside files that were changed here
    edited: list[str] = field(default_factory=list)  # here, and not on the host
    unsteady: list[str] = field(default_factory=list)
    found: int = 0

    def run(self, agent: Agent) -> None:
        files = self._list(agent)
        self.found, self.edited, self.unsteady = len(files), [], []
        asking = (Step(f"{FAR}:describe", (f.source, f.size), partial(_note, f)) for f in files)
        run_steps(agent, asking)
        files = list(filter(self._is_wanted, files))
        size = sum(file.size for file in files)
        if size > MAX_UNNAMED_BYTES and not self.patterns:
            raise self._too_much(format_size(size), {f.name: f.size for f in files})
        parts = [(file, self._part_for(file)) for file in files]
        with progress_of(
            "Fetching files", size - sum(part.size() for _, part in parts)
        ) as progress:
            steps = (
                download_steps(f"{FAR}:read", (file.source,), file.size, part, progress)
                for file, part in parts
            )
            run_steps(agent, chain.from_iterable(steps))
        for file, part in parts:
            self._place(file, part)

    def _list(self, agent: Agent) -> list[_File]:
        own = agent.ask(f"{FAR}:own_folder", self.job.id)
        if self.patterns:
            records = agent.call(f"{FAR}:named", self.job.id, self.patterns)
        else:
            written = agent.call(f"{FAR}:written", self.job.id)
            records = written["files"]
            if written["cut"]:
                raise self._too_much("more than can be listed", {r["name"]: 1 for r in records})
        return [self._file_of(record, own.result()) for record in records]

    def _file_of(self, record: dict[str, Any], own_folder: str) -> _File:
        name = PurePosixPath(record["name"])
        if name.is_absolute() or ".." in name.parts:
            raise StoreError(f"{self.ledger.host} named a file outside the job's folder: {name}")
        if record["place"] == "job":  # such as checkpoints
            return _File(f"{own_folder}/{name}", f"{self.job.folder.id}/{name}", record["size"])
        source = self.job.spec.cwd / name
        return _File(str(source), str(source.relative_to(self.ledger.there)), record["size"])

    def _too_much(self, amount: str, weights: dict[str, int]) -> JobError:
        tops: Counter[str] = Counter()
        for name, weight in weights.items():
            tops[name.partition("/")[0]] += weight
        return JobError(
            f"Job {self.job.id} wrote {amount}. Name the files or folders that you want after its "
            f"id. It wrote to: {listed(name for name, _ in tops.most_common()) or 'none seen'}"
        )

    def _is_wanted(self, file: _File) -> bool:
        ours = file_digest(Path(self.ledger.here, file.name))
        is_news = file.digest != self.ledger.digests.get(file.name)
        if file.digest is None or ours == file.digest:
            if ours and is_news:
                self.ledger.note(file.name, ours, is_sent=False)
            return False
        if is_news or self.patterns:
            return True
        if file.name in self.ledger.sent:  # it only arrived while the job ran
            return False
        self.edited += [file.name] * bool(ours)
        return not ours

    def _part_for(self, file: _File) -> Part:
        """Beside its place, so that a rename finishes it."""
        key = digest_of([os.fsencode(f"{file.name} {file.digest}")])
        part = Part(Path(self.ledger.here, file.name).with_name(f".{key}.draft"))
        part.write(0, b"")
        return part

    def _place(self, file: _File, part: Part) -> None:
        """A file here is replaced only if the host has had that very content."""
        if file.digest is None or file_digest(part.path) != file.digest:
            part.path.unlink()
            self.unsteady.append(file.name)
            return
        name, number = file.name, 1
        replaceable = {file.digest, self.ledger.digests.get(name)} - {None}
        while os.path.lexists(path := Path(self.ledger.here, name)):
            if file_digest(path) in replaceable:
                part.path.chmod(stat.S_IMODE(path.stat().st_mode))
                break
            name = beside(file.name, self.job.id + (f"-{number}" if number > 1 else ""))
            number += 1
        if file.is_program:
            part.path.chmod(part.path.stat().st_mode | stat.S_IXUSR)
        part.path.replace(path)
        self.ledger.note(file.name, file.digest, is_sent=False)
        self.fetched[name] = file.size
        self.copies += [name] * (name != file.name)

    def report(self) -> str:
        where, lines = f"{self.ledger.host}:{self.job.spec.cwd}", []
        if self.fetched:
            count = count_of(len(self.fetched), "file")
            size = format_size(sum(self.fetched.values()))
            lines.append(f"Fetched {count} ({size}) to {self.ledger.here}: {listed(self.fetched)}")
        elif self.found:
            lines.append(f"Nothing new in {where}.")
        else:
            lines.append(f"No file in {where} was last changed while job {self.job.id} ran.")
        remarks = {
            "Your versions differ and were kept. The job's are beside them": self.copies,
            "Changed here since the last fetch, and left alone": self.edited,
            "Rewritten during the fetch, so fetch again": self.unsteady,
        }
        lines += [f"{text}: {listed(names)}" for text, names in remarks.items() if names]
        if not self.job.state.is_final:
            lines.append(f"Job {self.job.id} has not ended, so its files may be unfinished.")
        return "\n".join(lines)


def _note(file: _File, answer: list[Any]) -> None:
    file.digest, file.is_program = answer


class FarFile(io.RawIOBase):
    """One of a job's files, read from its host piece by piece."""

    def __init__(self, job: StoredJob, place: str, name: str) -> None:
        self._agent, self._offset = agent_for(str(job.spec.ssh), job.folder.home), 0
        top = job.spec.cwd if place == "work" else self._agent.call(f"{FAR}:own_folder", job.id)
        self._path = f"{top}/{name}"

    def read(self, size: int = -1) -> bytes:
        data = self._agent.call(f"{FAR}:read", self._path, self._offset, size)
        self._offset += len(data)
        return data
