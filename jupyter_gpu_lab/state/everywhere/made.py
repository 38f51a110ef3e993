"""What a cell made, noted alike in the kernel and in a job, and what has become of it since."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...debug import suppress
from .. import references
from ..context import Namespace
from . import snapshot
from .parts import Kind, is_builtin_iterator, is_known_by_identity
from .snapshot import Node, Nodes
from .trials import try_pickling


@dataclass
class Made:
    key: str  # the cell's
    names: dict[str, Any] = field(default_factory=dict)  # what it bound
    nodes: Nodes = field(default_factory=dict)  # the new objects
    altered: Nodes = field(default_factory=dict)  # earlier cells' that it changed, as they were

    def label(self, path: str) -> str:
        return f"{self.key} {path}"

    def find(self, path: str) -> Any:
        """Raises KeyError."""
        if path in self.names:
            return self.names[path]
        for node in self.nodes.values():
            if node.path == path:
                return node.value
        raise KeyError(path)

    def labels(self) -> dict[int, str]:
        """By id, for the objects that another may refer to."""
        return {
            address: self.label(node.path)
            for address, node in self.nodes.items()
            if node.kind is Kind.HANDLE or is_known_by_identity(node.value)
        }


def find(made: Sequence[Made], label: str) -> Any:
    """Raises KeyError. After a restart the cell has another key, so then the path must do."""
    key, _, path = label.partition(" ")
    for each in [each for each in made if each.key == key] or reversed(made):
        with suppress(KeyError):
            return each.find(path)
    raise KeyError(label)


def numbers_of(labels: Mapping[int, str]) -> dict[int, int]:
    return {address: references.number_for(label) for address, label in labels.items()}


def all_nodes(made: Iterable[Made]) -> Nodes:
    return {address: node for each in made for address, node in each.nodes.items()}


@dataclass
class Changed:
    """The made objects that have changed, or that hold one that has, by id."""

    to_send: set[int]
    stuck: dict[int, str]  # these cannot be sent, for this reason, so the other side keeps its own

    @classmethod
    def find(cls, made: Sequence[Made], namespace: Namespace, in_job: bool = False) -> "Changed":
        """A connection that the notebook has used is still of use to a job, with a warning. A
        generator that has moved on would only give wrong values: it is `to_send`, and so refused.
        """

        def stays(node: Node) -> bool:
            return node.kind is Kind.HANDLE and (in_job or not is_builtin_iterator(node.value))

        nodes = all_nodes(made)
        changed = snapshot.with_holders(nodes, snapshot.changes_in(nodes, namespace), stays)
        if snapshot.note_new_handles({address: nodes[address] for address in changed}, namespace):
            changed = snapshot.with_holders(nodes, snapshot.changes_in(nodes, namespace), stays)
        self = cls({address for address in changed if not stays(nodes[address])}, {})
        for address in changed - self.to_send:
            reason = type(nodes[address].value).__name__
            self.stuck |= dict.fromkeys(snapshot.with_holders(nodes, [address]), reason)
        self._keep_unsendable(made, nodes, namespace)
        return self

    def _keep_unsendable(self, made: Sequence[Made], nodes: Nodes, namespace: Namespace) -> None:
        """Such as an object that opens its connection when it is first used."""
        roots = [value for each in made for value in each.names.values()]
        labels = {a: label for each in made for a, label in each.labels().items()}
        numbers = numbers_of({a: label for a, label in labels.items() if a not in self.to_send})
        for value in [each for each in roots if id(each) in self.to_send]:
            inside = self.to_send & snapshot.under(nodes, [value]).keys()
            if any(nodes[address].kind is Kind.HANDLE for address in inside):
                continue
            if fault := try_pickling(value, namespace, numbers).fault:
                self.to_send.discard(id(value))
                self.stuck[id(value)] = fault


class Recorder:
    """Start it just before a cell runs, and `finish` it just after."""

    def __init__(self, namespace: Namespace, earlier: Sequence[Made]) -> None:
        self._namespace, self._earlier = namespace, earlier
        nodes = all_nodes(earlier)
        changed = Changed.find(earlier, namespace)
        self.changed = changed.to_send
        not_intact = changed.to_send | changed.stuck.keys()
        self._intact = {a: node for a, node in nodes.items() if a not in not_intact}
        self._not_inputs = nodes.keys() - self.changed
        self.inputs: Nodes = {}  # as they stood before the cell
        self.changed_inputs: Nodes = {}  # as it left them

    def start(self, inputs: Mapping[str, Any], with_arrays: bool) -> None:
        """Only `with_arrays` is a change seen in an input that is not open."""
        self.inputs = snapshot.walk(inputs, self._namespace, skip=self._not_inputs)
        self._watched = {
            address: node
            for address, node in self.inputs.items()
            if with_arrays or node.kind is Kind.OPEN
        }
        snapshot.take_digests(self._watched, self._namespace)

    def finish(self, key: str, names: dict[str, Any]) -> Made:
        """What it did to the objects of earlier such cells is part of how those were made."""
        self.changed_inputs = snapshot.changes_in(self._watched, self._namespace)
        remade = snapshot.changes_in(self._intact, self._namespace)
        for each in self._earlier:
            each.nodes |= {address: remade[address] for address in remade.keys() & each.nodes}
        roots = dict(sorted(names.items()))
        for node in (*self.changed_inputs.values(), *remade.values()):
            roots = roots | snapshot.paths_in(node)
        old = self.inputs.keys() | all_nodes(self._earlier)
        nodes = snapshot.walk(roots, self._namespace, skip=old)
        snapshot.take_digests(nodes, self._namespace)
        return Made(key, names, nodes, {address: self._intact[address] for address in remade})
