"""Carries the aspects to a job, and the job's changes to them back."""

import importlib
import os
import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cloudpickle

from ...debug import suppress
from ...store.blobs import digest_of
from ..importing import after_import
from .stdlib import ASPECTS

# Values stay pickled until their library is imported, since loading one may import it.
Encoded = dict[str, dict[str, bytes]]
GENERATORS = [name for name, aspect in ASPECTS.items() if aspect.reseed]


def _encode(value: object) -> bytes | None:
    with suppress(Exception):
        if b"__main__" not in (data := pickle.dumps(value)):
            return data
    with suppress(Exception):
        return cloudpickle.dumps(value)  # such as a lambda that formats floats
    return None


def _read(name: str) -> dict[str, bytes]:
    aspect = ASPECTS[name]
    values = aspect.read(sys.modules[aspect.module])
    return {key: data for key in sorted(values) if (data := _encode(values[key])) is not None}


def read_all(names: Any = ASPECTS) -> Encoded:
    return {name: _read(name) for name in names if sys.modules.get(ASPECTS[name].module)}


def _write(name: str, encoded: dict[str, bytes]) -> None:
    aspect, present = ASPECTS[name], _read(name)
    if values := {k: pickle.loads(data) for k, data in encoded.items() if present.get(k) != data}:
        aspect.write(sys.modules[aspect.module], values)


def _branch(name: str, label: str) -> None:
    """Move a generator to another stream, which depends only on its state and on `label`."""
    aspect = ASPECTS[name]
    assert aspect.reseed
    state = repr(aspect.read(module := sys.modules[aspect.module]))
    aspect.reseed(module, int(digest_of([state.encode(), label.encode()])[:15], 16))


def branch_generators() -> Encoded:
    """The job has taken the notebook's streams; give the notebook others. Returns their states."""
    for name in read_all(GENERATORS):
        _branch(name, "notebook")
    return read_all(GENERATORS)


class JobSurroundings:
    """Sets each aspect once its library is loaded, and notes how it stood then."""

    def __init__(self, sent: Encoded) -> None:
        self._sent = sent
        self._before: Encoded = {}
        self._environment: dict[str, str] = {}

    def prepare(self, choose_path: Callable[[list[str]], list[str]]) -> None:
        """Set what loading the inputs depends on. `choose_path` adapts the notebook's sys.path."""
        process = self._sent["process"]
        self._path = pickle.loads(process["path"])
        process["path"] = pickle.dumps(choose_path(self._path))
        _write("process", process)

    def enter(self, inherited: dict[str, Any] | None = None, stream: str | None = None) -> None:
        """`inherited` are a parent job's changes. `stream` names a sweep's task."""
        self._environment = dict(os.environ)
        aspects = inherited["aspects"] if inherited else {}
        for name, aspect in ASPECTS.items():
            after_import(aspect.module, partial(self._enter, name, aspects.get(name), stream))
        self._inherited: Encoded = aspects
        _set_environment(inherited["environment"] if inherited else {})

    def _enter(self, name: str, inherited: dict | None, stream: str | None, _: object) -> None:
        if name in self._sent:
            _write(name, self._sent[name])
        self._before[name] = _read(name)
        if inherited:
            _write(name, inherited)
        if stream is not None and name in GENERATORS:
            _branch(name, stream)

    def changes(self, travels: Callable[[str], bool]) -> dict[str, Any]:
        """`travels` says which environment variables may go back."""
        aspects = dict(self._inherited)
        for name, before in self._before.items():
            aspects[name] = {k: data for k, data in _read(name).items() if before.get(k) != data}
        if "path" in aspects["process"]:  # only the cell's own edits: an image has another path
            before_path = pickle.loads(self._before["process"]["path"])
            first = [each for each in sys.path[:1] if each not in before_path]
            added = [each for each in sys.path[1:] if each not in before_path]
            kept = [each for each in self._path if each in sys.path or each not in before_path]
            aspects["process"]["path"] = pickle.dumps(first + kept + added)
        environment = {
            name: os.environ.get(name)
            for name in self._environment.keys() | os.environ.keys()
            if self._environment.get(name) != os.environ.get(name) and travels(name)
        }
        return {"aspects": {n: v for n, v in aspects.items() if v}, "environment": environment}


def _set_environment(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in changes:
        time.tzset()


def apply_changes(changes: dict[str, Any], lent: Encoded, branched: Encoded) -> list[str]:
    """Apply a job's changes to the notebook, and return notes on those that failed.

    A generator that the notebook has not used since it branched goes on from where the job left
    it. One that it has used is left alone.
    """
    notes = []
    _set_environment(changes["environment"])
    now = read_all(branched)
    aspects = {name: lent[name] for name in branched} | changes["aspects"]
    for name, values in aspects.items():
        if name in branched and now.get(name) != branched[name]:
            continue
        try:
            importlib.import_module(ASPECTS[name].module)
            _write(name, values)
        except ImportError:
            continue  # only the job has this library
        except Exception as error:
            notes.append(f"The job's {name} settings could not be applied here: {error}")
    return notes
