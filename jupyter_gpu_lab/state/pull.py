"""Step 4, in the kernel: checks for conflicts, has a result applied, and binds its names."""

import gc
import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from io import StringIO
from typing import Any

from ..errors import ConflictError
from ..store.blobs import Blobs
from . import libraries
from .analysis import variables
from .apply import Applied, Undo, apply
from .context import MISSING, Namespace
from .load import import_all, load_inputs, read_marshalled
from .pickling.graph import collector_paused
from .records import ERROR, LAST, Inputs, Result, is_in_module, is_variable
from .settings import transfer
from .submitted import Submitted, digests_of, keys_changed_by


@dataclass
class Pulled:
    names: list[str]
    notes: list[str]
    last: Any = None  # the cell's last expression, or a function's return value
    error: BaseException | None = None
    lost: dict[str, str] = field(default_factory=dict)
    replaced: list[Any] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)  # with the inputs that a new kernel lacked


def pull_in_place(submitted: Submitted, result: Result, blobs: Blobs, force: bool) -> Pulled:
    """Apply a result to the very objects that were submitted."""
    namespace = submitted.namespace
    if not force:
        _refuse(submitted.conflicts(result), "changed here after the submit, and in the job too")
    with collector_paused():
        originals = submitted.originals()
    with apply(result, blobs, namespace, originals) as applied:
        bindings = _new_bindings(submitted.values, result, applied)
        replaced = [originals.objects[n] for n in read_marshalled(blobs, result["replaced"])]
        _rebind_aliases(submitted, result, replaced, bindings)
        pulled = _bind(namespace, bindings, result, applied)
    changes = read_marshalled(blobs, result["surroundings"])
    pulled.notes += transfer.apply_changes(changes, submitted.settings, submitted.branched)
    pulled.replaced = [each for each in replaced if not libraries.is_internal(type(each))]
    return pulled


def pull_as_new(
    inputs: Inputs, result: Result, blobs: Blobs, namespace: Namespace, force: bool
) -> Pulled:
    """In a kernel that does not hold the submitted objects: load them, then apply the result."""
    with redirect_stdout(StringIO()):
        loaded, originals = load_inputs(inputs, blobs, namespace, _reusable(namespace, result))
    loaded = {key: value for key, value in loaded.items() if is_variable(key)}
    present = keys_changed_by(result).intersection(variables.user_names(namespace))
    here = digests_of(namespace, present, namespace)
    sent = digests_of(loaded, present, namespace)
    with apply(result, blobs, namespace, originals) as applied:
        bindings = _new_bindings(loaded, result, applied)
        if not force:
            coming = digests_of(bindings, present, namespace)
            _refuse(
                [key for key in sorted(present) if here[key] not in (sent[key], coming[key])],
                "in this kernel is not what the job started from, and would be replaced",
            )
        # Pulled functions and methods need the globals that they were sent with.
        lacking = {k: v for k, v in loaded.items() if k not in namespace and not is_in_module(k)}
        pulled = _bind(namespace, lacking | bindings, result, applied)
    import_all(inputs["imports"])
    if rebound := sorted(present & set(result["touched"])):
        pulled.notes.append(
            f"This kernel does not hold the submitted objects, so {', '.join(rebound)} were "
            "replaced, not updated in place. Anything else that holds the old ones is out of date."
        )
    pulled.notes += transfer.apply_changes(read_marshalled(blobs, result["surroundings"]), {}, {})
    return pulled


