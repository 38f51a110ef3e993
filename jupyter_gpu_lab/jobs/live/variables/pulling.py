"""`%alloc pull`: brings variables from the live workers, or from what they stored as they ended."""

import marshal
import os
from base64 import b64decode
from collections.abc import Collection
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, cast

from ....errors import ConflictError, JobError, OptionError, suggest
from ....state.analysis import variables
from ....state.context import MISSING
from ....state.live import linking
from ....state.live.places import CHANGES, WHOLE, Exchange, Stored
from ....state.live.table import Numbers, Table
from ....state.live.walking import simple_digests
from ....state.memory import StoredRegions
from ....state.pickling.graph import Originals
from ....state.pull import Piecemeal, Pulled, Scope, lost_notes, pull_in_place
from ....state.ranks.reading import read_result
from ....state.ranks.records import differing_in
from ....state.records import Inputs, Result, is_in_module
from ....state.settings import transfer
from ....state.submitted import Submitted, digests_of, keys_changed_by
from ....store.blobs import Blobs
from ... import everywhere, hardware, notebook
from ...progress import progress_bar
from . import watching
from .mirror import Mirror, is_data, listed

if TYPE_CHECKING:
    from ..workers import Workers

_STORING_SECONDS = 600
_OUTPUTS = {"_", "__", "___", "_exit_code"}  # each side has its own


class _Shared(Submitted):
    """A table, in the place of a job's inputs. We have checked for conflicts already."""

    def __init__(self, mirror: Mirror, table: Table) -> None:
        super().__init__(mirror.namespace, cast(Any, None), dict(mirror.bound), set(), {})
        self._table = table

    def originals(self) -> Originals:
        return self._table.originals()


def pull(workers: "Workers | None", names: list[str], force: bool) -> None:
    if workers is None:
        raise JobError(
            "This notebook has no live workers. `%%submit --live` starts them, in an allocation. "
            "For a job's results, use `%jobs pull`."
        )
    mirror = watching.mirror_of(workers)
    watching.note_live_cell()
    if not workers.is_open():
        stored = _stored_by(mirror)
        keys = _keys_named(names, stored["names"]) if names else newer_in(mirror)
        _pull_stored(mirror, stored, keys, force)
        return
    mirror.meet()
    earlier = watching.mirrors[0]
    stored = earlier.stored() if earlier is not mirror else None  # type: ignore[assignment]
    known = mirror.held.union(stored["names"] if stored else ())
    keys = _keys_named(names, known) if names else newer_in(mirror)
    if stored:
        older = keys.intersection(stored["changed"]) - earlier.pulled_after_end
        older = (older - mirror.changed_there(older).keys) | (keys - mirror.held)
        if older:
            _pull_stored(earlier, stored, older, force)
            mirror.note_plain_code(None)
            if not (keys := keys - older):
                return
    _pull_live(mirror, keys, force)
    if not names:
        _pull_settings(mirror)


def newer_in(mirror: Mirror) -> set[str]:
    """The keys that the workers have changed or that the notebook lacks, or those before them."""
    held: set[str] = set()
    changed: set[str] = set()
    for each in watching.mirrors:
        if each is mirror and mirror.workers.is_open():
            mirror.meet()
            held |= mirror.held
            changed |= mirror.changed_there(mirror.held).keys
        elif stored := each.stored():
            names = set(stored["changed"]) - each.pulled_after_end
            if each is mirror:
                held.update(stored["names"])
            elif not mirror.workers.is_open():
                continue
            changed |= names if each is mirror else names - mirror.held
    lacking = {key for key in held if not is_in_module(key) and key not in mirror.namespace}
    return (changed | (lacking - mirror.deleted)) - _OUTPUTS


