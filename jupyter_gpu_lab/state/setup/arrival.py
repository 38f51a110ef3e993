"""Keeps what a graph registers in place for as long as that graph loads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...debug import suppress

Undo = Callable[[], object]

undos: ContextVar[list[Undo] | None] = ContextVar("undos", default=None)


@contextmanager
def arriving() -> Iterator[None]:
    """A library may rebuild an object by looking its class up in a registry.

    Whether the set-up then stays is for the caller to say: a pull accepts it, and `result()` does
    not.
    """
    noted: list[Undo] = []
    token = undos.set(noted)
    try:
        yield
    finally:
        undos.reset(token)
        for undo in reversed(noted):
            with suppress(Exception):
                undo()
