"""Turns a submission's outputs into marks in the gradebook. Only the grading command does this."""

import shutil
from datetime import datetime
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4.rwbase import rejoin_lines
from nbgrader import utils
from nbgrader.preprocessors import AssignLatePenalties

from ..resources import count_of
from . import causes
from .assignment import Assignment, storable
from .batch import Batch, Ran

_NOT_RUN = "This cell was not run."


def merge(assignment: Assignment, batch: Batch, student: str, last_fault: str = "") -> list[str]:
    """Write the marks and the `autograded` folder, and return notes on what went wrong.

    `last_fault` is for the cell that was running when the job was killed. Doing this twice does no
    harm. Manual grades, extra credit and comments are not touched.
    """
    staged = batch.read(batch.notebooks(student))
    notes, notebooks = list(staged["notes"]), {}
    ran = {(line["notebook"], line["cell"]): line for line in batch.read_cells(student)}
    for name, released in assignment.cells.items():
        if name in staged["notebooks"]:
            notebook = nbformat.from_dict(staged["notebooks"][name])
            lines = {index: line for (where, index), line in ran.items() if where == name}
            notes += _add_outputs(notebook, name, lines, last_fault)
            notes += _lost_cells(notebook, name, released)
            if not lines and any(cell.cell_type == "code" for cell in notebook.cells):
                notes.append(f"{name}.ipynb was not run.")
        else:
            text = "This notebook was missing or could not be read, so it has no marks."
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text)])
        notebooks[name] = notebook
    _write_folder(assignment, batch, student)
    try:
        timestamp = _timestamp(batch.files(student))
    except (ValueError, OverflowError):
        timestamp = None
        notes.append("timestamp.txt holds no date, so lateness is unknown.")
    _open_submission(assignment, student, timestamp, notebooks)
    steps = assignment.autograde.autograde_preprocessors
    folder = assignment.folder("autograded", student)
    for name, notebook in notebooks.items():
        marked = assignment.apply(steps, notebook, student, name)
        nbformat.write(marked, folder / f"{name}.ipynb")
        notes += causes.notes_on(marked, name)
    assignment.autograde.set_permissions(assignment.name, student)
    return notes


def renew_penalties(assignment: Assignment, student: str) -> None:
    """They depend on due dates, extensions and manual grades, which change after the run."""
    steps = assignment.autograde.autograde_preprocessors
    for name in assignment.cells:
        assignment.apply(steps, nbformat.v4.new_notebook(), student, name, AssignLatePenalties)


def _error(text: str) -> Any:
    return nbformat.v4.new_output("error", ename="GradingError", evalue=text, traceback=[text])


def _add_outputs(notebook: Any, name: str, lines: dict[int, Ran], last_fault: str) -> list[str]:
    """nbgrader gives full marks to a test with no error, so one that did not end well gets one."""
    notes, count = [], 0
    for index, cell in enumerate(notebook.cells):
        line = lines.get(index)
        if line is None:
            if cell.cell_type == "code":
                cell.outputs = [_error(_NOT_RUN)]
            continue
        cell.execution_count = count = count + 1
        fault = line.get("fault") if "outputs" in line else last_fault
        try:
            cell.outputs = causes.without_our_warnings(_valid(line.get("outputs", [])))
            if utils.is_grade(cell):
                utils.determine_grade(cell)  # which refuses partial credit over the points
        except (ValueError, KeyError, TypeError, RecursionError, nbformat.ValidationError):
            cell.outputs, fault = [], fault or "gave an output that cannot be marked"
        if fault:
            cell.outputs.insert(0, _error(f"This cell {fault}."))
            notes.append(f"Cell {index + 1} of {name}.ipynb {fault}.")
        elif line.get("raised") and all(each.output_type != "error" for each in cell.outputs):
            cell.outputs.insert(0, _error("This cell raised an exception."))
    return notes


def _valid(outputs: Any) -> list[Any]:
    cell = nbformat.v4.new_code_cell(outputs=storable(outputs))  # which validates them
    return rejoin_lines(nbformat.v4.new_notebook(cells=[cell])).cells[0].outputs


def _lost_cells(notebook: Any, name: str, released: dict[str, dict[str, Any]]) -> list[str]:
    present = {cell.metadata.get("nbgrader", {}).get("grade_id") for cell in notebook.cells}
    lost = sorted(key for key, cell in released.items() if "points" in cell and key not in present)
    if not lost:
        return []
    return [f"{name}.ipynb lacks {count_of(len(lost), 'graded cell')}: {', '.join(lost)}."]


def _timestamp(folder: Path) -> datetime | None:
    if not (folder / "timestamp.txt").is_file():
        return None
    with open(folder / "timestamp.txt") as file:
        return utils.parse_utc(file.read(100).strip())


def _write_folder(assignment: Assignment, batch: Batch, student: str) -> None:
    """With the files that the notebooks were run with, as `nbgrader autograde` leaves it."""
    folder = assignment.folder("autograded", student)
    if folder.exists():
        utils.rmtree(folder)
    folder.mkdir(parents=True)
    mode = folder.stat().st_mode
    for files in (batch.files(student), batch.source):
        shutil.copytree(files, folder, ignore=shutil.ignore_patterns("*.ipynb"), dirs_exist_ok=True)
    folder.chmod(mode)  # the batch's folders are private


def _open_submission(
    assignment: Assignment, student: str, timestamp: datetime | None, notebooks: dict[str, Any]
) -> None:
    """Cells that are not in the notebooks get zero, and not an earlier version's mark."""
    with assignment.gradebook() as book:
        book.update_or_create_student(student)
        submission = book.update_or_create_submission(assignment.name, student)
        submission.timestamp = timestamp
        for each in submission.notebooks:
            cells = notebooks[each.name].cells
            present = {cell.metadata.get("nbgrader", {}).get("grade_id") for cell in cells}
            for grade in each.grades:
                if grade.name not in present:
                    grade.auto_score = 0
                    grade.needs_manual_grade = grade.manual_score is not None
                elif assignment.cells[each.name][grade.name]["task"]:
                    grade.auto_score, grade.needs_manual_grade = None, True
        book.db.commit()
