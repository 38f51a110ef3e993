"""The results of the job that this one comes `--after`, as copies: a sweep's, or a notebook's."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from ...debug import suppress
from ...errors import JobError, StoreError, TransferError
from ...state import pull
from ...state.analysis import statements
from ...state.analysis.needs import analyse
from ...state.context import Namespace
from ...state.diff.tracker import Tracker
from ...state.ranks.reading import read_result
from ...state.records import inputs_of, is_variable
from ...store.folder import JobFolder
from ...store.trials import final_best

if TYPE_CHECKING:
    from ..run import Run


def completed(parent: JobFolder, task: int | None) -> tuple[JobFolder, int | None]:
    """The job and its task, which for a whole search is the best trial. Raises if it failed."""
    name = parent.id if task is None else f"{parent.id}_{task}"
    awaited = parent.spec.tasks if task is None else [task]
    if task is None and parent.spec.search:
        if (best := final_best(parent)) is not None:
            return parent, best
    elif all(parent.task(each).is_completed() for each in awaited):
        return parent, task
    raise JobError(f"The job that it comes after, {name}, did not complete.")


def bind_results(run: "Run", parent: JobFolder, task: int | None, tracker: Tracker) -> None:
    """Give a cell those that it reads. They count as its inputs, so a pull leaves them out."""
    if run.folder.spec.kind != "cell":
        return
    namespace = run.shell.user_ns
    needs = analyse(run.folder.spec.source, run.shell.transform_cell)
    of_helpers = set(run.inputs["words"]) - needs.words
    names = {*needs.required, *needs.optional, *of_helpers, *run.inputs["graph"]["keys"]}
    values = results_of(parent, task, names, namespace)
    namespace.update(values)
    tracker.before.update(values)


def results_of(
    parent: JobFolder, task: int | None, names: Collection[str], namespace: Namespace
) -> dict[str, Any]:
    """Those of the names that the job set. After a whole sweep each is a list, by task.

    What the tasks imported or defined is the same in each, and is given once. A variable of their
    loops does not displace one of the same name in `namespace`.
    """
    if parent.spec.kind not in ("cell", "notebook"):
        return {}
    parent.check_has_data()
    code = _statements_of(parent)
    wanted = set(names) - (statements.loop_variables(code) & namespace.keys())
    if task is not None or not parent.spec.sweep:
        return _values_of(parent, task or 0, wanted, namespace)
    tasks = [_values_of(parent, each, wanted, namespace) for each in parent.spec.tasks]
    lists = {name: [each.get(name) for each in tasks] for name in set().union(*tasks)}
    once = statements.defined_in(code)
    return {name: each[0] if name in once else each for name, each in lists.items()}


def _statements_of(parent: JobFolder) -> list[Any]:
    from IPython.core.inputtransformer2 import TransformerManager

    with suppress(SyntaxError):  # a notebook's cells, taken together
        return statements.parse_cell(parent.spec.source, TransformerManager().transform_cell)
    return []


def _values_of(
    parent: JobFolder, task: int, wanted: set[str], namespace: Namespace
) -> dict[str, Any]:
    spec, attempt = parent.spec, parent.task(task).latest()
    values = dict(parent.parameters(task))  # unless the result has the objects
    if spec.kind == "notebook":
        values |= (attempt.read("result") or {}).get("scalars", {}) if attempt else {}
        # A path or a device is among them as text, which must not displace the real thing.
        objects = {name for name in wanted if not isinstance(namespace.get(name, ""), str)}
        texts = {name for name, value in values.items() if isinstance(value, str)}
        return {name: values[name] for name in (wanted & values.keys()) - (objects & texts)}
    result = read_result(attempt, inputs_of(spec)) if attempt else None
    if attempt is None or result is None:
        raise StoreError(f"The results of job {parent.id} are missing. Rerun it.")
    if wanted & {*result["graph"]["keys"], *result["touched"], *result["lost"]}:
        blobs = parent.blobs()
        blobs.written_after = attempt.end_path()
        copies, lost = pull.copy_of_result(inputs_of(spec), result, blobs, namespace)
        if missing := sorted(wanted & lost.keys() - copies.keys()):
            raise TransferError(
                f"Job {parent.id} could not store {missing[0]!r} ({lost[missing[0]]}), "
                "which this job reads."
            )
        values |= copies
    return {name: values[name] for name in wanted & values.keys() if is_variable(name)}
