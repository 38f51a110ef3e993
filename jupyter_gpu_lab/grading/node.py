"""A grading job: runs one student's notebooks, and stores each cell's outputs.

This process stays outside the container, and keeps the clock and the record. Only outputs come
back, through a pipe: no file that the student's code wrote is ever opened.
"""

import json
import re
import shutil
import signal
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from ..containers.scratch import remove_folder, scratch_folder
from ..debug import suppress
from ..resources import format_duration, format_size
from ..runner.out_of_memory import watch_memory_kills
from ..schedulers.processes import adopt_orphans
from ..store.notebooks import IN_PLACE
from .batch import OUT_OF_MEMORY, Batch, Ending, Ran, store
from .container import WORK, Broken, Container, Stopped
from .containment import NotContained

_MOST_OUTPUT = 64 * 2**20
_GRACE_SECONDS = 90  # for an interrupted cell to stop
_SIGNAL_SECONDS = 2
_USES_MAGICS = re.compile(r"^\s*%(%?submit|alloc|jobs|%everywhere)\b", re.M)


def _is_test(cell: dict[str, Any]) -> bool:
    marks = cell["metadata"].get("nbgrader", {})
    return bool(marks.get("grade") and not marks.get("solution"))


def _is_run(cell: dict[str, Any]) -> bool:
    """A test that was passed over would have no error, and so full marks."""
    is_skipped = "skip-execution" in cell["metadata"].get("tags", []) and not _is_test(cell)
    return cell["cell_type"] == "code" and not is_skipped


class SubmissionRun:
    def __init__(self, batch: Batch, student: str, scratch: Path) -> None:
        self._batch, self._student, self._scratch = batch, student, scratch / "files"
        self._plan = batch.read_plan()
        self._notebooks = batch.read(batch.notebooks(student))["notebooks"]
        self._seconds_left = float(self._plan.seconds)  # starting a container does not count
        self._stored = 0

    def run(self) -> None:
        for name, notebook in self._notebooks.items():
            if self._seconds_left <= 0:
                return
            with closing(self._container_for(name)) as container:
                self._run_notebook(container, name, notebook["cells"])

    def _container_for(self, name: str) -> Container:
        """With the files that earlier notebooks left, unless those keep it from starting."""
        if self._scratch.exists():
            with suppress(Broken):
                return self._start(name)
            remove_folder(self._scratch)
        self._fill(self._scratch / "work")
        return self._start(name)

    def _start(self, name: str) -> Container:
        container = Container(self._plan, self._scratch)
        try:
            container.start({IN_PLACE: f"{WORK}/{name}.ipynb", "NBGRADER_EXECUTION": "autograde"})
        except BaseException:
            container.close()
            raise
        return container

    def _fill(self, work: Path) -> None:
        """All at once: after the first cell, any name in there may be a link to a file of ours."""
        shutil.copytree(self._batch.files(self._student), work)
        shutil.copytree(self._batch.source, work, dirs_exist_ok=True)
        for name, notebook in self._notebooks.items():
            cells = [cell for cell in notebook["cells"] if not _is_test(cell)]
            (work / f"{name}.ipynb").write_text(json.dumps(notebook | {"cells": cells}))

    def _run_notebook(self, container: Container, name: str, cells: list[dict[str, Any]]) -> None:
        # As Lab's button does, so a notebook that works for its student need not have the line.
        wants_magics = any(_USES_MAGICS.search(cell["source"]) for cell in cells)
        for index, cell in enumerate(cells):
            if not _is_run(cell):
                continue
            ran = Ran(notebook=name, cell=index)
            self._store(ran)
            ran["outputs"] = []
            memory_kills = watch_memory_kills(is_alone=True)
            try:
                if wants_magics:
                    self._ask(container, "%load_ext jupyter_gpu_lab", is_hidden=True)
                    wants_magics = False
                self._run_cell(container, cell["source"], ran)
            except Stopped as stop:
                container.close()
                time.sleep(_SIGNAL_SECONDS)  # if the scheduler killed it, we are next
                fault = OUT_OF_MEMORY if memory_kills.happened() else str(stop)
                self._store(ran | {"fault": fault})
                return
            if ran.get("raised") and memory_kills.happened():  # as of a DataLoader's worker
                ran["fault"] = OUT_OF_MEMORY
            self._store(ran)

    def _run_cell(self, container: Container, source: str, ran: Ran) -> None:
        reply = self._ask(container, source)
        state, outputs = reply.get("state"), reply.get("outputs")
        self._stored += len(json.dumps(outputs))
        if self._stored > _MOST_OUTPUT:
            raise Stopped(f"took the outputs over {format_size(_MOST_OUTPUT)}")
        ran["outputs"] = outputs
        if state == "interrupted":
            ran["fault"] = self._overrun()
        elif state == "stuck":
            raise Stopped(f"{self._overrun()}, and did not stop")
        elif state == "error":
            ran["raised"] = True
        elif state != "ok":
            raise Stopped("crashed the kernel")

    def _overrun(self) -> str:
        return f"ran for over {format_duration(self._plan.cell_seconds)}"

    def _ask(self, container: Container, source: str, is_hidden: bool = False) -> dict[str, Any]:
        seconds = None if is_hidden else self._plan.cell_seconds
        began, most = time.monotonic(), self._plan.cell_seconds + _GRACE_SECONDS
        request = {"source": source, "seconds": seconds, "is_hidden": is_hidden}
        is_last_chance = self._seconds_left < most
        try:
            return container.ask(request, began + min(most, self._seconds_left))
        except TimeoutError:
            if is_last_chance:
                raise Stopped(f"used up the {format_duration(self._plan.seconds)} given") from None
            raise Stopped(f"{self._overrun()}, and did not stop") from None
        finally:
            self._seconds_left -= time.monotonic() - began

    def _store(self, ran: Ran) -> None:
        with open(self._batch.cells(self._student), "a") as file:
            print(json.dumps(ran), file=file)


def main(folder: str, option: str) -> int:
    batch, student = Batch(Path(folder)), option.removeprefix("--student=")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    adopt_orphans()
    try:
        with scratch_folder() as scratch:
            SubmissionRun(batch, student, scratch).run()
        ending = Ending(outcome="ran", message="", cells=batch.digest_of_cells(student))
    except NotContained as error:
        ending = Ending(outcome="refused", message=str(error))
    except (Broken, OSError) as error:
        ending = Ending(outcome="broken", message=str(error))
    store(batch.ending(student), ending)
    print(ending["message"] or "The notebooks have run.")
    return int(ending["outcome"] != "ran")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
