"""How each of the objects under some variables stood at one time, and the path that leads to it."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...debug import suppress
from ...garbage import collector_paused
from .. import references
from ..context import Namespace
from ..diff.digests import WholeDigests
from .parts import Inspector, Kind, Parts, differing

_MOST_NODES = 100_000  # past this many, an object is taken as a whole


@dataclass
class Node:
    value: Any
    path: str  # as `model._modules['fc']`. It is the same wherever the same code made the object
    kind: Kind
    parts: Parts
    digest: str | None = None  # unless it is open
    device: str | None = field(init=False)  # of an array

    def __post_init__(self) -> None:
        self.device = self.present_device()

    def present_device(self) -> str | None:
        if self.kind is Kind.WHOLE and hasattr(type(self.value), "device"):
            with suppress(Exception):
                return str(self.value.device)
        return None


Nodes = dict[int, Node]  # by the id of the value


def walk(
    roots: Mapping[str, Any], namespace: Namespace, skip: Container[int] = frozenset()
) -> Nodes:
    """`roots` are by path. Breadth first, so that an object gets its shortest path."""
    nodes: Nodes = {}
    todo = deque(roots.items())
    with references.suspended(), collector_paused():
        inspector = Inspector(namespace)
        while todo:
            path, value = todo.popleft()
            if id(value) in nodes or id(value) in skip or not (kind := inspector.kind_of(value)):
                continue
            if kind is Kind.OPEN and len(nodes) > _MOST_NODES:
                kind = Kind.WHOLE
            nodes[id(value)] = node = Node(value, path, kind, inspector.parts_of(value, kind))
            todo.extend(paths_in(node).items())
    return nodes


def paths_in(node: Node) -> dict[str, Any]:
    """Its parts. A key that is not text, such as a hook's id, may differ in another process."""
    paths = {}
    for position, (key, part) in enumerate(node.parts.items()):
        if type(key) is not str:
            paths[f"{node.path}[{position}]"] = part
        elif isinstance(node.value, dict):
            paths[f"{node.path}[{key!r}]"] = part
        else:
            paths[f"{node.path}.{key}"] = part
    return paths


def take_digests(nodes: Nodes, namespace: Namespace) -> None:
    """This reads all their arrays, so it is a step of its own."""
    with references.suspended(), collector_paused():
        digests = WholeDigests(namespace)
        for node in nodes.values():
            if node.kind is not Kind.OPEN:
                node.digest = digests.of(node.value)


def changes_in(nodes: Nodes, namespace: Namespace) -> Nodes:
    """Those that have themselves changed, as they stand now."""
    with references.suspended(), collector_paused():
        inspector = Inspector(namespace)
        now = {
            address: Node(old.value, old.path, old.kind, inspector.parts_of(old.value, old.kind))
            for address, old in nodes.items()
        }
    take_digests(now, namespace)
    return {
        address: node
        for address, node in now.items()
        if node.digest != nodes[address].digest or differing(nodes[address].parts, node.parts)
    }


def note_new_handles(nodes: Nodes, namespace: Namespace) -> bool:
    """A pool may pickle until its first use. Returns whether any of these has become a handle."""
    has_any = False
    with references.suspended():
        inspector = Inspector(namespace)
        for node in nodes.values():
            if node.kind is not Kind.HANDLE and inspector.kind_of(node.value) is Kind.HANDLE:
                visible = inspector.parts_of(node.value, Kind.HANDLE)
                node.parts = {key: node.parts[key] for key in visible if key in node.parts}
                node.kind, has_any = Kind.HANDLE, True
    return has_any


def with_holders(
    nodes: Nodes, addresses: Iterable[int], stops_at: Callable[[Node], bool] = lambda node: False
) -> set[int]:
    """These, and those that hold them at any depth, but not by way of one that it `stops_at`."""
    found = set(addresses)
    holders: dict[int, list[int]] = {}
    for address, node in nodes.items() if found else ():
        for part in node.parts.values():
            holders.setdefault(id(part), []).append(address)
    todo = list(found)
    while todo:
        if not stops_at(nodes[address := todo.pop()]):
            new = set(holders.get(address, ())) - found
            found |= new
            todo += new
    return found


def under(nodes: Nodes, roots: Iterable[Any]) -> Nodes:
    """Those that the roots were, or held."""
    found: Nodes = {}
    todo = list(roots)
    while todo:
        address = id(todo.pop())
        if address in nodes and address not in found:
            found[address] = nodes[address]
            todo += nodes[address].parts.values()
    return found
