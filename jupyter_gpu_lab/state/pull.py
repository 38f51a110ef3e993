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

from ..garbage import collector_paused
from ..store.blobs import Blobs
from . import conflicts, libraries, setup
from .analysis import variables
from .apply import Applied, Undo, all_or_nothing, apply
from .conflicts import Leeway
from .context import MISSING, Namespace
from .load import import_all, load_inputs, read_marshalled
from .pickling.graph import Originals
from .records import ERROR, LAST, SETUP, Inputs, Result, is_in_module, is_variable
from .rewinding import Rewind
from .selection import Progress, Selector
from .settings import transfer
from .submitted import Digests, Submitted, digests_of, keys_changed_by

_CHANGED_ON_BOTH_SIDES = "changed here after the submit, and in the job too"
_NOT_THE_INPUT = "in this kernel is not what the job started from, and would be replaced"


@dataclass
class Reloaded:
    """A job's inputs, loaded by a kernel that does not hold the submitted objects."""

    values: dict[str, Any]  # by key
    originals: Originals
    digests: Digests  # before any change was applied


@dataclass
class Piecemeal:
    """What one pull of some names leaves for the next. The caller keeps it."""

    progress: Progress = field(default_factory=Progress)
    reloaded: Reloaded | None = None
    is_nearly_done: bool = False  # what is left needs none of the objects that were pulled


@dataclass(frozen=True)
class Scope:
    """What to pull. The default is the whole result, in one go."""

    keys: set[str] | None = None  # None is all that is left
    with_sharers: bool = False  # also the names that share objects with those
    piecemeal: Piecemeal | None = None  # needed with `keys`, and after a pull that had them
    leeway: Leeway = field(default_factory=Leeway)
    earlier: Rewind | None = None  # another task's changes to the same objects, to take out first


@dataclass
class Pulled:
    names: list[str]
    notes: list[str]
    last: Any = None  # the cell's last expression, or a function's return value
    error: BaseException | None = None
    lost: dict[str, str] = field(default_factory=dict)
    replaced: list[Any] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)  # with the inputs that a new kernel lacked
    keys: set[str] = field(default_factory=set)  # all that now are as the job left them
    kept: set[str] = field(default_factory=set)  # loop variables that keep the notebook's values
    affected: set[str] = field(default_factory=set)  # not pulled, but they hold some of the changes
    rewind: Rewind = field(default_factory=Rewind)


class _Step:
    """What a scope comes to: its keys, and the function that applies their changes."""

    def __init__(
        self,
        result: Result,
        blobs: Blobs,
        namespace: Namespace,
        sent: dict[str, Any],
        originals: Originals,
        scope: Scope,
    ) -> None:
        self.keys, self.part = keys_changed_by(result), None
        self.apply = partial(apply, result, blobs, namespace, originals)
        self.regions = set(result["regions"])
        if scope.piecemeal:
            selector = Selector(result, blobs, namespace, sent, originals, scope.piecemeal.progress)
            self.part = selector.select(scope.keys, scope.with_sharers)
            self.keys, self.regions = self.part.keys, self.part.regions
            self.apply = partial(selector.apply, self.part)


def pull_in_place(
    submitted: Submitted, result: Result, blobs: Blobs, force: bool, scope: Scope | None = None
) -> Pulled:
    """Apply a result to the very objects that were submitted."""
    namespace, scope = submitted.namespace, scope or Scope()

    def settle(keys: set[str]) -> set[str]:
        clashes = [] if force else submitted.conflicts(result, keys)
        known = scope.leeway.digests
        now = digests_of(namespace, known.keys() & set(clashes), namespace)
        clashes = [key for key in clashes if key not in now or now[key] not in known[key]]
        return conflicts.settle(
            clashes, _CHANGED_ON_BOTH_SIDES, result, namespace, submitted.values, scope.leeway
        )

    done = scope.piecemeal.progress.keys if scope.piecemeal else set()
    asked = scope.keys or keys_changed_by(result) - done
    earlier = scope.earlier or Rewind()
    kept = settle(asked | earlier.keys | earlier.bindings.keys())
    with collector_paused():
        originals = submitted.originals()
    step = _Step(result, blobs, namespace, submitted.values, originals, scope)
    if step.part:
        kept |= settle(step.part.unchecked | (step.keys - asked - set(result["touched"])))
    with all_or_nothing(result) as rewound:
        earlier.run(namespace, rewound)
        with step.apply() as applied:
            touched = step.keys.intersection(result["touched"])
            rewind = Rewind.of(applied, touched, [originals.regions[n] for n in step.regions])
            bindings = _new_bindings(submitted.values, result, applied)
            replaced = [originals.objects[n] for n in read_marshalled(blobs, result["replaced"])]
            left_out = (keys_changed_by(result) - step.keys) | kept
            bindings = {key: value for key, value in bindings.items() if key not in left_out}
            _rebind_aliases(submitted, result, replaced, bindings)
            rewind.note_bindings(step.keys - kept, namespace, submitted.values, earlier)
            # What only the earlier task assigned is no part of this one's result.
            for key in earlier.bindings.keys() - step.keys - kept:
                bindings[key] = earlier.bindings[key]
            pulled = _bind(namespace, bindings, result, applied, step.keys - kept)
    pulled.kept, pulled.rewind = kept, rewind
    if step.part:
        pulled.affected = step.part.affected
        rewind.keys |= pulled.affected
    if scope.keys is None:
        pulled.notes += setup.accept(applied.values.get(SETUP), namespace)
        changes = read_marshalled(blobs, result["surroundings"])
        pulled.notes += transfer.apply_changes(changes, submitted.settings, submitted.branched)
        pulled.replaced = [each for each in replaced if not libraries.is_internal(type(each))]
    return pulled


