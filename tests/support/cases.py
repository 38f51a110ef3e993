"""Reads the files under tests/cases, and runs a case both plainly and submitted.

A case is `### name`, then cells between lines of `---`. A cell that starts with `@` is submitted.
A cell that is meant to raise ends with a line such as `# raises ValueError`. Any other must not
raise, or a typo would pass by failing alike on both sides. A cell may start with `%%everywhere`,
which the plain run leaves out.
"""

import re
from dataclasses import dataclass, replace

from support.harness import REPO, Ran

CASES = REPO / "tests/cases"
EVERYWHERE = "%%everywhere\n"


@dataclass(frozen=True)
class Cell:
    code: str
    magic: str  # its first line in the submitting kernel
    error: str

    @classmethod
    def parse(cls, text):
        code, _, error = text.strip().partition("\n# raises ")
        if code.startswith("@"):
            return cls(code.removeprefix("@"), "%%submit --wait\n", error)
        magic = EVERYWHERE if code.startswith(EVERYWHERE) else ""
        return cls(code.removeprefix(magic), magic, error)

    @property
    def is_submitted(self):
        return self.magic.startswith("%%submit")


@dataclass(frozen=True)
class Case:
    topic: str  # its file's name
    name: str
    cells: tuple[Cell, ...]

    def __str__(self):
        return f"{self.topic}: {self.name}"

    @property
    def uses_everywhere(self):
        return any(cell.magic == EVERYWHERE for cell in self.cells)

    def without_everywhere(self):
        cells = [cell if cell.is_submitted else replace(cell, magic="") for cell in self.cells]
        return replace(self, cells=tuple(cells))


@dataclass(frozen=True)
class Difference:
    """The first cell that showed something else in the submitting kernel."""

    cell: Cell
    expected: Ran
    actual: Ran
    said: str  # by the submitted cells up to it

    def __str__(self):
        shown = f"expected {self.expected.meaning}\nbut got  {self.actual.meaning}"
        return f"{self.cell.code}\n{shown}\n{self.said}"


def read_cases(folder):
    for path in sorted(folder.glob("*.txt")):
        blocks = re.split(r"^### (.*)\n", path.read_text(), flags=re.M)[1:]
        for name, body in zip(blocks[::2], blocks[1::2], strict=True):
            cells = tuple(map(Cell.parse, body.split("\n---\n")))
            assert any(cell.is_submitted for cell in cells), f"{name}: no cell starts with @"
            yield Case(path.stem, name, cells)


def run_plainly(case, kernel):
    """What each cell shows."""
    shown = []
    for cell in case.cells:
        ran = kernel.run(cell.code)
        assert ran.error == cell.error, f"{cell.code}\n{ran.traceback}"
        shown.append(ran)
    return shown


def first_difference(case, kernel, expectations):
    """Runs the case with its magics. Gives None if every cell shows what was expected."""
    said = ""
    for cell, expected in zip(case.cells, expectations, strict=True):
        actual = kernel.run(cell.magic + cell.code)
        said += actual.said if cell.is_submitted else actual.traceback
        if actual.meaning != expected.meaning or "could not be changed in place" in actual.stderr:
            return Difference(cell, expected, actual, said)
    return None
