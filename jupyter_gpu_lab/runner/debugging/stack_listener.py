"""The worker's side of `stacks`: a hidden thread that says where the others are."""

import _thread
import faulthandler
import fcntl
import gc
import json
import linecache
import os
import signal
import sys
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

from ...debug import suppress
from .stacks import SIGNAL, VARIABLE

if TYPE_CHECKING:
    from .stack_reading import RawFrame, RawThread

_START_SECONDS = 5

_notes: int | None = None
_shared: set[str] = set()  # the files whose text is in the notes
_threads_note: dict[str, int] = {}


def listen() -> None:
    """Start the thread. `threading` does not know of it, so code that joins all threads ends."""
    global _notes
    if not (descriptors := os.environ.pop(VARIABLE, "")):
        return
    with suppress(OSError, RuntimeError):  # as when no more threads are allowed
        questions, notes = map(int, descriptors.split(","))
        os.set_inheritable(questions, False)
        os.set_inheritable(notes, False)
        fcntl.fcntl(notes, fcntl.F_SETFL, os.O_APPEND)
        faulthandler.register(SIGNAL, notes)
        _notes = notes
        # It inherits the mask, so that the job's own signals go where they would without it.
        mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {SIGNAL})
        has_begun = threading.Event()
        try:
            _thread.start_new_thread(_answer, (questions, _thread.get_ident(), has_begun))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        has_begun.wait(_START_SECONDS)  # or a script might keep the GIL from it from the start


def watch_cells(shell: Any) -> None:
    """Share the text of each cell that this shell compiles."""
    remember = shell.compile.cache

    def remember_and_share(*arguments: Any, **options: Any) -> str:
        name = remember(*arguments, **options)
        share_sources()
        return name

    shell.compile.cache = remember_and_share


def share_sources() -> None:
    """Give the supervisor the cells' text beforehand, since a stuck worker could not.

    An entry of linecache's with no time of modification has no file behind it.
    """
    entries = {
        name: entry[2]
        for name, entry in list(linecache.cache.items())
        if len(entry) == 4 and entry[1] is None and name not in _shared
    }
    if entries:
        _shared.update(entries)
        _note(sources=entries)


def share_anew() -> None:
    """Drop from the notes the text that linecache no longer has."""
    if _notes is not None and _threads_note and not _shared <= linecache.cache.keys():
        with suppress(OSError):
            os.ftruncate(_notes, 0)
        _shared.clear()
        _note(**_threads_note)
        share_sources()


def _note(**fields: object) -> None:
    if _notes is not None:
        with suppress(OSError):
            os.write(_notes, f"\n{json.dumps(fields)}\n".encode())


def _answer(questions: int, main: int, has_begun: threading.Event) -> None:
    _threads_note.update(listener=_thread.get_native_id(), main=main)
    _note(**_threads_note)
    has_begun.set()
    with suppress(Exception):  # the code may have closed the descriptor
        while asked := os.read(questions, 2**16):
            answer = json.dumps([int(asked.split()[-1]), _threads(main)]).encode() + b"\n"
            while answer:
                answer = answer[os.write(questions, answer) :]


def _threads(main: int) -> list["RawThread"]:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    was_collecting = gc.isenabled()
    gc.disable()  # early releases of 3.11 can deadlock if a collection starts inside this call
    try:
        frames = sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()
    del frames[_thread.get_ident()]
    return [
        {"name": names.get(ident, ""), "is_main": ident == main, "frames": _walk(frame)}
        for ident, frame in frames.items()
    ]


def _walk(frame: FrameType | None) -> list["RawFrame"]:
    frames = []
    while frame is not None:
        frames.append((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name))
        frame = frame.f_back
    return frames[::-1]
