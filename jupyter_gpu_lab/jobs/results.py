"""Brings a task's results into this process."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..errors import JobError, StoreError, TransferError
from ..state import pull
from ..state.collect import LAST
from ..store.blobs import Blobs
from ..store.files import wait_for_file
from ..store.folder import JobFolder
from . import hardware, notebook
from .progress import progress_bar

# Each keeps its inputs alive. An older job can still be pulled, as new objects.
MAX_LOANS = 64

_loans: OrderedDict[str, pull.Loan] = OrderedDict()
_pulled: set[tuple[str, int]] = set()
_left_behind: dict[str, str] = {}  # names that pulls could not bring back, and why


def _origin(folder: JobFolder) -> str:
    """A rerun has the inputs, and so the loan, of the job that it repeats."""
    return (folder.spec.inputs or {}).get("origin", folder.id)


def keep_loan(folder: JobFolder, loan: pull.Loan) -> None:
    _loans[_origin(folder)] = loan
    while len(_loans) > MAX_LOANS:
        _loans.popitem(last=False)


def loan_for(folder: JobFolder) -> pull.Loan | None:
    return _loans.get(_origin(folder))


def drop_loan(folder: JobFolder) -> None:
    _loans.pop(_origin(folder), None)


def was_pulled(folder: JobFolder, task: int) -> bool:
    return (folder.id, task) in _pulled


def check_not_left_behind(names: Iterable[str]) -> None:
    """Better now, with the reason, than as a NameError after the queue."""
    for name in _left_behind.keys() & notebook.namespace().keys():
        del _left_behind[name]
    for name in sorted(_left_behind.keys() & set(names)):
        raise TransferError(
            f"Cannot send {name!r} ({_left_behind[name]}), which could not come back from an "
            "earlier job: create it inside the cell instead."
        )


def stored_result(folder: JobFolder, task: int) -> dict[str, Any] | None:
    attempt = folder.task(task).latest()
    if attempt and (end := attempt.end()) and end.outcome == "completed":
        path = attempt.path / "result.json"
        if path.name not in attempt.names() and not wait_for_file(path, attempt.end_path()):
            raise StoreError(f"{path} is missing. Rerun the job.")
    return attempt.read("result") if attempt else None


def _required_result(folder: JobFolder, task: int) -> tuple[dict[str, Any], Blobs]:
    folder.check_has_data()
    if (result := stored_result(folder, task)) is None:
        raise JobError(f"Job {folder.id} left no variables. Its logs() may say why.")
    blobs, attempt = folder.blobs(), folder.task(task).latest()
    blobs.written_after = attempt.end_path() if attempt else None
    return result, blobs


def pull_results(folder: JobFolder, task: int, force: bool) -> pull.Pulled:
    (result, blobs), loan = _required_result(folder, task), loan_for(folder)
    changed = pull.keys_changed_by(result)
    # A job that comes after this one expects these changes: they are no conflict for it.
    heirs = [each for each in _loans.values() if folder.id in each.ancestors]
    agreed = [heir.untouched(changed) for heir in heirs]
    with progress_bar(blobs, "Loading results", result["size"]):
        if loan:
            pulled = pull.pull_in_place(loan, result, blobs, force)
        else:
            inputs = folder.spec.inputs or {}
            pulled = pull.pull_as_new(inputs, result, blobs, notebook.namespace(), force)
    for heir, keys in zip(heirs, agreed, strict=True):
        heir.accept(keys)
    hardware.note_pull(folder, pulled.bound, is_in_place=loan is not None)
    _pulled.add((folder.id, task))
    _left_behind.update(pulled.lost)
    drop_loan(folder)
    del loan
    if running := notebook.shell():
        for name in result["extensions"]:
            running.extension_manager.load_extension(name)
    for note in pulled.notes + pull.note_on_old_holders(pulled.replaced):
        notebook.warn(note)
    return pulled


class Variables(Mapping[str, Any]):
    """What a cell assigned or changed, by name."""

    def __init__(self, values: dict[str, Any], lost: dict[str, str]) -> None:
        self._values = {key: value for key, value in values.items() if not key.startswith("<")}
        self._lost = lost

    def __getitem__(self, name: str) -> Any:
        if name in self._lost and name not in self._values:
            raise KeyError(pull.lost_notes({name: self._lost[name]})[0])
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


def result_of(folder: JobFolder, task: int) -> Any:
    if folder.spec.kind not in ("cell", "function"):
        return None
    result, blobs = _required_result(folder, task)
    with progress_bar(blobs, "Loading results", result["size"]):
        inputs = folder.spec.inputs or {}
        values, lost = pull.copy_of_result(inputs, result, blobs, notebook.namespace())
    if folder.spec.kind == "function" and LAST in lost:
        raise TransferError(
            f"The function's return value could not be brought back ({lost[LAST]})."
        )
    for note in pull.lost_notes(lost):
        notebook.warn(note)
    return values[LAST] if folder.spec.kind == "function" else Variables(values, lost)
