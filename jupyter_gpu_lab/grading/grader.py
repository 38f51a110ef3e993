"""The one writer: sends the submissions that need it, and merges each as its job ends.

All that it knows is in the ledger, so it can be stopped at any point and run again.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from ..config import load_settings
from ..courses.course import Course, some_of
from ..courses.progress import Progress, ProgressFile
from ..debug import note_swallowed, suppress
from ..errors import GpulabError, JobError, OptionError, suggest
from ..jobs.stored import StoredJob, all_jobs, find_job
from ..jobs.verdict import Status
from ..resources import count_of
from ..store.blobs import digest_of
from ..store.files import NO_ROOM, wait_for_file, write_file
from ..store.records import State
from ..text import csv_text
from . import marks, reports
from .assignment import Assignment
from .batch import OUT_OF_MEMORY, Batch
from .ledger import Graded, Ledger, Sent
from .request import Launcher, Request
from .staging import stage
from .submissions import Files

TRIES = 3
_POLL_SECONDS = 1


class Grader:
    def __init__(
        self, course: Course, file: Path, name: str, request: Request, say: Callable[[str], None]
    ) -> None:
        self._course, self._request, self._say = course, request, say
        self._settings = load_settings()
        self._assignment = assignment = Assignment(name)
        self._everyone = assignment.students()
        self._chosen = self._choose()
        self._csv = request.csv or assignment.root / f"{assignment.name}-grades.csv"
        if self._csv.is_dir() or not os.access(self._csv.parent, os.W_OK):
            raise OptionError(f"Cannot write the marks to {self._csv}. Name a file with --csv.")
        self._launcher = Launcher(course, request, self._settings, [file, *assignment.private()])
        self._ledger = Ledger(assignment.root, assignment.name, assignment.course.groupshared)
        self._page = ProgressFile(file.parent, course.name, assignment.name)
        self._files: dict[str, Files] = {}
        self._digests: dict[str, str] = {}
        self._jobs: dict[str, StoredJob] = {}  # by batch
        self._failures: dict[str, str] = {}  # why a student has no marks from this run
        self._bad_nodes: set[str] = set()
        self._to_retry: list[str] = []
        self._last_wait = ""

    def run(self) -> int:
        """Returns the command's exit status."""
        self._read_submissions()
        self._take_up_earlier_jobs()
        todo = [each for each in self._chosen if self._needs_run(each)]
        if not self._show_progress():
            self._say(f"The class page will not show progress: cannot write {self._page.path}.")
        try:
            for _ in range(TRIES):
                self._send(todo)
                self._follow()
                todo, self._to_retry = self._to_retry, []
        finally:
            self._show_progress(is_followed=False)
        return self._report()

    def _choose(self) -> list[str]:
        if not self._everyone:
            name = self._assignment.name
            raise OptionError(f"Nobody has submitted {name}. Run `nbgrader collect {name}` first.")
        by_lower = {each.lower(): each for each in self._everyone}
        chosen = set()
        names = [
            name
            for text in self._request.students
            for name in ([text] if text.lower() in by_lower else text.replace(",", " ").split())
        ]
        for wanted in names:
            if wanted.lower() not in by_lower:
                hint = suggest(wanted, self._everyone)
                raise OptionError(f"--student: {wanted!r} has no submission.{hint}")
            chosen.add(wanted if wanted in self._everyone else by_lower[wanted.lower()])
        return sorted(chosen) or self._everyone

    def _read_submissions(self) -> None:
        """What the gradebook has lost since it was graded counts as never graded."""
        assignment = self._assignment
        with assignment.gradebook() as book:
            known = {each.id for each in book.students}
            marked = {each.student.id for each in book.assignment_submissions(assignment.name)}
        for student in list(self._ledger.graded):
            if student not in marked or not assignment.folder("autograded", student).is_dir():
                del self._ledger.graded[student]
        tests = assignment.digest.encode()
        for student in self._everyone:
            if student not in known and not assignment.autograde.create_student:
                self._failures[student] = "The gradebook has no such student."
                continue
            try:
                files = self._files[student] = assignment.submitted(student)
                self._digests[student] = digest_of([tests, files.digest().encode()])
            except OSError as error:
                self._failures[student] = f"Cannot read the submission: {error.strerror}."

    def _is_graded(self, student: str) -> bool:
        """As it is now, and with no newer marks on their way."""
        graded = self._ledger.graded.get(student)
        if graded is None or student in self._ledger.sent or student in self._failures:
            return False
        return graded["digest"] == self._digests[student]

    def _needs_run(self, student: str) -> bool:
        if student in self._ledger.sent or student in self._failures:
            return False
        return self._request.force or not self._is_graded(student)

    def _batch(self, name: str) -> Batch:
        return Batch(self._settings.home_path / "grading" / name)

    def _take_up_earlier_jobs(self) -> None:
        """Those of a command that was stopped. One whose submission has changed is cancelled."""
        for student, sent in list(self._ledger.sent.items()):
            job = self._jobs.get(sent["batch"]) or self._job_of(sent)
            if job is None:
                self._forget(student)
                continue
            self._jobs[sent["batch"]] = job
            task = job.at(sent["task"])
            if sent["digest"] != self._digests.get(student) or task.state is State.CANCELLED:
                task.cancel()
                self._forget(student)
        if count := len(self._ledger.sent):
            self._say(f"Following {count_of(count, 'submission')} that an earlier command sent.")

    def _job_of(self, sent: Sent) -> StoredJob | None:
        folder = self._batch(sent["batch"]).path
        if not folder.is_dir():  # it is another instructor's, or was purged
            return None
        for job in [sent["job"]] if "job" in sent else [each.id for each in all_jobs()]:
            with suppress(GpulabError):
                found = find_job(job)
                if str(folder) in found.spec.argv:
                    return found
        return None

    def _forget(self, student: str) -> None:
        """A batch's folder goes with its last student."""
        name = self._ledger.sent.pop(student)["batch"]
        self._ledger.save()
        if all(each["batch"] != name for each in self._ledger.sent.values()):
            shutil.rmtree(self._batch(name).path, ignore_errors=True)

    def _send(self, students: list[str]) -> None:
        if not students:
            return
        assignment, batch = self._assignment, self._batch(os.urandom(6).hex())
        sent, to_run = self._ledger.sent, []
        try:
            assignment.source.copy_to(batch.source, assignment.source.names)
            for student in students:
                self._failures.pop(student, None)
                with self._costing_only(student):
                    if stage(assignment, batch, student, self._files[student]):
                        to_run.append(student)
                    else:
                        self._merge(student, batch)
            if to_run:
                batch.write_plan(self._launcher.plan(assignment.cell_seconds))
        except BaseException:
            to_run = []
            raise
        finally:
            if not to_run:
                shutil.rmtree(batch.path, ignore_errors=True)
        if not to_run:
            return
        for task, student in enumerate(to_run):
            sent[student] = Sent(digest=self._digests[student], batch=batch.path.name, task=task)
        self._ledger.save()  # first, so that no job is ever unknown to it
        name = f"grade {self._course.name} {assignment.name}"
        job = self._launcher.submit(name, batch, to_run, self._bad_nodes)
        self._jobs[batch.path.name] = job
        for student in to_run:
            sent[student]["job"] = job.id
        self._ledger.save()
        self._say(f"Job {job.id} grades {count_of(len(to_run), 'submission')}.")

    def _follow(self) -> None:
        while self._ledger.sent:
            batches = {sent["batch"] for sent in self._ledger.sent.values()}
            statuses = {name: self._jobs[name].statuses() for name in batches}
            now = {
                student: statuses[sent["batch"]][sent["task"]]
                for student, sent in self._ledger.sent.items()
            }
            running = sum(status.state is State.RUNNING for status in now.values())
            for student, status in now.items():
                if status.state.is_final:
                    self._conclude(student, status)
                    self._forget(student)
                    self._show_progress(running)
            self._show_progress(running)
            self._explain_wait(list(now.values()))
            time.sleep(_POLL_SECONDS if self._ledger.sent else 0)

    def _explain_wait(self, statuses: list[Status]) -> None:
        waiting = [each for each in statuses if each.state in (State.PENDING, State.UNKNOWN)]
        if never := next((each for each in waiting if each.never), None):
            self._cancel_all()
            raise JobError(f"The jobs could never start, and are cancelled. {never.message}")
        if len(waiting) == len(statuses) and waiting[0].message not in ("", self._last_wait):
            self._last_wait = waiting[0].message
            self._say(f"Waiting: {self._last_wait}")

    def _conclude(self, student: str, status: Status) -> None:
        """Only a job that ran to its end, or that its student's code overfilled, gives marks."""
        batch = self._batch(self._ledger.sent[student]["batch"])
        if status.state is State.COMPLETED:
            wait_for_file(batch.ending(student))
        ending = batch.read_ending(student)
        where = status.nodes or "its node"
        if ending.get("outcome") == "refused":
            self._cancel_all()
            raise JobError(
                f"Grading is refused, as students' code cannot be contained on {where}: "
                f"{ending['message']}. Show this to your admins, or choose other nodes."
            )
        if status.state is State.COMPLETED and ending.get("outcome") == "ran":
            self._merge(student, batch)
        elif status.state is State.OUT_OF_MEMORY and _was_in_a_cell(batch, student):
            self._merge(student, batch, OUT_OF_MEMORY)
        elif status.state is State.CANCELLED:
            self._failures[student] = "Its job was cancelled."
        else:
            sent = self._ledger.sent[student]
            task = self._jobs[sent["batch"]].at(sent["task"])
            why = ending.get("message") or (
                f"The job ended as {status.state}. {status.message} See `gpulab logs {task.id}`."
            )
            self._failures[student] = f"On {where}: {why.strip()}"
            self._to_retry.append(student)
            self._bad_nodes.update(filter(None, [status.nodes]))
            self._say(f"{student}: no marks yet. {self._failures[student]}")

    def _cancel_all(self) -> None:
        for job in self._jobs.values():
            job.cancel()
        for student in list(self._ledger.sent):
            self._forget(student)

    def _merge(self, student: str, batch: Batch, last_fault: str = "") -> None:
        if self._ledger.graded.pop(student, None):  # until all of the new marks are in
            self._ledger.save()
        with self._costing_only(student):
            notes = marks.merge(self._assignment, batch, student, last_fault)
            self._ledger.graded[student] = Graded(digest=self._digests[student], notes=notes)
            self._ledger.save()
            with self._assignment.gradebook() as book:
                found = book.find_submission(self._assignment.name, student)
                self._say(f"{student}: {found.score:g} of {found.max_score:g}. {' '.join(notes)}")

    @contextmanager
    def _costing_only(self, student: str) -> Iterator[None]:
        """What one submission makes nbgrader or a plugin raise must not stop the class."""
        try:
            yield
        except (SQLAlchemyError, BrokenPipeError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise
            note_swallowed(error)
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            self._failures[student] = f"It could not be marked ({cause})."

    def _show_progress(self, running: int = 0, is_followed: bool = True) -> bool:
        graded = list(filter(self._is_graded, self._everyone))
        progress = Progress(
            total=len(self._everyone),
            graded=len(graded),
            with_notes=sum(bool(self._ledger.graded[each]["notes"]) for each in graded),
            sent=len(self._ledger.sent),
            running=running,
            is_followed=is_followed,
        )
        return self._page.write(progress)

    def _renew_feedback(self, students: list[str]) -> list[str]:
        """For those whose marks or comments have changed. Returns those for whom it failed."""
        assignment, graded = self._assignment, self._ledger.graded
        with assignment.gradebook() as book:
            for student in students:
                found = book.find_submission(assignment.name, student)
                if found.total_seconds_late or found.late_submission_penalty:
                    marks.renew_penalties(assignment, student)
        with assignment.gradebook() as book:
            now = {
                student: reports.marks_digest(book.find_submission(assignment.name, student))
                for student in students
            }
        stale = [
            student
            for student in students
            if graded[student].get("feedback") != now[student]
            or not assignment.folder("feedback", student).exists()
        ]
        failed = reports.write_feedback(assignment, stale)
        for student in stale:
            graded[student]["feedback"] = now[student]
        self._ledger.save()
        return failed

    def _report(self) -> int:
        graded = list(filter(self._is_graded, self._everyone))
        notes = {each: list(self._ledger.graded[each]["notes"]) for each in graded}
        for student in self._renew_feedback(graded):
            notes[student].append("nbgrader could not make its feedback.")
        submitted = {each.lower() for each in self._everyone}
        absent = [each for each in self._course.students if each not in submitted]
        states = dict.fromkeys(absent, (reports.NOT_SUBMITTED, ""))
        states |= {
            each: (reports.NOT_GRADED, self._failures.get(each, "")) for each in self._everyone
        }
        states |= {each: (reports.GRADED, " ".join(notes[each])) for each in graded}
        rows = reports.table(self._assignment, states)
        text = csv_text([reports.COLUMNS, *(row.values() for row in rows)])
        write_file(self._csv, [text.encode(errors="replace")])
        if self._assignment.course.groupshared:
            self._csv.chmod(0o660)

        self._say(f"\n{len(graded):,} of {count_of(len(self._everyone), 'submission')} graded.")
        for row in rows:
            if row["notes"]:
                self._say(f"  {row['student_id']} ({row['status']}): {row['notes']}")
        manual = [row["student_id"] for row in rows if row["needs_manual_grade"] == "yes"]
        strangers = [each for each in self._everyone if not self._course.admits(each)]
        lists = {"Not submitted": absent, "Not on the roster": strangers, "To mark by hand": manual}
        for title, names in lists.items():
            if names:
                self._say(f"{title}: {some_of(names)}")
        if tests := reports.failed_by_all(self._assignment, graded):
            self._say(f"Nobody passed {some_of(tests)}. Check the test, the image and --data.")
        self._say(f"The marks are in the gradebook, and in {self._csv}.")
        if self._failures:
            self._say("Run this again to try those that are not graded.")
        return int(bool(self._failures))


def _was_in_a_cell(batch: Batch, student: str) -> bool:
    """Or had been stopped in one. If not, the job's memory was too small for any student."""
    lines = batch.read_cells(student)
    return bool(lines) and ("outputs" not in lines[-1] or "fault" in lines[-1])
