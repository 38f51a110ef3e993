"""Spares the garbage collector a search of what a job's processes keep to their end."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def as_permanent() -> Iterator[None]:
    """Keep the collector off what has been made by the end of the block.

    Imports make little garbage, and searching their objects takes a tenth of a job's start.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
