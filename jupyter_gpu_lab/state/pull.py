"""The notebook's side of the way back: checks for conflicts, applies a result, binds its names."""

import gc
import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from io import StringIO
from typing import Any

from ..errors import ConflictError
from ..store.blobs import Blobs
from .analysis import variables
from .analysis.variables import MISSING
from .capture import Capture
from .collect import ERROR, LAST
from .context import Namespace
from .diff.digests import WholeDigests
from .load import Delta, applied, import_all, load_inputs, read_marshalled
from .pickling.graph import Originals, collector_paused
from .settings import transfer


class Loan:
    """What a kernel keeps from a submit, so that the result can be applied to the same objects."""

    def __init__(self, capture: Capture, ancestors: frozenset[str] = frozenset()) -> None:
        self.ancestors = ancestors  # the jobs whose results this one starts from
        self.namespace, self.graph = capture.namespace, capture.graph
        self.values = {k: value for k, value in capture.values.items() if not k.startswith("<")}
        self.watched = {*self.values, *capture.needs.assigned, *capture.needs.deleted}
        self.lent = capture.surroundings
        self.branched: transfer.Encoded = {}
        self.digests: dict[str, str | None] | None = None  # None while the notebook is blocked
        self.identities: dict[str, int] = {}

    def detach(self, just_stored: bool = False) -> None:
        """The notebook is about to go on: note how things stand, to see conflicts later."""
        regions = self.graph.context.memory.regions if just_stored else None
        self.identities = {
            name: id(value) for name, value in (self.namespace | self.values).items()
        }
        self.digests = _digests(self.namespace, self.watched, WholeDigests(self.namespace, regions))
        self.branched = transfer.branch_generators()

    def untouched(self, names: set[str]) -> set[str]:
        """Those of these names, and of the watched ones, that are as they were at the submit."""
        now = _digests(self.namespace, self.watched, WholeDigests(self.namespace))
        return {
            key
            for key in names | self.watched
            if self._is_same_object(key) and now.get(key) == (self.digests or now).get(key)
        }

    def _is_same_object(self, key: str) -> bool:
        return id(variables.lookup(self.namespace, key)) == self.identities.get(key, id(MISSING))

    def accept(self, keys: set[str]) -> None:
        """Take the present values of these as the submitted ones."""
        if self.digests is not None:
            watched = keys & self.watched
            self.digests |= _digests(self.namespace, watched, WholeDigests(self.namespace))
            self.identities |= {key: id(variables.lookup(self.namespace, key)) for key in keys}

    def originals(self) -> Originals:
        return Originals(self.graph.objects, self.graph.context.memory.regions)

    def conflicts(self, result: dict[str, Any]) -> list[str]:
        if self.digests is None:
            return []
        keys = keys_changed_by(result)
        now = _digests(self.namespace, keys & self.digests.keys(), WholeDigests(self.namespace))
        found = []
        for key in sorted(keys):
            value = variables.lookup(self.namespace, key)
            same_object = self._is_same_object(key)
            if key in result["touched"] and not same_object:
                found.append(key)  # the changes would go to an object that has lost this name
            elif key not in now:
                found += [] if same_object or ":" in key or _is_definition(value) else [key]
            elif now[key] != self.digests[key] or (now[key] is None and not same_object):
                found += [] if value is MISSING and key not in self.values else [key]
        return found


def _is_definition(value: Any) -> bool:
    return value is MISSING or isinstance(value, type(sys))


def _digests(namespace: Namespace, keys: set[str], digests: WholeDigests) -> dict[str, str | None]:
    values = {key: variables.lookup(namespace, key) for key in keys}
    with collector_paused():
        return {key: "" if value is MISSING else digests.of(value) for key, value in values.items()}


def keys_changed_by(result: dict[str, Any]) -> set[str]:
    keys = {*result["graph"]["keys"], *result["touched"], *result["deleted"]}
    keys |= {key for key in result["lost"] if key.isidentifier()}
    return {key for key in keys if not key.startswith("<")}


@dataclass
class Pulled:
    names: list[str]
    notes: list[str]
    last: Any = None  # the cell's last expression, or a function's return value
    error: BaseException | None = None
    lost: dict[str, str] = field(default_factory=dict)
    replaced: list[Any] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)  # with the inputs that a new kernel lacked


def _refuse(keys: list[str], why: str) -> None:
    if keys:
        names = ", ".join(repr(variables.display_name(key)) for key in keys)
        raise ConflictError(
            f"Nothing was pulled: {names} {why}. pull(force=True) overwrites; "
            "result() gives the job's values without touching yours."
        )


@contextmanager
def _uninterrupted() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def pull_in_place(loan: Loan, result: dict[str, Any], blobs: Blobs, force: bool) -> Pulled:
    """Apply a result to the very objects that were submitted."""
    if not force:
        _refuse(loan.conflicts(result), "changed here after the submit, and in the job too")
    with collector_paused():
        originals = loan.originals()
    with applied(result, blobs, loan.namespace, originals) as delta:
        bindings = {key: loan.values[key] for key in result["touched"] if key in loan.values}
        bindings |= delta.values
        replaced = [originals.objects[n] for n in read_marshalled(blobs, result["replaced"])]
        # Other names for an object that had to be replaced follow it.
        gone = set(map(id, replaced))
        heirs = {id(loan.values.get(key)): key for key in result["succeeded"] if key in bindings}
        for name in variables.user_names(loan.namespace):
            if (old := id(loan.namespace[name])) in gone and old in heirs:
                bindings.setdefault(name, bindings[heirs[old]])
        pulled = _bind(loan.namespace, bindings, result, delta)
    changes = read_marshalled(blobs, result["surroundings"])
    pulled.notes += transfer.apply_changes(changes, loan.lent, loan.branched)
    pulled.replaced = [each for each in replaced if not _is_internal(each)]
    return pulled


