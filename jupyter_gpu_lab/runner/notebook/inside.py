"""What the notebook's kernel does for its job, before the first cell and after the last."""

import json
import marshal
import os
import re
import signal
from pathlib import Path
from typing import Any

from IPython import get_ipython

from ... import checkpoint
from ...errors import suggest
from ...state import fields
from ...state.analysis import variables
from ...state.analysis.user_modules import SnapshotFinder
from ...state.scalars import Scalars
from ...state.scalars.flattening import flatten
from ...store.files import when_there_is_room
from ...store.folder import Attempt, JobFolder
from ...store.notebooks import own_task
from .. import boards

_USES_MAGICS = re.compile(r"^\s*%(%?submit|alloc|%everywhere)\b", re.M)
_LOADS_MAGICS = re.compile(r"^\s*%(re)?load_ext\s+jupyter_gpu_lab\b", re.M)


def _own_task() -> tuple[JobFolder, int, Attempt]:
    own = own_task()
    assert own
    return own


def prepare(pid_file: str) -> None:
    folder, _, _ = _own_task()
    snapshot = marshal.loads(folder.blobs().read((folder.spec.inputs or {})["snapshot"]))
    plan = json.loads(snapshot.pop("__main__")[1])["metadata"]["gpulab"]
    SnapshotFinder(snapshot, folder.spec.source, folder.path).install()
    signal.signal(signal.SIGUSR2, _on_warning)
    Path(pid_file).write_text(str(os.getpid()))
    boards.install()
    if _USES_MAGICS.search(folder.spec.source) and not _LOADS_MAGICS.search(folder.spec.source):
        get_ipython().extension_manager.load_extension("jupyter_gpu_lab")  # as Lab's button does
    if named := folder.parent():
        from ..transfer.parents import completed, results_of

        namespace = get_ipython().user_ns
        namespace.update(results_of(*completed(*named), plan["reads"], namespace))


def _on_warning(*_: object) -> None:
    checkpoint._warned = True


def store(is_complete: bool) -> None:
    """The notebook's scalars are its job's result."""
    folder, _, attempt = _own_task()
    boards.close_writers()
    namespace = get_ipython().user_ns
    values = {name: namespace[name] for name in variables.user_names(namespace)}
    scalars = flatten(values, namespace)
    when_there_is_room(lambda: attempt.write("result", {"scalars": scalars}, True))
    if is_complete and folder.spec.search:
        measured = _measured(folder.spec.search["metric"], scalars)
        when_there_is_room(lambda: attempt.write("measured", measured, True))


def _measured(metric: str, scalars: Scalars) -> dict[str, Any]:
    """For a trial's leader, which prefers a curve of that name."""
    field = fields.parse(metric)
    value = scalars.get(".".join(map(str, [field.root, *field.keys])) if field else metric)
    if isinstance(value, int | float):
        return {"value": value}
    return {"hint": suggest(metric, scalars)}
