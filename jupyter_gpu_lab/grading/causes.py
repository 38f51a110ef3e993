"""Finds the lost marks that may be the container's doing, and not the student's."""

import re
from typing import Any

from nbgrader import utils

# Said only because a job has few CPUs and a new home. nbgrader fails a test that writes to stderr.
_OF_THE_CONTAINER = re.compile(
    r"^Matplotlib is building the font cache.*\n?"
    r"|^.*UserWarning: This DataLoader will create .*\n?(  .*\n?)?",
    re.M,
)
# What the notebook did, by a pattern for its exception.
_CAUSES = {
    "needs what the image lacks": r"^ModuleNotFoundError",
    "tried the network": r"name resolution|Name or service not known|Network is unreachable",
    "wanted a file that --data does not give": r"^FileNotFoundError.* '/(?!gpulab/|tmp/)",
    "wrote to a read-only folder": r"Read-only file system",
    "found the node's disk full": r"No space left on device|Disk quota exceeded",
    "could not use the GPU": (
        r"no NVIDIA driver|No CUDA GPUs|not compiled with CUDA|no kernel image|ECC error"
        r"|busy or unavailable|driver on your system is too old"
    ),
}


def without_our_warnings(outputs: list[Any]) -> list[Any]:
    kept = []
    for output in outputs:
        if _is_stderr(output):
            output.text, count = _OF_THE_CONTAINER.subn("", output.text)
            if count and not output.text:
                continue
        kept.append(output)
    return kept


def notes_on(notebook: Any, name: str) -> list[str]:
    """Of a notebook that has been marked: the first case of each cause."""
    found: dict[str, str] = {}
    for cell in notebook.cells:
        outputs = cell.get("outputs", [])
        errors = [each for each in outputs if each.output_type == "error"]
        for error in errors:
            for cause, pattern in _CAUSES.items():
                if re.search(pattern, f"{error.ename}: {error.evalue[:1000]}"):
                    found.setdefault(cause, error.evalue)
        warned = next(filter(_is_stderr, outputs), None)
        if warned and not errors and _failed_as_a_test(cell):
            text = warned.text.strip().partition("\n")[0].rpartition("Warning: ")[2]
            found.setdefault("failed a test only by writing to stderr", text)
    return [f"{name}.ipynb {cause}: {text[:80]!r}." for cause, text in found.items()]


def _is_stderr(output: Any) -> bool:
    return output.output_type == "stream" and output.name == "stderr"


def _failed_as_a_test(cell: Any) -> bool:
    if not utils.is_grade(cell) or utils.is_solution(cell):
        return False
    score, points = utils.determine_grade(cell)
    return score == 0 < points
