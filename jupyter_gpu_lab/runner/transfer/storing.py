"""Stores what a run has changed, also after an error: a failed cell keeps what it had assigned."""

import sys
from collections.abc import Callable
from functools import partial
from traceback import walk_tb
from types import FunctionType, ModuleType
from typing import Any

from ...debug import suppress
from ...errors import StoreError
from ...schedulers.environment import travels
from ...state.collect import Ran, collect
from ...state.records import ERROR, LAST, SWEEP, Result
from ..control.places import Places
from ..run import Run, silenced
from .loading import Loaded

_HAS_NO_FIELDS = (bool, int, float, str, list, ModuleType, FunctionType)


def store_result(
    run: Run,
    loaded: Loaded,
    put_back: Callable[[], None],
    error: BaseException | None,
    given: dict[str, Any] | None = None,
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
            with suppress(Exception):  # a table is not worth a result
                _add_for_tables(result, run, loaded, given, has_results=error is None)
        if error is not None:
            result["moment"] = Places(run.inputs).moment(reversed([*walk_tb(error.__traceback__)]))
        run.blobs.patiently(lambda: run.attempt.write("result", result, True))
    except OSError as failure:
        if error is None:
            raise StoreError(
                f"The cell ran, but its results could not be stored: {failure}"
            ) from None
        print(f"Its variables could not be stored: {failure}", file=sys.stderr)


def inputs_as_given(run: Run, loaded: Loaded) -> dict[str, Any]:
    """The scalars of those inputs that the submit could not know, just before the code runs.

    They come from a parent job, from a choice by the hardware, or from a sweep over dicts.
    """
    spec, namespace = run.folder.spec, run.shell.user_ns
    if run.rank:
        return {}
    with suppress(Exception):
        values = {}
        if spec.after or run.inputs.get("hardware"):
            keys = {*loaded.values, *loaded.tracker.inherited.intersection(run.inputs["words"])}
            values = {key: namespace[key] for key in sorted(keys) if key in namespace}
        for name in spec.sweep[run.task] if spec.sweep else ():
            scope = namespace if spec.kind == "cell" else run.point_in(loaded.values[SWEEP])
            if name in scope and type(scope[name]) not in _HAS_NO_FIELDS:
                values[name] = scope[name]
        if values:
            from ...state.scalars.flattening import flatten

            return flatten(values, namespace, with_lists=True)
    return {}


def _add_for_tables(
    result: Result, run: Run, loaded: Loaded, given: dict[str, Any] | None, has_results: bool
) -> None:
    spec = run.folder.spec
    if given:
        result["given"] = given
    if has_results and (fields := _fields_of(result, run, loaded)):
        result["fields"] = fields
    has_other_packages = spec.image or run.inputs.get("over_ssh")  # than the submit saw
    if has_other_packages and run.task == spec.queued_tasks[0]:
        from ...store.runs import installed_in, site_folders

        result["packages"] = installed_in([*filter(None, [spec.packages]), *site_folders()])


def _fields_of(result: Result, run: Run, loaded: Loaded) -> dict[str, Any]:
    """The scalars inside the values that go back, and inside the inputs that were changed."""
    namespace, returned = run.shell.user_ns, loaded.tracker.returned
    is_function = run.folder.spec.kind == "function"
    changed = {key: namespace[key] for key in result["touched"] if key in namespace} | returned
    values = {
        key: value
        for key, value in changed.items()
        if (key == LAST if is_function else key.isidentifier() and key not in result["lost"])
        and (type(value) not in _HAS_NO_FIELDS or _is_one_dict(value))
        and key not in result["scalars"]
        and value is not None
    }
    if not values:
        return {}
    from ...state.scalars.flattening import fields_in, flatten

    found = flatten(fields_in(values[LAST]) if is_function else values, namespace)
    # At the top, a class or a path is rarely a result, and `from a import b as c` never is.
    return {name: each for name, each in found.items() if is_function or "." in name}


def _is_one_dict(value: Any) -> bool:
    """As Lightning's `test()` gives its scores."""
    return type(value) is list and len(value) == 1 and type(value[0]) is dict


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
