"""Carries settings and random generators to a job, and the job's changes to them back.

They come in groups, each of which exists once its module is imported. A job sets a group at that
moment, and never imports a library for the sake of its settings.
"""

import importlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NotRequired, TypedDict

import cloudpickle

from ...debug import note_swallowed, suppress
from ...store.blobs import digest_of
from .. import libraries
from ..importing import after_import
from . import seed_calls, seeding, stdlib

# By group and key. Values stay pickled until their library is imported: loading one may import it.
Encoded = dict[str, dict[str, bytes]]

ELSEWHERE = "elsewhere"  # an empty group among those sent: the notebook is on another machine
_PLACES = {"cwd": "the working folder", "path": "sys.path"}

_ALL = stdlib.GROUPS | {seed_calls.GROUP: seed_calls.SETTINGS}
_ALL |= {name: group for each in libraries.ALL for name, group in each.settings.items()}
GENERATORS = [name for name, group in _ALL.items() if group.reseed]
# Generators are set last, since setting another group may import code that draws from one.
GROUPS = {name: _ALL[name] for name in sorted(_ALL, key=GENERATORS.__contains__)}


class Changes(TypedDict):
    """What a job changed. It is stored with the result."""

    aspects: Encoded  # the groups
    environment: dict[str, str | None]
    held_back: NotRequired[list[str]]  # what it changed that means nothing on another machine


def _encode(value: object) -> bytes | None:
    with suppress(Exception):
        if b"__main__" not in (data := pickle.dumps(value)):
            return data
    with suppress(Exception):
        return cloudpickle.dumps(value)  # such as a lambda that formats floats
    return None


def _read(name: str) -> dict[str, bytes] | None:
    """None if this version of the library keeps them in another way, which stops no submit."""
    group = GROUPS[name]
    try:
        values = group.read(sys.modules[group.module])
    except Exception as error:
        note_swallowed(error)
        return None
    return {key: data for key in sorted(values) if (data := _encode(values[key])) is not None}


def read_all(names: Iterable[str] = GROUPS) -> Encoded:
    """Those of these groups that exist in this process."""
    found = {name: _read(name) for name in names if sys.modules.get(GROUPS[name].module)}
    return {name: encoded for name, encoded in found.items() if encoded is not None}


def write(name: str, encoded: dict[str, bytes]) -> None:
    """Set only the values that differ: setting some has effects of its own."""
    group, present = GROUPS[name], _read(name) or {}
    values = {key: pickle.loads(data) for key, data in encoded.items() if present.get(key) != data}
    if values:
        group.write(sys.modules[group.module], values)


def _branch(name: str, label: str, is_seeded: bool) -> None:
    """Move a generator to another stream, which depends only on its state and on `label`.

    A seeded one stays so, and so does one that is not.
    """
    if not is_seeded:
        seeding.restart(name, label)
        return
    group = GROUPS[name]
    assert group.reseed
    module = sys.modules[group.module]
    state = repr(group.read(module))
    seed = int(digest_of([state.encode(), label.encode()])[:15], 16)
    group.reseed(module, seed)
    seed_calls.note_chosen(seed)


def branch_generators(names: Sequence[str] = GENERATORS) -> Encoded:
    """The job has taken the notebook's streams; give the notebook others. Returns their states.

    Otherwise the notebook's next draws, or a second job's, would repeat the job's.
    """
    for name in read_all(names):
        _branch(name, "notebook", seeding.is_seeded(name))
    return read_all(names)


def digests_of_generators() -> dict[str, str]:
    return {name: digest_of(values.values()) for name, values in read_all(GENERATORS).items()}


def part_generators(names: Iterable[str]) -> None:
    """A job's ranks ended on different streams of these, so the next job's must differ too."""
    for name in read_all(set(names).intersection(GENERATORS)):
        if seeding.is_seeded(name):
            seeding.restart(name, "parted")