def copy_of_result(
    inputs: Inputs, result: Result, blobs: Blobs, live: Namespace
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values that the job assigned or changed, on objects of their own, and those lost."""
    private: Namespace = {"__name__": "__main__", "__builtins__": __builtins__}
    with redirect_stdout(StringIO()):
        loaded, originals = load_inputs(inputs, blobs, private, _reusable(live, result))
    with apply(result, blobs, private, originals) as applied:
        for key, value in (loaded | applied.values).items():
            if key.isidentifier():
                private[key] = value
        values = _new_bindings(loaded, result, applied)
        return {k: value for k, value in values.items() if not is_in_module(k)}, applied.lost


def _refuse(keys: list[str], why: str) -> None:
    if keys:
        names = ", ".join(repr(variables.display_name(key)) for key in keys)
        raise ConflictError(
            f"Nothing was pulled: {names} {why}. pull(force=True) overwrites; "
            "result() gives the job's values without touching yours."
        )


def _reusable(namespace: Namespace, result: Result) -> Namespace:
    """Live classes can stand for the submitted ones, unless the job changed those."""
    changed = set(result["touched"])
    return {n: v for n, v in list(namespace.items()) if isinstance(v, type) and n not in changed}


def _new_bindings(sent: dict[str, Any], result: Result, applied: Applied) -> dict[str, Any]:
    """The inputs that were changed in place, and the new values."""
    return {key: sent[key] for key in result["touched"] if key in sent} | applied.values


def _rebind_aliases(
    submitted: Submitted, result: Result, replaced: list[Any], bindings: dict[str, Any]
) -> None:
    """The notebook's other names for an object that had to be replaced follow it."""
    gone = set(map(id, replaced))
    successors = {
        id(submitted.values.get(key)): key for key in result["succeeded"] if key in bindings
    }
    for name in variables.user_names(submitted.namespace):
        old = id(submitted.namespace[name])
        if old in gone and old in successors:
            bindings.setdefault(name, bindings[successors[old]])


def _bind(namespace: Namespace, bindings: Namespace, result: Result, applied: Applied) -> Pulled:
    last, error = bindings.pop(LAST, None), bindings.pop(ERROR, None)
    # A name whose new value is lost must not go on showing its old one.
    gone = [*result["deleted"], *(key for key in applied.lost if key.isidentifier())]
    with redirect_stdout(StringIO()):
        for key in list(filter(is_in_module, bindings)):
            try:
                importlib.import_module(key.partition(":")[0])
            except ImportError:  # only the job has it
                del bindings[key]
    with _uninterrupted():
        for key, value in (bindings | dict.fromkeys(gone, MISSING)).items():
            old = variables.lookup(namespace, key)
            if old is not value:
                undo = partial(_bind_again, namespace, key, old)
                applied.undo.append(Undo(repr(variables.display_name(key)), undo))
                variables.bind(namespace, key, value)
    names = sorted(key for key in keys_changed_by(result) - set(gone) if not is_in_module(key))
    return Pulled(names, lost_notes(applied.lost), last, error, applied.lost, bound=list(bindings))


def _bind_again(namespace: Namespace, key: str, old: Any) -> None:
    if variables.lookup(namespace, key) is not old:  # it may be the binding that failed
        variables.bind(namespace, key, old)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignore the stop button, which would leave some names bound and others not."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def lost_notes(lost: dict[str, str]) -> list[str]:
    return [
        f"Could not bring back {repr(key) if key.isidentifier() else variables.display_name(key)} "
        f"({reason}). Use it in the cell that makes it, or turn it into plain data there."
        for key, reason in lost.items()
        if is_variable(key)
    ]


def note_on_old_holders(replaced: list[Any]) -> list[str]:
    """Warn of replaced objects that something in the notebook still refers to.

    Call it once the `Submitted` is gone, with the only list of ours that has them: we go by
    reference counts. One replaced object may hold another, so letting go of the unheld ones is
    repeated until none is left to let go of.
    """
    if replaced:
        gc.collect()
    while replaced:
        count = len(replaced)
        for n in reversed(range(count)):
            if sys.getrefcount(replaced[n]) <= 2:  # the list's reference, and the argument
                del replaced[n]
        if len(replaced) == count:
            break
    return [
        f"A {kind} could not be changed in place and was replaced. Something in the notebook "
        "still holds the old one, which does not have the job's changes."
        for kind in sorted({type(value).__name__ for value in replaced})
    ]
