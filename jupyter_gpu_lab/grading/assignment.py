"""An assignment in an nbgrader course: its settings, its folders, and its tests."""

import glob
import json
import logging
import os
import re
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import nbformat
from jupyter_core.paths import jupyter_config_path
from nbclient import NotebookClient
from nbgrader.api import Gradebook
from nbgrader.converters import Autograde
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config
from traitlets.config.loader import PyFileConfigLoader
from traitlets.utils.importstring import import_item

from ..errors import OptionError, suggest
from ..store.blobs import digest_of
from .submissions import Files, instructors_files, students_files

_CONFIG = "nbgrader_config.py"


class InvalidNotebook(ValueError):
    pass


def _read_config(folder: Path) -> Config:
    """As nbgrader does: Jupyter's folders, then this one, then the root that they name."""
    config = Config()

    def add(where: object) -> None:
        path = os.path.join(str(where), _CONFIG)
        try:
            if os.path.isfile(path):
                config.merge(PyFileConfigLoader(path).load_config())
        except Exception as error:  # a .py file can raise anything
            raise OptionError(f"Cannot read {path}: {error}. Fix the file.") from None

    sys.path.append(str(folder))  # where a course keeps its plugins
    for each in [*reversed(jupyter_config_path()), folder]:
        add(each)
    if (root := Path(config.CourseDirectory.get("root", folder)).resolve()) != folder:
        add(root)
    return config


class Assignment:
    """In the course that nbgrader would find from the current folder."""

    def __init__(self, name: str) -> None:
        self.config = _read_config(Path.cwd())
        self.log = logging.Logger("nbgrader")  # what matters of it is said in our own notes
        self.log.addHandler(logging.NullHandler())
        self.course = CourseDirectory(config=self.config, log=self.log)
        self.root = Path(self.course.root)
        database = self.course.db_url.removeprefix("sqlite:///")
        self.database = Path(database).absolute() if database != self.course.db_url else None
        if self.database and not self.database.is_file():
            raise OptionError(
                f"There is no gradebook {self.database}. Run this in the folder where you run "
                "nbgrader, or name that with --root."
            )
        with self.gradebook() as book:
            found = _find(book, name.strip().rstrip("/").removeprefix("source/"))
            self.name: str = found.name
            self.cells = {each.name: _cells_of(each) for each in found.notebooks}
            kernels = [json.loads(each.kernelspec or "{}") for each in found.notebooks]
            tests = [cell.source for each in found.notebooks for cell in each.source_cells]
        if not self.cells:
            raise OptionError(f"Run `nbgrader generate_assignment {self.name}` first.")
        for kernel in kernels:
            if (language := kernel.get("language", "python").lower()) != "python":
                raise OptionError(f"{self.name} is in {language}. Only Python can be graded.")
        self.cells = dict(sorted(self.cells.items()))
        self._tests = json.dumps([self.cells, sorted(tests)], sort_keys=True)
        self.autograde = Autograde(coursedir=self.course, config=self.config, log=self.log)

    def gradebook(self) -> Any:
        return Gradebook(self.course.db_url, self.course.course_id)

    def folder(self, step: str, student: str) -> Path:
        """`step` is source, submitted, autograded or feedback."""
        directory = getattr(self.course, f"{step}_directory")
        return Path(self.course.format_path(directory, student, self.name))

    def private(self) -> list[Path]:
        """What no student may see, nor any part of it."""
        steps = ("source", "solution", "submitted", "autograded", "feedback")
        folders = [self.root / getattr(self.course, f"{step}_directory") for step in steps]
        paths = [*folders, self.folder("source", "."), self.root / _CONFIG]
        return [*paths, *filter(None, [self.database])]

    @property
    def cell_seconds(self) -> int | None:
        """The limit that the course has set for `nbgrader autograde`, if any. 0 is none."""
        for section in ("Execute", "ExecutePreprocessor"):
            if "timeout" in self.config[section]:
                return max(int(self.config[section].timeout or 0), 0)
        return None

    def students(self) -> list[str]:
        """Those who have submitted."""
        before, after = str(self.folder("submitted", "\0")).split("\0")
        paths = glob.glob(f"{glob.escape(before)}*{glob.escape(after)}")
        found = {
            path[len(before) : len(path) - len(after)] for path in paths if os.path.isdir(path)
        }
        return sorted(found - set(re.split(r"\s*,\s*", self.course.student_id_exclude)))

    @cached_property
    def source(self) -> Files:
        """The instructor's files that replace a student's of the same name."""
        files = instructors_files(self.folder("source", "."), [*self.course.ignore, "*.ipynb"])
        students_own = self.autograde.exclude_overwriting.get(self.name, [])
        files.names = [name for name in files.names if name not in students_own]
        return files

    @cached_property
    def digest(self) -> str:
        """It changes with the tests, their points and their files."""
        return digest_of([self._tests.encode(), self.source.digest().encode()])

    def submitted(self, student: str) -> Files:
        most = self.course.max_file_size * 1000
        return students_files(self.folder("submitted", student), self.course.ignore, most)

    def sanitized(self, student: str, name: str, data: bytes) -> Any:
        """A student's notebook, without outputs, and with the instructor's tests put back."""
        try:
            notebook = nbformat.reads(data.decode(json.detect_encoding(data)), as_version=4)
            notebook.metadata = nbformat.from_dict({"language_info": {"name": "python"}})
            _restore_metadata(notebook, self.cells[name])
            notebook = storable(notebook)
            nbformat.validate(notebook, relax_add_props=True)
        except Exception as error:  # nbformat raises all kinds for what is no notebook
            raise InvalidNotebook from error
        return self.apply(self.autograde.sanitize_preprocessors, notebook, student, name)

    def apply(
        self, steps: list[Any], notebook: Any, student: str, name: str, only: type = object
    ) -> Any:
        """Run nbgrader's preprocessors, with the course's settings.

        None that executes is run: the student's code would have the instructor's rights.
        """
        about = {"student": student, "assignment": self.name, "notebook": name}
        resources = {"nbgrader": about | {"db_url": self.course.db_url}}
        for step in steps:
            made: Any = import_item(step) if isinstance(step, str) else step
            if isinstance(made, type):
                made = made(parent=self.autograde, log=self.log)
            is_wanted = isinstance(made, only) and not isinstance(made, NotebookClient)
            if is_wanted:
                notebook, resources = made(notebook, resources)
        return notebook


