"""What Python does as it exits, for a worker that cannot let it.

A worker is a fork of its supervisor. An ordinary exit would unwind into the supervisor's code, so
it leaves by `os._exit`, which skips all of Python's own shutdown.
"""

import io
import sys
import threading
from collections.abc import Callable

from ..debug import suppress

_CLOSING_SECONDS = 120  # for a tracker to upload what is left, while the job holds its GPUs


def close_libraries() -> None:
    """Exit handlers are given only a few seconds, and run once the job has been seen to end."""
    from ..state import libraries

    for library in libraries.ALL:
        if library.end_job and library.is_loaded:
            thread = threading.Thread(target=_close, args=(library.end_job,), daemon=True)
            thread.start()
            thread.join(_CLOSING_SECONDS)
            if thread.is_alive():
                text = f"{library.name} was stopped, still sending after {_CLOSING_SECONDS} s."
                print(text, file=sys.stderr)


def _close(end_job: Callable[[], None]) -> None:
    with suppress(Exception):  # the results are stored, whatever becomes of this
        end_job()


def leave_mpi() -> None:
    """mpi4py does this as Python exits. It waits for the other ranks, so it precedes our end."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.Finalize()


def flush_open_files() -> None:
    """Text files first, since they write into the buffered ones."""
    import gc

    for kind in (io.TextIOWrapper, io.BufferedWriter | io.BufferedRandom):
        for each in gc.get_objects():
            with suppress(Exception):
                if issubclass(type(each), kind):
                    each.flush()
