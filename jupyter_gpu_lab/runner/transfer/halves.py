"""Reads a large file on two cores. Most of the time goes to the page faults of new memory."""

import os
import threading

from ...debug import suppress

_SMALLEST = 4 * 2**20


def is_worth_halving(size: int) -> bool:
    return size >= _SMALLEST and len(os.sched_getaffinity(0)) > 1


def read_in_halves(descriptor: int, target: memoryview) -> bool:
    """Whether it has filled `target`. If not, an ordinary read will tell why."""
    middle, filled = len(target) // 2, []

    def read(start: int, end: int) -> None:
        with suppress(OSError):
            while start < end and (count := os.preadv(descriptor, [target[start:end]], start)):
                start += count
        filled.append(start == end)

    helper = threading.Thread(target=read, args=(middle, len(target)))
    try:
        helper.start()
    except RuntimeError:  # no more threads are allowed
        return False
    try:
        read(0, middle)
    finally:
        helper.join()
    return filled == [True, True]