def storable(value: Any) -> Any:
    """JSON can hold half of a surrogate pair, and a UTF-8 file cannot."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    return nbformat.from_dict(json.loads(text))


def _find(book: Any, name: str) -> Any:
    known = {each.name: each for each in book.assignments}
    same = [each for each in known if each.lower() == name.lower()]
    if name in known or len(same) == 1:
        return known.get(name) or known[same[0]]
    hint = suggest(name, known) or " `nbgrader generate_assignment` adds one."
    raise OptionError(f"The gradebook has no assignment {name!r}.{hint}")


def _cells_of(notebook: Any) -> dict[str, dict[str, Any]]:
    """The `nbgrader` metadata that each of its cells was released with."""
    points = {cell.name: cell.max_score for cell in [*notebook.grade_cells, *notebook.task_cells]}
    tasks = {cell.name for cell in notebook.task_cells}
    solutions = {cell.name for cell in notebook.solution_cells}
    cells = {}
    for cell in notebook.source_cells:
        cells[cell.name] = {
            "schema_version": 3,
            "grade_id": cell.name,
            "cell_type": cell.cell_type,
            "checksum": cell.checksum,
            "locked": cell.locked,
            "grade": cell.name in points and cell.name not in tasks,
            "solution": cell.name in solutions,
            "task": cell.name in tasks,
        } | ({"points": points[cell.name]} if cell.name in points else {})
    return cells


def _restore_metadata(notebook: Any, released: dict[str, dict[str, Any]]) -> None:
    """nbgrader believes a cell's own flags, so an essay that calls itself a test would pass.

    Of cells with one id the last counts, as in nbgrader.
    """
    unseen = dict(released)
    for cell in reversed(notebook.cells):
        given = cell.metadata.pop("nbgrader", None)
        name = given.get("grade_id") if isinstance(given, dict) else None
        if isinstance(name, str) and name in unseen:
            cell.metadata["nbgrader"] = nbformat.from_dict(unseen.pop(name))
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
