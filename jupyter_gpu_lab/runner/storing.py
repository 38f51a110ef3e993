"""Stores what a run has changed, also after an error: a failed cell keeps what it had assigned."""

import sys
from collections.abc import Callable
from functools import partial
from traceback import walk_tb
from typing import Any

from ..errors import StoreError
from ..schedulers.environment import travels
from ..state.collect import Ran, collect
from ..state.records import ERROR, LAST
from .control.places import Places
from .loading import Loaded
from .run import Run, silenced


def store_result(
    run: Run, loaded: Loaded, put_back: Callable[[], None], error: BaseException | None
) -> None:
    """`put_back` undoes what was chosen anew, which must not go back as the job's change."""
    rank_run = loaded.rank_run
    if rank_run:
        rank_run.mark_storing()
    if rank_run and run.rank:
        ran = what_ran(run, loaded, error)
        with silenced():
            _prepare_everywhere(loaded, ran)
            rank_run.store_other(ran, run.blobs, put_back)
        return
    put_back()
    ran = what_ran(run, loaded, error)
    try:
        with silenced():
            lost = _prepare_everywhere(loaded, ran)
            store = rank_run.collect if rank_run else partial(collect, loaded.tracker)
            result = store(ran, run.blobs)
            result["lost"] |= lost
        if error is not None:
            result["moment"] = Places(run.inputs).moment(reversed([*walk_tb(error.__traceback__)]))
        run.blobs.patiently(lambda: run.attempt.write("result", result, True))
    except OSError as failure:
        if error is None:
            raise StoreError(
                f"The cell ran, but its results could not be stored: {failure}"
            ) from None
        print(f"Its variables could not be stored: {failure}", file=sys.stderr)


def what_ran(run: Run, loaded: Loaded, error: BaseException | None) -> Ran:
    spec, shell = run.folder.spec, run.shell
    is_function = spec.kind == "function"
    extras: dict[str, Any] = {} if error is None else {ERROR: error}
    if is_function or (shell.last_value is not None and spec.outputs is None):
        extras[LAST] = shell.last_value
    if run.rank == 0 and not is_function and spec.outputs is None:
        extras |= loaded.setup.changes(shell.python_source)

    def goes_back(name: str, value: str | None) -> bool:
        """What a rank's libraries put in the environment describes that rank."""
        return not spec.distributed and travels(name, value)

    return Ran(
        source=spec.source,
        extras=extras,
        only=[] if is_function else spec.outputs,
        settings=loaded.settings.changes(goes_back),
        extensions=sorted(shell.extension_manager.loaded - set(run.inputs["extensions"])),
    )


def _prepare_everywhere(loaded: Loaded, ran: Ran) -> dict[str, str]:
    """Returns the changes to what `%%everywhere` cells made that cannot go back, and why."""
    cells = loaded.everywhere
    return cells.prepare_result(loaded.tracker, ran.only) if cells else {}
