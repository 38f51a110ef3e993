"""What Python does as it exits, for a worker that cannot let it.

A worker is a fork of its supervisor. An ordinary exit would unwind into the supervisor's code, so
it leaves by `os._exit`, which skips all of Python's own shutdown.
"""

import io
import sys

from ..debug import suppress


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
