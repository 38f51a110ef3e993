"""What is made from the gradebook: each student's feedback, and the table of marks."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

from nbgrader.converters import GenerateFeedback, NbGraderException

from ..debug import suppress
from ..store.blobs import digest_of
from .assignment import Assignment

GRADED, NOT_GRADED, NOT_SUBMITTED = "graded", "not graded", "not submitted"
_FEWEST_TO_TELL = 3
# Those of `nbgrader export`, and three more.
COLUMNS = """
    assignment duedate timestamp student_id last_name first_name email raw_score
    late_submission_penalty score max_score needs_manual_grade status notes
""".split()  # noqa: SIM905


class _Feedback(GenerateFeedback):
    """For some students. nbgrader's own takes one or all."""

    folders: dict[str, list[str]]

    def init_notebooks(self) -> None:
        self.assignments = self.folders


def marks_digest(submission: Any) -> str:
    """Of all that feedback shows from the gradebook."""
    shown = []
    for notebook in submission.notebooks:
        shown.append(repr((notebook.name, notebook.late_submission_penalty)))
        shown += [repr((notebook.name, each.name, each.score)) for each in notebook.grades]
        shown += [repr((notebook.name, each.name, each.comment)) for each in notebook.comments]
    return digest_of([repr(sorted(shown)).encode()])


def write_feedback(assignment: Assignment, students: Collection[str]) -> list[str]:
    """Returns those for whom it failed."""
    if not students:
        return []
    config = copy.deepcopy(assignment.config)
    config.HTMLExporter.embed_images = False  # a student's Markdown could name any file of ours
    converter = _Feedback(assignment.course, config=config, log=assignment.log, force=True)
    folders = [assignment.folder("autograded", student) for student in students]
    converter.folders = {
        str(folder): [str(folder / f"{name}.ipynb") for name in assignment.cells]
        for folder in folders
    }
    with suppress(NbGraderException):  # it has gone on to the others, and removed the folder
        converter.start()
    return [each for each in students if not assignment.folder("feedback", each).exists()]


def failed_by_all(assignment: Assignment, students: Collection[str]) -> list[str]:
    """The tests on which none of these students scored, if they are enough to tell by."""
    if len(students) < _FEWEST_TO_TELL:
        return []
    with assignment.gradebook() as book:
        scored = {
            (notebook.name, grade.name)
            for student in students
            for notebook in book.find_submission(assignment.name, student).notebooks
            for grade in notebook.grades
            if grade.auto_score
        }
    return [
        f"{name} of {notebook}.ipynb"
        for notebook, cells in assignment.cells.items()
        for name, cell in cells.items()
        if cell["grade"] and cell["points"] and not cell["solution"]
        if (notebook, name) not in scored
    ]


def table(assignment: Assignment, states: Mapping[str, tuple[str, str]]) -> list[dict[str, Any]]:
    """A row for each student, whose status and notes are given. One not graded has no score."""
    with assignment.gradebook() as book:
        found = book.find_assignment(assignment.name)
        submissions = {each.student.id: each for each in found.submissions}
        people = {each.id: each for each in book.students}
        rows = []
        for student in sorted({*states, *people}):
            submission = submissions.get(student)
            status, notes = states.get(student, (NOT_SUBMITTED, ""))
            if submission and status == NOT_SUBMITTED:  # by other means, or its folder is gone
                status = GRADED
            row = dict.fromkeys(COLUMNS)
            row |= {"assignment": found.name, "duedate": found.duedate, "student_id": student}
            row |= {"max_score": found.max_score, "status": status, "notes": notes}
            for key in ("last_name", "first_name", "email"):
                row[key] = getattr(people.get(student), key, None)
            if status == NOT_SUBMITTED:
                row |= {"raw_score": 0.0, "late_submission_penalty": 0.0, "score": 0.0}
            elif status == GRADED:
                row |= _scores(submission)
            rows.append(row)
        return rows


def _scores(submission: Any) -> dict[str, Any]:
    penalty = submission.late_submission_penalty
    return {
        "duedate": submission.duedate,
        "timestamp": submission.timestamp,
        "raw_score": submission.score,
        "late_submission_penalty": penalty,
        "score": max(0.0, submission.score - penalty),
        "needs_manual_grade": "yes" if submission.needs_manual_grade else "no",
    }
