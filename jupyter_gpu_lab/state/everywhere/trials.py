"""Pickles a value only to see what comes of it."""

from typing import Any, NamedTuple

from ...garbage import collector_paused
from .. import references
from ..context import Context, Namespace
from ..pickling.graph import GraphWriter
from ..pickling.pickler import fixture_numbers, why_unpicklable


class Trial(NamedTuple):
    """What came of pickling a value."""

    fault: str | None
    size: int
    context: Context


def try_pickling(value: Any, namespace: Namespace, numbers: dict[int, int]) -> Trial:
    """`numbers` are those of the made objects that it may refer to."""
    with references.suspended():
        context = Context(namespace, known=numbers | fixture_numbers(namespace))
    graph = GraphWriter(context)
    try:
        with collector_paused():
            graph.add("", value)
    except Exception as error:
        return Trial(why_unpicklable(error), 0, context)
    return Trial(None, graph.measure(), context)