def _is_internal(value: Any) -> bool:
    return type(value).__module__.startswith(("pandas.core.internals", "torch.storage"))


def note_on_old_holders(replaced: list[Any]) -> list[str]:
    """Call it once the loan is gone, with the only list that still has the replaced objects."""
    if replaced:
        gc.collect()
    count = -1
    while count != (count := len(replaced)):  # letting go of one may free the next
        for n in reversed(range(count)):
            if sys.getrefcount(replaced[n]) <= 2:  # the list's reference, and the argument
                del replaced[n]
    kinds = {type(value).__name__ for value in replaced}
    return [
        f"A {kind} could not be changed in place and was replaced. Something in the notebook "
        "still holds the old one, which does not have the job's changes."
        for kind in sorted(kinds)
    ]


def pull_as_new(
    inputs: dict[str, Any], result: dict[str, Any], blobs: Blobs, namespace: Namespace, force: bool
) -> Pulled:
    """In a kernel that does not hold the submitted objects: load them, then apply the result."""
    with redirect_stdout(StringIO()):
        loaded, originals = load_inputs(inputs, blobs, namespace, _reusable(namespace, result))
    loaded = {key: value for key, value in loaded.items() if not key.startswith("<")}
    present = {k for k in keys_changed_by(result) if ":" not in k} & set(
        variables.user_names(namespace)
    )
    here = _digests(namespace, present, WholeDigests(namespace))
    submitted = _digests(loaded, present, WholeDigests(namespace))
    with applied(result, blobs, namespace, originals) as delta:
        bindings = {key: loaded[key] for key in result["touched"] if key in loaded} | delta.values
        if not force:
            coming = _digests(bindings, present, WholeDigests(namespace))
            differ = [
                key for key in sorted(present) if here[key] not in (submitted[key], coming[key])
            ]
            _refuse(
                differ, "in this kernel is not what the job started from, and would be replaced"
            )
        # Pulled functions and methods need the globals that they were sent with.
        bindings = {
            k: v for k, v in loaded.items() if k not in namespace and ":" not in k
        } | bindings
        pulled = _bind(namespace, bindings, result, delta)
    import_all(inputs["imports"])
    if rebound := sorted(present & set(result["touched"])):
        pulled.notes.append(
            f"This kernel does not hold the submitted objects, so {', '.join(rebound)} were "
            "replaced, not updated in place. Anything else that holds the old ones is out of date."
        )
    pulled.notes += transfer.apply_changes(read_marshalled(blobs, result["surroundings"]), {}, {})
    return pulled


def _reusable(namespace: Namespace, result: dict[str, Any]) -> Namespace:
    """Live classes can stand for the submitted ones, unless the job changed those."""
    changed = set(result["touched"])
    return {n: v for n, v in list(namespace.items()) if isinstance(v, type) and n not in changed}


def _bind(namespace: Namespace, bindings: dict, result: dict[str, Any], delta: Delta) -> Pulled:
    last, error = bindings.pop(LAST, None), bindings.pop(ERROR, None)
    # A name whose new value is lost must not go on showing its old one.
    gone = [*result["deleted"], *(key for key in delta.lost if key.isidentifier())]
    with redirect_stdout(StringIO()):
        for key in [key for key in bindings if ":" in key]:
            try:
                importlib.import_module(key.partition(":")[0])
            except ImportError:
                del bindings[key]
    with _uninterrupted():
        for key, value in (bindings | dict.fromkeys(gone, MISSING)).items():
            if (old := variables.lookup(namespace, key)) is not value:
                delta.undo.append(lambda key=key, old=old: variables.bind(namespace, key, old))  # type: ignore[misc]
                variables.bind(namespace, key, value)
    names = sorted(key for key in keys_changed_by(result) - set(gone) if ":" not in key)
    return Pulled(names, lost_notes(delta.lost), last, error, delta.lost, bound=list(bindings))


def lost_notes(lost: dict[str, str]) -> list[str]:
    return [
        f"Could not bring back {repr(key) if key.isidentifier() else variables.display_name(key)} "
        f"({reason}). Use it in the cell that makes it, or turn it into plain data there."
        for key, reason in lost.items()
        if not key.startswith("<")
    ]


def copy_of_result(
    inputs: dict[str, Any], result: dict[str, Any], blobs: Blobs, live: Namespace
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values that the job assigned or changed, on objects of their own, and those lost."""
    private: Namespace = {"__name__": "__main__", "__builtins__": __builtins__}
    with redirect_stdout(StringIO()):
        loaded, originals = load_inputs(inputs, blobs, private, _reusable(live, result))
    with applied(result, blobs, private, originals) as delta:
        private |= {
            key: value for key, value in (loaded | delta.values).items() if key.isidentifier()
        }
        values = {key: loaded[key] for key in result["touched"] if key in loaded} | delta.values
        return {key: value for key, value in values.items() if ":" not in key}, delta.lost