def _keys_named(names: list[str], held: Collection[str]) -> set[str]:
    """A module's name stands for its variables too."""
    keys = {variables.display_name(key): key for key in held}
    for name in names:
        if name not in keys:
            own = [key for key in held if not is_in_module(key) and key not in _OUTPUTS]
            hint = suggest(name, keys) or f" They have {listed(own, most=20) or 'no variables'}."
            raise OptionError(f"Nothing was pulled: the live workers have no {name!r}.{hint}")
    values = map(notebook.namespace().get, names)
    modules = tuple(f"{value.__name__}:" for value in values if type(value) is ModuleType)
    return {keys[name] for name in names} | {key for key in held if key.startswith(modules)}


def _changed_here(mirror: Mirror) -> tuple[Numbers, set[int]]:
    """What the notebook has changed in place, and those of them that no patch could repeat."""
    if (view := mirror.changed_here()) is None:
        return Numbers(), set()
    view.compare()
    return view.changed, view.changes.replaced


def _own(mirror: Mirror, keys: set[str], origins: dict[str, str | None]) -> set[str]:
    """Those that the notebook has bound anew, to a value that a pull would lose.

    Not what %%everywhere has made on both sides, or a restarted kernel has made as it was sent.
    """
    cells = everywhere.cells_of(notebook.shell())
    made = {n: v for cell in (cells.all if cells else ()) for n, v in cell.made.names.items()}
    values = {key: mirror.lookup(key) for key in keys - mirror.bound.keys()}
    own = {
        key
        for key, value in values.items()
        if value is not MISSING and value is not made.get(key, MISSING) and not is_in_module(key)
    }
    digests = digests_of(mirror.namespace, own & origins.keys(), mirror.namespace)
    return own - {key for key, digest in digests.items() if digest and digest == origins[key]}


def _on_replaced(mirror: Mirror, before: dict[str, Any]) -> list[str]:
    """`before` has the values that the names had, which the workers never shared."""
    replaced = [
        key
        for key, value in before.items()
        if is_data(value) and not isinstance(value, type | FunctionType)
        if value is not MISSING and value is not mirror.lookup(key)
    ]
    note = (
        f"The notebook's {listed(replaced)} was replaced, not updated in place. "
        "Anything else that holds the old one is out of date."
    )
    return [note] if replaced else []


def _refuse(clashes: set[str], asked: set[str]) -> None:
    if clashes:
        error = ConflictError(
            f"Nothing was pulled: the notebook has changed {listed(clashes)} too, or made it anew. "
            f"To overwrite that, run `%alloc pull --force {listed(asked, ' ', 99)}`."
        )
        error.names = sorted(clashes)
        raise error


def _pull_live(mirror: Mirror, keys: set[str], force: bool) -> None:
    if not keys:
        notebook.say("The live workers have no variable that is newer than the notebook's.")
        return
    ours, replaced = _changed_here(mirror)
    touched = mirror.holders_of(ours)
    if not force:
        own = _own(mirror, keys, mirror.origins)
        simple = simple_digests({key: mirror.lookup(key) for key in own}, mirror.namespace).keys()
        _refuse((keys & touched) | (own - simple) | mirror.changed_there(simple).keys, keys)
    exchange = Exchange(mirror.workers.attempt, os.urandom(6).hex())
    try:
        answers = mirror.ask(
            "collect",
            exchange=exchange.name,
            keys=sorted(keys),
            present=variables.user_names(mirror.namespace),
            overwrite=(ours if force else Numbers()).to_json(),
            replaced=sorted(replaced if force else ()),
        )
        result = _read(exchange, mirror)
        if not force:
            patched = Numbers.from_json(answers[0]["patched"]).objects
            theirs = Numbers(patched, set(result["regions"]))
            _refuse(touched & mirror.holders_of(theirs), keys)
        unshared = {key: mirror.lookup(key) for key in keys - mirror.bound.keys()}
        done = _apply(mirror, mirror.table, result, exchange.blobs(), Scope())
        done.notes += _on_replaced(mirror, unshared)
        digests = _digests_of(result, exchange.blobs())
    finally:
        exchange.remove()
    _settle(mirror, result, done, answers, digests)
    _report(result, done, keys, "the live workers")


