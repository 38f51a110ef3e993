"""A progress bar for transfers that turn out to be long."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..resources import format_size
from ..store.blobs import Blobs, Progress
from . import notebook

QUIET_SECONDS = 1.0
_WIDTH = 30


@contextmanager
def progress_bar(blobs: Blobs, verb: str, total: int) -> Iterator[None]:
    """Shows the bytes that `blobs` moves inside the block, if that takes over QUIET_SECONDS."""
    with progress_of(verb, total) as blobs.progress:
        yield


@contextmanager
def progress_of(verb: str, total: int) -> Iterator[Progress]:
    """The same for any transfer, which tells the function given of each piece's size."""
    display_id = os.urandom(8).hex()
    done = 0
    shown = False
    due = time.monotonic() + QUIET_SECONDS

    def draw(text: str) -> None:
        if notebook.has_display():
            notebook.say(text, display_id, update=shown)
        elif sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    def advance(size: int) -> None:
        nonlocal done, shown, due
        done = min(done + size, total)
        if time.monotonic() >= due:
            bar = ("█" * (_WIDTH * done // max(total, 1))).ljust(_WIDTH, "░")
            draw(f"{verb} {bar} {format_size(done)} of {format_size(total)}")
            shown, due = True, time.monotonic() + 0.2

    try:
        yield advance
    finally:
        if shown:
            draw("")
