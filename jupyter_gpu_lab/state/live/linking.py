"""Tells the reader of a graph which of its new objects are to go in the table, and in what order.

A pickle numbers more than the variables hold: the state that `__getstate__` has just made, or the
list that `__setstate__` copies and drops. A patch to such an object would change nothing, with no
error. So each side keeps only those that it meets again when it pickles the values a second time.
What is left out counts as part of the object that holds it.
"""

from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType
from typing import Any

from ...garbage import collector_paused
from ...store.blobs import digest_of
from ..analysis.code import is_importable
from ..chaining import ParentEntry, parent_entry
from ..context import Namespace
from ..pickling.graph import GraphWriter, Originals
from ..records import LAST
from ..reducers.instances import attributes_of
from .table import Table
from .walking import Walk

KEY = LAST  # no exchange has a last expression, and a pull hands that to its caller


def append_links(graph: GraphWriter, table: Table, values: list[Any], patched: list[Any]) -> list:
    """End the graph with a list of its lasting objects, which is returned, and of its regions.

    The regions are those of the graph's memory once it has been stored.
    """
    written = graph.numbers()
    lasting = _lasting(graph.context.namespace, table, values, patched)
    objects = [value for address, value in lasting.items() if address in written]
    graph.measure()
    graph.add(KEY, parent_entry({}, Originals(objects, graph.context.memory.regions)))
    graph.measure()
    return objects


def read_links(
    entry: ParentEntry, namespace: Namespace, table: Table, values: list[Any], patched: list[Any]
) -> Originals:
    """The reader's copies, with None for those that do not last. Run the patches first."""
    _, objects, regions = entry
    lasting = _lasting(namespace, table, values, patched)
    is_kept = lambda value: id(value) in lasting or id(value) in table.known  # noqa: E731
    return Originals([value if is_kept(value) else None for value in objects], regions)


def gaps_in(new: Originals) -> list[int]:
    return [position for position, value in enumerate(new.objects) if value is None]


def without(new: Originals, gaps: Iterable[int]) -> Originals:
    objects = list(new.objects)
    for position in gaps:
        objects[position] = None
    return Originals(objects, new.regions)


def outline_of(new: Originals) -> str:
    """Equal for two ranks whose objects can be paired by position."""
    kinds = [type(value).__qualname__ for value in new.objects]
    return digest_of([repr((kinds, [region.size for region in new.regions])).encode()])


def _lasting(
    namespace: Namespace, table: Table, values: list[Any], patched: list[Any]
) -> dict[int, Any]:
    """By id, what the values hold that is new and can change."""
    with collector_paused():
        met = Walk(namespace, table.known, patched).through([*values, *patched]).met
        kinds = set(filter(table.may_change, set(map(type, met.values()))))
        with_attributes = {kind for kind in kinds if kind.__dictoffset__}
        # An object's `__dict__` is pickled as its state, and copied into the new object's.
        scopes = {id(attributes_of(each)) for each in met.values() if type(each) in with_attributes}
        scopes -= set(map(id, values))
        by_name = {kind for kind in kinds if issubclass(kind, type | FunctionType)}
        return {
            address: value
            for address, value in met.items()
            if (kind := type(value)) in kinds
            and kind is not BuiltinFunctionType
            and not (kind is dict and address in scopes)
            and not (kind in by_name and is_importable(value))
        }
