"""What the notebook's kernel does for its job, before the first cell and after the last."""

import marshal
import signal
import sys
from typing import Any

from IPython import get_ipython

from ... import checkpoint
from ...state.analysis import variables
from ...state.analysis.user_modules import SnapshotFinder
from ...state.collect import _scalars
from ...store.files import when_there_is_room
from ...store.folder import Attempt, JobFolder
from ...store.notebooks import own_task
from .. import boards

_given: dict[str, Any] = {}  # by the job that this one comes after


def _own_task() -> tuple[JobFolder, int, Attempt]:
    own = own_task()
    assert own
    return own


def prepare() -> None:
    import json

    folder, _, _ = _own_task()
    snapshot = marshal.loads(folder.blobs().read((folder.spec.inputs or {})["snapshot"]))
    plan = json.loads(snapshot.pop("__main__")[1])["metadata"]["gpulab"]
    SnapshotFinder(snapshot, folder.spec.source, folder.path).install()
    sys.path[:0] = filter(None, [folder.spec.packages])
    signal.signal(signal.SIGUSR2, _on_warning)
    boards.install()
    if named := folder.parent():
        from ..parents import completed, results_of

        namespace = get_ipython().user_ns
        _given.update(results_of(*completed(*named), plan["reads"], namespace))
        namespace.update(_given)


def _on_warning(*_: object) -> None:
    checkpoint._warned = True


def store(is_complete: bool) -> None:
    """The notebook's scalars are its job's result."""
    _, _, attempt = _own_task()
    boards.close_writers()
    namespace = get_ipython().user_ns
    values = {name: namespace[name] for name in variables.user_names(namespace)}
    result = {"scalars": _scalars(values, False)}
    when_there_is_room(lambda: attempt.write("result", result, True))