def _pull_settings(mirror: Mirror) -> None:
    """Rank 0's, with its random generators. A group that the notebook has changed is left alone."""
    now = transfer.read_all()
    ours = [name for name, values in now.items() if mirror.settings.get(name, values) != values]
    answer = mirror.ask("settings", without=ours)[0]
    changes = transfer.Changes(aspects=marshal.loads(b64decode(answer["changes"])), environment={})
    for note in transfer.apply_changes(changes, {}, {}):
        notebook.warn(note)
    mirror.settings |= transfer.read_all(changes["aspects"])


def _read(exchange: Exchange, mirror: Mirror) -> Result:
    present = dict.fromkeys(variables.user_names(mirror.namespace))
    inputs = cast(Inputs, {"graph": {"keys": []}, "not_sent": present})
    if (result := read_result(exchange.records, inputs)) is None:
        raise JobError(f"The live workers' variables are missing from {exchange.records.path}.")
    # The workers keep a value that cannot come, and the notebook keeps its own.
    lost = result["lost"]
    for key in [key for key in lost if key in present]:
        lost[f"the changes to {key}"] = lost.pop(key)
    result["touched"] = [key for key in result["touched"] if key in result["graph"]["keys"]]
    return result


def _apply(mirror: Mirror, table: Table, result: Result, blobs: Blobs, scope: Scope) -> Pulled:
    with progress_bar(blobs, "Pulling", result["size"]):
        done = pull_in_place(_Shared(mirror, table), result, blobs, True, scope)
    everywhere.note_pull(result, done)
    hardware.note_live_pull(mirror.placing_cells, done.bound)
    mirror.placing_cells.clear()
    return done


def _digests_of(result: Result, blobs: Blobs) -> dict[int, str]:
    table = StoredRegions(result["contents"], blobs).table
    return {number: digest for number, (_, digest) in zip(result["regions"], table, strict=True)}


def _settle(
    mirror: Mirror, result: Result, done: Pulled, answers: list[Any], digests: dict[int, str]
) -> None:
    """Put the new objects in both tables, so that the next pull is in place too."""
    table, first = mirror.table, answers[0]
    patched = Numbers.from_json(first["patched"]).objects
    keys = done.keys - done.lost.keys()
    new, starts = Originals(), table.ends
    if done.last:
        values, targets = list(map(mirror.lookup, keys)), [table.objects[n] for n in patched]
        new = linking.read_links(done.last, mirror.namespace, table, values, targets)
    table.forget(Numbers.from_json(first["replaced"]))
    added = table.add(starts, new, is_writer=False)
    table.note(added.objects | patched, digests)
    for key in keys:
        mirror.bind(key)
    mirror.newer.clear()
    mirror.judged |= keys
    mirror.sources.clear()
    mirror.note_new_numbers()
    # Where anything has stayed behind, the workers' objects go on counting as changed.
    is_whole = done.lost.keys() <= result["lost"].keys() and all(a["is_whole"] for a in answers)
    outline = first["outline"] if done.last and is_whole else ""
    numbered = Numbers(set(range(starts[0], table.ends[0])), added.regions)
    mirror.unlinked.add(numbered)
    settled = mirror.ask("settle", outline=outline, starts=starts, gaps=linking.gaps_in(new))
    if all(answer["is_linked"] for answer in settled):
        mirror.unlinked -= numbered
        mirror.note_new_numbers()
    else:  # for these a second copy will do
        kinds = {n: type(table.objects[n]) for n in numbered.objects}
        mirror.let_go(Numbers({n for n in kinds if issubclass(kinds[n], type | FunctionType)}))
    holders = {name for shard in result["rank"]["shards"] for name in shard["holders"]}
    mirror.sharded |= mirror.under(holders) & Numbers(patched)


