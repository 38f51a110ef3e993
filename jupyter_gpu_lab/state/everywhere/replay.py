"""In a job: runs the cells, and binds what they make.

A cell runs as late as it can, just before the job's own code: by then the inputs are on the job's
device, and the tracker has seen them as they were sent. But if an input refers to what a cell made,
as an instance does to its class, that cell runs when the unpickler gets there.
"""

import importlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from ...debug import suppress
from .. import fields, references
from ..analysis import variables
from ..context import MISSING, Namespace
from ..records import is_in_module
from ..references import StandIn
from . import loading, rewinding, settings
from .made import Made, Recorder, find
from .records import SentCell

NOT_YET = object()  # holds a name's place, so that it shows if an earlier job has deleted it


class Replay:
    """Make it before the inputs load. `run` runs a cell's source, and raises if that fails."""

    def __init__(
        self,
        namespace: Namespace,
        point_in: Callable[[list], dict[str, Any]],  # this task's, of a sweep's points
        rank: int,
        run: Callable[[SentCell], None],
        travels: Callable[[str], bool],
    ) -> None:
        self.namespace, self._point_in, self._rank = namespace, point_in, rank
        self._run, self._travels = run, travels
        self.cells: list[SentCell] = []
        self.made: list[Made] = []  # by those that have run
        self.referred: set[int] = set()  # the ids of the made objects that inputs hold
        self.edits = rewinding.Edits()
        self.loader: Any = None  # while the inputs load
        self.is_last_moment = False
        self.has_moved_inputs = False  # to another device, while they were still loading
        self._point: dict[str, Any] = {}
        self._stand_ins: dict[str, StandIn] = {}
        self._claims: dict[str, Any] | None = None  # what the cells' names were bound to by loading
        self._chosen: dict[str, Any] = {}
        self._kept: list[settings.Kept] = []
        loading.listener, references.resolver = self._arrive, self._resolve

    def _arrive(self, loader: Any, cell: SentCell, points: list | None) -> None:
        self.loader = loader
        self.cells.append(cell)
        self._point = self._point_in(points) if points else {}

    def _resolve(self, label: str, namespace: Namespace) -> Any:
        keys = [cell.key for cell in self.cells]
        if (key := label.partition(" ")[0]) in keys:
            self._run_up_to(keys.index(key) + 1)
        value = self._find(label)
        references.numbers[id(value)] = references.number_for(label)
        self.referred.add(id(value))
        return value

    def _find(self, label: str) -> Any:
        if any(made.key == label.partition(" ")[0] for made in self.made):
            with suppress(KeyError):
                return find(self.made, label)
        return self._stand_ins.setdefault(label, StandIn(label))

    def loaded(self) -> None:
        """Call it once the inputs are bound, and before the tracker starts."""
        self.loader = None
        self.edits.forget()
        for cell, made in zip(self.cells, self.made, strict=False):
            self._bind_names(cell, made)
        waiting = [name for cell in self.cells[len(self.made) :] for name in cell.names]
        for name in waiting:
            if not is_in_module(name):
                self.namespace.setdefault(name, NOT_YET)
        self._claims = {name: variables.lookup(self.namespace, name) for name in waiting}

    def finish(self, objects: list[Any], chosen: Collection[str]) -> None:
        """Run the rest. `objects` are the inputs', and `chosen` the names that were chosen anew."""
        self.is_last_moment = True
        self._chosen = {key: variables.lookup(self.namespace, key) for key in chosen}
        for kept in self._kept:  # the notebook's settings have been written over these
            kept.write()
        self._run_up_to(len(self.cells))
        if labels := {id(each): label for label, each in self._stand_ins.items()}:
            real = {address: self._resolve(label, {}) for address, label in labels.items()}
            rewinding.fill_in(objects, lambda each: real.get(id(each), each), self.edits)
        loading.listener = None

    def _run_up_to(self, count: int) -> None:
        for cell in self.cells[len(self.made) : count]:
            made = self._run_one(cell)
            self.made.append(made)
            self._bind_names(cell, made)

    def _run_one(self, cell: SentCell) -> Made:
        namespace = self.namespace
        inputs = {key: self._chosen.get(key, value) for key, value in cell.inputs.items()}
        inputs |= {name: self._find(label) for name, label in cell.borrowed.items()}
        forward = rewinding.rewind(cell.rewinds, self.edits)
        is_swept = self._set_parameters(inputs)
        recorder = Recorder(namespace, self.made)
        recorder.start({key: inputs[key] for key in cell.inputs}, with_arrays=False)
        rewound = settings.Rewinding(cell.settings, self.is_last_moment, self._travels)
        with self._own_variables(inputs, cell.names):
            before = {key: variables.lookup(namespace, key) for key in (*namespace, *inputs)}
            self._run(cell)
            keys = {*variables.user_names(namespace), *inputs, *cell.names}
            now = {key: variables.lookup(namespace, key) for key in keys}
        self._kept.append(rewound.finish(self._rank, is_swept))
        names = {
            key: value
            for key, value in now.items()
            if value is not MISSING and (key in cell.names or value is not before.get(key, MISSING))
        }
        made = recorder.finish(cell.key, names)
        forward()
        if self._claims is None:
            self.has_moved_inputs |= any(
                node.device != node.present_device() for node in recorder.inputs.values()
            )
        return made

    def _set_parameters(self, inputs: dict[str, Any]) -> bool:
        """Give the inputs this task's values. False if it has none for them."""
        swept = {n: value for n, value in fields.variables_in(self._point).items() if n in inputs}
        inputs |= swept
        parts = fields.fields_in(self._point)
        own = {name: self._point[name] for name, each in parts.items() if each.root in inputs}
        fields.set_fields(own, inputs)
        return bool(swept or own)

    @contextmanager
    def _own_variables(self, inputs: dict[str, Any], names: list[str]) -> Iterator[None]:
        """The cell sees its inputs, and none of its own names. Its bindings last for the block.

        Those that are to stay are never undone, as a thread that it has started may read them.
        """
        namespace = self.namespace
        in_modules = list(filter(is_in_module, inputs))
        for key in in_modules:
            importlib.import_module(key.partition(":")[0])
        keys = {*variables.user_names(namespace), *in_modules}
        saved = {key: variables.lookup(namespace, key) for key in keys}
        for key, value in saved.items():
            if value is NOT_YET or (key in names and not is_in_module(key)):
                del namespace[key]
        for key, value in inputs.items():
            variables.bind(namespace, key, value)
        yield
        for key in {*variables.user_names(namespace), *saved}:
            old = saved.get(key, MISSING)
            is_free = old is (MISSING if self._claims is None else NOT_YET)
            if not (is_free and key in names and key in namespace):
                variables.bind(namespace, key, old)
            elif self._claims is not None:
                self._claims[key] = namespace[key]

    def _bind_names(self, cell: SentCell, made: Made) -> None:
        """Not those that a sweep, or the job that this one comes after, has assigned or deleted."""
        for key in cell.names:
            present = variables.lookup(self.namespace, key)
            if self._claims is not None and present is not self._claims[key]:
                continue
            value = made.names.get(key, MISSING if present is NOT_YET else present)
            variables.bind(self.namespace, key, value)
            if self._claims is not None:
                self._claims[key] = value

    def bound(self) -> dict[str, Any]:
        """What the cells made under each name that is theirs."""
        pairs = zip(self.cells, self.made, strict=True)
        return {k: v for cell, made in pairs for k, v in made.names.items() if k in cell.names}