class JobSettings:
    """In a job: sets each group once its library is loaded, and notes how it stood then."""

    def __init__(self, sent: Encoded) -> None:
        self._sent = sent
        self._inherited: Encoded = {}
        self._before: Encoded = {}
        self._environment: dict[str, str] = {}
        self._inherited_environment: dict[str, str | None] = {}
        self._notebooks_path: list[str] = []

    def prepare(self, choose_path: Callable[[list[str]], list[str]]) -> None:
        """Set what loading the inputs depends on. `choose_path` adapts the notebook's sys.path."""
        process = self._sent["process"]
        self._notebooks_path = pickle.loads(process["path"])
        process["path"] = pickle.dumps(choose_path(self._notebooks_path))
        write("process", process)
        write(seed_calls.GROUP, self._sent.get(seed_calls.GROUP, {}))

    @property
    def knows_seeds(self) -> bool:
        """False for a job that an older release stored. All its generators count as seeded."""
        return seed_calls.GROUP in self._sent

    def enter(
        self,
        inherited: Changes | None = None,
        stream: str | None = None,
        rank: int = 0,
        parted: Sequence[str] = (),
    ) -> None:
        """Set the rest. `inherited` are a parent job's changes. `stream` names a sweep's task.

        `parted` are the generators of which the parent's ranks ended on different streams.
        """
        self._environment = dict(os.environ)
        self._inherited = inherited["aspects"] if inherited else {}
        for name, group in GROUPS.items():
            after_import(group.module, partial(self._enter_group, name))
            if name in GENERATORS:
                after_import(group.module, partial(self._separate, name, stream, rank, parted))
        self._inherited_environment = inherited["environment"] if inherited else {}
        set_environment(self._inherited_environment)

    def _enter_group(self, name: str, module: object) -> None:
        if name in self._sent:
            write(name, self._sent[name])
        before = _read(name)
        if before is None:
            return
        self._before[name] = before
        if self._inherited.get(name):
            write(name, self._inherited[name])

    def _separate(
        self, name: str, stream: str | None, rank: int, parted: Sequence[str], module: object
    ) -> None:
        """Each task has a stream of its own. So has each rank, unless the notebook seeded it."""
        if name not in self._before:
            return
        if name in parted:
            part_generators([name])
        if stream is None and not rank:
            return
        is_seeded = not self.knows_seeds or seeding.is_seeded(name)
        if stream is not None:
            _branch(name, stream, is_seeded)
        if rank and not is_seeded:
            seeding.restart(name, f"rank {rank}")

    def restart(self) -> None:
        """What %%everywhere cells have set is not the job's doing, and does not go back."""
        self._environment = dict(os.environ)
        for name, before in self._before.items():
            handed_on = self._inherited.get(name, {})  # a parent's changes still go back
            now = {key: data for key, data in (_read(name) or {}).items() if key not in handed_on}
            self._before[name] = now | {key: before[key] for key in handed_on if key in before}

    def changes(self, travels: Callable[[str, str | None], bool]) -> Changes:
        """`travels` says which environment variables may go back, by their names and new values."""
        groups = dict(self._inherited)
        for name, before in self._before.items():
            now = _read(name) or {}
            groups[name] = {key: data for key, data in now.items() if before.get(key) != data}
        if "path" in groups["process"]:
            groups["process"]["path"] = pickle.dumps(self._edited_path())
        names = self._environment.keys() | os.environ.keys()
        names = {name for name in names if self._environment.get(name) != os.environ.get(name)}
        environment = {
            name: os.environ.get(name)
            for name in names | self._inherited_environment.keys()
            if travels(name, os.environ.get(name))
        }
        held_back = self._hold_back(groups, environment) if ELSEWHERE in self._sent else []
        changed = {name: values for name, values in groups.items() if values}
        changes = Changes(aspects=changed, environment=environment)
        if held_back:
            changes["held_back"] = held_back
        return changes

    def _hold_back(self, groups: Encoded, environment: dict[str, str | None]) -> list[str]:
        """Take out, and name, the changes that would put this machine's paths in the notebook."""
        names = [words for key, words in _PLACES.items() if groups["process"].pop(key, None)]
        for name, value in list(environment.items()):
            entries = set(self._environment.get(name, "").split(os.pathsep)) - {""}
            if name.endswith("PATH") and entries & set((value or "").split(os.pathsep)):
                del environment[name]  # a search path that the cell has extended
                names.append(name)
        handlers = groups.get("logging", {}).get("handlers")
        if handlers and any(isinstance(target, str) for target, *_ in pickle.loads(handlers)):
            del groups["logging"]["handlers"]
            names.append("the root logger's handlers")
        return names

    def _edited_path(self) -> list[str]:
        """The notebook's sys.path with only the cell's own edits: an image has another path."""
        before = pickle.loads(self._before["process"]["path"])
        first = [each for each in sys.path[:1] if each not in before]
        added = [each for each in sys.path[1:] if each not in before]
        kept = [each for each in self._notebooks_path if each in sys.path or each not in before]
        return first + kept + added


def set_environment(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in changes:
        time.tzset()


def apply_changes(changes: Changes, sent: Encoded, branched: Encoded) -> list[str]:
    """Apply a job's changes to the notebook, and return notes on those that failed.

    A generator that the notebook has not used since it branched goes on from where the job left
    it. One that it has used is left alone.
    """
    notes = []
    if held_back := changes.get("held_back"):
        notes.append(
            f"The job's changes to {', '.join(held_back)} name paths on its host. They are not "
            "made here, or in later jobs."
        )
    set_environment(changes["environment"])
    now = read_all(branched)
    groups = {name: sent[name] for name in branched} | changes["aspects"]
    for name, values in groups.items():
        if name in branched and now.get(name) != branched[name]:
            continue
        try:
            importlib.import_module(GROUPS[name].module)
            write(name, values)
        except ImportError:
            continue  # only the job has this library
        except Exception as error:
            notes.append(f"The job's {name} settings could not be applied here: {error}")
    return notes
