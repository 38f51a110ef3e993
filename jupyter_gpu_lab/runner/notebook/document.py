"""The executed copy: the notebook with a task's parameters, saved as it gains outputs."""

import json
import marshal
import time
from typing import Any

import nbformat

from ...debug import note_swallowed
from ...errors import StoreError
from ...store import trials
from ...store.files import make_folder, write_file
from ...store.folder import JobFolder
from ...store.notebooks import FORMAT, Plan, executed_copy, is_run, tags_of

_INJECTED = "injected-parameters"  # papermill's tag
_SAVE_SECONDS = 1
_REST_FACTOR = 10  # saving a large copy takes no more than a tenth of the time


def stored_notebook(folder: JobFolder) -> tuple[Any, Plan]:
    snapshot = marshal.loads(folder.blobs().read((folder.spec.inputs or {})["snapshot"]))
    document = json.loads(snapshot["__main__"][1])
    plan: Plan = document["metadata"]["gpulab"]
    if plan["format"] > FORMAT:
        raise StoreError(f"Job {folder.id} was made by a newer release. Upgrade jupyter-gpu-lab.")
    return nbformat.from_dict(document), plan


class ExecutedCopy:
    def __init__(self, folder: JobFolder, task: int) -> None:
        self.path = executed_copy(folder, task)
        self.document, self.plan = stored_notebook(folder)
        self.is_changed = True
        self._due = 0.0
        self._inject(self._parameters(folder, task))
        self.document.metadata["gpulab"] = {
            "format": FORMAT,
            "job": f"{folder.id}_{task}" if folder.spec.sweep else folder.id,
            "original": folder.spec.argv[0],
            "image": self.plan["image"],
            "pip": self.plan["pip"],
        }

    def _parameters(self, folder: JobFolder, task: int) -> dict[str, str]:
        plan = self.plan
        if folder.spec.search:
            point = _trial_point(folder, task, plan)
        else:
            point = plan["points"][task] if plan["points"] else {}
        return plan["fixed"] | {plan["targets"][name]: point[name] for name in point}

    def _inject(self, parameters: dict[str, str]) -> None:
        """As papermill does: in a cell after the defaults, in place of an earlier run's."""
        if not parameters:
            return
        cells = [cell for cell in self.document.cells if _INJECTED not in tags_of(cell)]
        last = max(at for at, cell in enumerate(cells) if "parameters" in tags_of(cell))
        lines = ["# Parameters", *(f"{name} = {value}" for name, value in parameters.items())]
        cell = nbformat.v4.new_code_cell("\n".join(lines), metadata={"tags": [_INJECTED]})
        self.document.cells = [*cells[: last + 1], cell, *cells[last + 1 :]]

    def cells_to_run(self) -> list[int]:
        return [at for at, cell in enumerate(self.document.cells) if is_run(cell)]

    def add_note(self, at: int, text: str) -> None:
        """Say under a cell why it has no more output."""
        note = nbformat.v4.new_output("stream", name="stderr", text=f"\n[{text}]\n")
        self.document.cells[at].outputs.append(note)

    def save(self) -> None:
        began = time.monotonic()
        make_folder(self.path.parent)
        write_file(self.path, [json.dumps(self.document, indent=1).encode(), b"\n"], sync=True)
        self.is_changed = False
        self._due = time.monotonic() + max(_REST_FACTOR * (time.monotonic() - began), _SAVE_SECONDS)

    def save_if_due(self) -> None:
        """A disk that is full for a while must not end the job."""
        if self.is_changed and time.monotonic() >= self._due:
            try:
                self.save()
            except OSError as error:
                note_swallowed(error)
                self._due = time.monotonic() + _SAVE_SECONDS


def _trial_point(folder: JobFolder, task: int, plan: Plan) -> dict[str, str]:
    """Python for the values that its leader has chosen. Choice N of each is in point N."""
    trial = trials.read_trial(folder.task(task))
    if trial is None:
        raise StoreError("The trial's parameters are missing from its folder. Rerun it.")
    axes = trials.search_of(folder.spec)["axes"]
    return {
        name: plan["points"][int(pick)][name] if "choices" in axes[name] else repr(pick)
        for name, pick in trial["picks"].items()
    }
