"""Spares the garbage collector searches that would find nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For imports, and for work on millions of objects, which collections would make quadratic."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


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