def _stored_by(mirror: Mirror) -> Stored:
    workers = mirror.workers
    if not workers.has_ended():
        notebook.say("Waiting for the live workers, which are ending, to store their variables.")
        workers.job.wait(_STORING_SECONDS)
    if (stored := mirror.stored()) is None:
        raise workers.ended_error()
    workers.folder.check_has_data()
    return stored


def _pull_stored(mirror: Mirror, stored: Stored, keys: set[str], force: bool) -> None:
    """In place if this kernel still has all the objects that the workers took it to have."""
    if not keys:
        notebook.say("The live workers stored nothing newer than the notebook.")
        return
    if not force and keys <= mirror.pulled_after_end & mirror.bound.keys():
        notebook.say(f"Pulled already: {listed(keys)}. With --force they are pulled again.")
        return
    ours, _ = _changed_here(mirror)
    touched = mirror.holders_of(ours)
    shared, here = Numbers.from_json(stored["shared"]), mirror.table.present()
    is_in_place = stored["kernel"] == mirror.token and not (touched & keys)
    is_in_place &= shared.objects <= here.objects and shared.regions <= here.regions
    is_in_place &= not (keys - mirror.bound.keys()) & mirror.pulled_after_end
    name = CHANGES if is_in_place else WHOLE
    result = _read(Exchange(mirror.workers.attempt, name), mirror)
    if not force:
        own = _own(mirror, keys, {} if stored["kernel"] == mirror.token else stored["origins"])
        same = {key for key in own if _is_same_scalar(mirror.lookup(key), result, key)}
        definitions = {key for key in own if isinstance(mirror.lookup(key), ModuleType)}
        _refuse((keys & touched) | (own - same - definitions), keys)
    blobs = mirror.workers.folder.blobs()
    blobs.written_after = mirror.workers.attempt.end_path()
    wanted = keys & keys_changed_by(result)
    scope = Scope(wanted, piecemeal=mirror.piecemeal.setdefault(name, Piecemeal()))
    table = mirror.table if is_in_place else Table(mirror.namespace)
    unshared = wanted - mirror.bound.keys() if is_in_place else wanted
    before = {key: mirror.lookup(key) for key in unshared}
    done = _apply(mirror, table, result, blobs, scope)
    done.notes += _on_replaced(mirror, before)
    if is_in_place:
        _note_applied(mirror, scope, result, blobs)
    for key in done.keys - done.lost.keys():
        mirror.bind(key)
    mirror.pulled_after_end |= done.keys
    lost = {key: why for key, why in result["lost"].items() if key.rpartition(" ")[2] in keys}
    done.notes += lost_notes({k: why for k, why in lost.items() if k not in done.lost})
    _report(result, done, keys, "what the live workers stored")


def _is_same_scalar(value: Any, result: Result, key: str) -> bool:
    theirs = result["scalars"].get(key, MISSING)
    return type(theirs) is type(value) and theirs == value


def _note_applied(mirror: Mirror, scope: Scope, result: Result, blobs: Blobs) -> None:
    """Or the next pull would take these changes for the notebook's own."""
    assert scope.piecemeal
    progress, table = scope.piecemeal.progress, mirror.table
    digests = _digests_of(result, blobs)
    table.note(
        {table.known[address] for address in progress.targets & table.known.keys()},
        {number: digests[number] for number in progress.regions},
    )


def _report(result: Result, done: Pulled, asked: set[str], source: str) -> None:
    for note in done.notes:
        notebook.warn(note)
    if differing := asked.intersection(differing_in(result)):
        notebook.warn(
            f"The notebook has rank 0's {listed(differing)}, which differs by rank. "
            "Each worker keeps its own."
        )
    if names := {key for key in done.keys - done.lost.keys() if key in asked or ":" not in key}:
        notebook.say(f"Pulled from {source}: {listed(names, most=30)}")