def pull_as_new(
    inputs: Inputs,
    result: Result,
    blobs: Blobs,
    namespace: Namespace,
    force: bool,
    scope: Scope | None = None,
) -> Pulled:
    """In a kernel that does not hold the submitted objects: load them, then apply the result."""
    scope = scope or Scope()
    reloaded = _reload(inputs, result, blobs, namespace, scope.piecemeal)
    loaded = reloaded.values
    step = _Step(result, blobs, namespace, loaded, reloaded.originals, scope)
    present = step.keys.intersection(variables.user_names(namespace))
    here = digests_of(namespace, () if force else present, namespace)
    with step.apply() as applied:
        bindings = _new_bindings(loaded, result, applied)
        coming = digests_of(bindings, here, namespace)
        clashes = [
            key
            for key, digest in here.items()
            if digest not in (reloaded.digests.get(key, ""), coming[key])
            and digest not in scope.leeway.digests.get(key, ())
        ]
        kept = conflicts.settle(clashes, _NOT_THE_INPUT, result, namespace, loaded, scope.leeway)
        # Pulled functions and methods need the globals that they were sent with.
        lacking = {key for key in loaded if key not in namespace and not is_in_module(key)}
        if step.part and scope.keys:
            lacking &= step.part.needed
        left_out = (keys_changed_by(result) - step.keys) | kept
        bindings = {key: loaded[key] for key in lacking} | bindings
        bindings = {key: value for key, value in bindings.items() if key not in left_out}
        pulled = _bind(namespace, bindings, result, applied, step.keys - kept)
    pulled.kept = kept
    import_all(inputs["imports"])
    if rebound := sorted(present.intersection(result["touched"]) - kept):
        pulled.notes.append(
            f"This kernel does not hold the submitted objects, so {', '.join(rebound)} were "
            "replaced, not updated in place. Anything else that holds the old ones is out of date."
        )
    if scope.keys is None:
        pulled.notes += setup.accept(applied.values.get(SETUP), namespace)
        changes = read_marshalled(blobs, result["surroundings"])
        pulled.notes += transfer.apply_changes(changes, {}, {})
    return pulled


def _reload(
    inputs: Inputs, result: Result, blobs: Blobs, namespace: Namespace, piecemeal: Piecemeal | None
) -> Reloaded:
    if piecemeal and piecemeal.reloaded:
        return piecemeal.reloaded
    with redirect_stdout(StringIO()):
        loaded, originals = load_inputs(inputs, blobs, namespace, _reusable(namespace, result))
    loaded = {key: value for key, value in loaded.items() if is_variable(key)}
    keys = keys_changed_by(result)
    if not piecemeal:  # or a later pull may find other names present
        keys.intersection_update(variables.user_names(namespace))
    reloaded = Reloaded(loaded, originals, digests_of(loaded, keys, namespace))
    if piecemeal:
        piecemeal.reloaded = reloaded
    return reloaded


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


def _bind(
    namespace: Namespace, bindings: Namespace, result: Result, applied: Applied, keys: set[str]
) -> Pulled:
    """`keys` are those of the result's that are being pulled."""
    last, error = bindings.pop(LAST, None), bindings.pop(ERROR, None)
    bindings.pop(SETUP, None)
    # A name whose new value is lost must not go on showing its old one.
    gone = [*result["deleted"], *(key for key in applied.lost if key.isidentifier())]
    gone = [key for key in gone if key in keys or key in applied.lost]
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
    names = sorted(key for key in keys - set(gone) if not is_in_module(key))
    notes = lost_notes(applied.lost)
    return Pulled(names, notes, last, error, applied.lost, bound=list(bindings), keys=keys)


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
    notes = []
    for key, reason in lost.items():
        if key.isidentifier():
            notes.append(
                f"Could not bring back {key!r} ({reason}). Use it in the cell that makes it, "
                "turn it into plain data there, or make it in a %%everywhere cell."
            )
        elif is_variable(key):
            notes.append(
                f"Could not bring back {variables.display_name(key)} ({reason}). "
                "Use it in the cell that makes it, or turn it into plain data there."
            )
    return notes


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
