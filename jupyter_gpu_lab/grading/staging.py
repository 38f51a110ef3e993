"""Puts a submission in a batch's folder, as it is to be run."""

from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from .assignment import Assignment
from .batch import Batch, store
from .submissions import Files


def stage(assignment: Assignment, batch: Batch, student: str, files: Files) -> bool:
    """Returns whether there is anything to run."""
    notebooks, notes = {}, list(files.notes)
    for name in assignment.cells:
        if f"{name}.ipynb" not in files.names:
            notes.append(f"{name}.ipynb is missing.")
            continue
        with files.open(f"{name}.ipynb") as file:
            data = file.read()
        try:
            notebooks[name] = assignment.sanitized(student, name, data)
        except (SQLAlchemyError, OSError):  # which are not the student's doing
            raise
        except Exception:  # nbgrader's preprocessors raise all kinds
            notes.append(f"{name}.ipynb is not a valid notebook.")
    files.copy_to(batch.files(student), _own_names(files, assignment))
    store(batch.notebooks(student), {"notebooks": notebooks, "notes": notes})
    return bool(notebooks)


def _own_names(files: Files, assignment: Assignment) -> list[str]:
    """Without those that are in the way of the instructor's, as a file or as a folder."""
    taken = {*assignment.source.names, *(f"{name}.ipynb" for name in assignment.cells)}
    folders = {str(folder) for name in taken for folder in Path(name).parents}
    return [
        name
        for name in files.names
        if name not in folders and taken.isdisjoint([name, *map(str, Path(name).parents)])
    ]
