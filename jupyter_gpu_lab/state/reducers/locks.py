"""Locks that nobody holds, and the rest of what threads share.

A free lock arrives as a new one. That is all that a Condition, an Event, a Semaphore, a Barrier or
a Queue needs, since they are plain objects around one. A thread that waits on any of them holds a
lock of its own inside it, so that it is refused.
"""

import sys
import threading
from _queue import Empty, SimpleQueue
from typing import Any

from ..context import Context, Reduced, Reducer, Unpicklable, refuse

_LOCK, _REENTRANT_LOCK = type(threading.Lock()), type(threading.RLock())


def reducer_for(kind: type) -> Reducer | None:
    if kind in (_LOCK, _REENTRANT_LOCK):
        return _reduce_lock
    if kind is SimpleQueue:
        return _reduce_simple_queue
    if issubclass(kind, threading.Thread):
        return refuse
    if issubclass(kind, threading.local) and kind.__init__ is threading.local.__init__:
        return _reduce_local
    if kind.__module__ == "multiprocessing.synchronize" and kind.__name__ in ("Lock", "RLock"):
        return _reduce_process_lock
    if (kind.__module__, kind.__name__) == ("concurrent.futures.thread", "ThreadPoolExecutor"):
        return _reduce_pool
    if (kind.__module__, kind.__name__) == ("subprocess", "Popen"):
        return _reduce_process
    future = getattr(sys.modules.get("concurrent.futures._base"), "Future", None)
    return _reduce_future if future and issubclass(kind, future) else None


def _reduce_lock(context: Context, lock: Any) -> Reduced:
    is_reentrant = type(lock) is _REENTRANT_LOCK
    if not repr(lock).startswith("<unlocked"):  # an RLock says so in no other way
        raise _held(lock)
    if not is_reentrant:  # many a library object has an RLock that no thread of the user's takes
        _warn_of_threads(context)
    return _lock, (is_reentrant,)


def _lock(is_reentrant: bool) -> Any:
    return threading.RLock() if is_reentrant else threading.Lock()


def _held(lock: Any) -> Unpicklable:
    return Unpicklable(type(lock), "lock that is held or waited on", "release it first")


def _warn_of_threads(context: Context) -> None:
    """A job would wait for ever on a queue that a thread of the notebook fills."""
    if context.comparing or context.returning or "threads" in context.notes:
        return
    context.notes["threads"] = True
    for thread in threading.enumerate():
        code = getattr(thread, "_target", None) or thread.run
        if getattr(code, "__globals__", None) is context.namespace:
            context.warnings.append(
                f"The thread that runs {code.__qualname__}() stays here, and does not see the "
                "job's copies of locks and queues. If the job needs it, start it in the cell."
            )
            return


def _reduce_process_lock(context: Context, lock: Any) -> Reduced:
    if lock._semlock._is_zero():
        raise _held(lock)
    return _process_lock, (type(lock), lock._semlock.name is None)


def _process_lock(kind: type, is_for_fork: bool) -> Any:
    import multiprocessing

    return kind(ctx=multiprocessing.get_context("fork" if is_for_fork else "spawn"))


def _reduce_future(context: Context, future: Any) -> Reduced:
    if not future.done():
        raise Unpicklable(type(future), "Future that is not done", "wait for its result first")
    return NotImplemented


def _reduce_process(context: Context, process: Any) -> Reduced:
    """On another node its number would be some other process's."""
    if process.poll() is None:
        raise Unpicklable(type(process), "Popen that is running")
    return NotImplemented


def _reduce_pool(context: Context, pool: Any) -> Reduced:
    """It starts threads as it needs them, so one that has no work waiting is as good as new."""
    if not (pool._shutdown or pool._work_queue.empty()):
        raise Unpicklable(type(pool), "ThreadPoolExecutor that is busy", "let it finish first")
    if not hasattr(pool, "_initializer"):  # from Python 3.14 that is in a closure
        return refuse(context, pool)
    arguments = (pool._max_workers, pool._thread_name_prefix, pool._initializer, pool._initargs)
    return type(pool), arguments, [pool._shutdown], None, None, _set_pool


def _set_pool(pool: Any, state: list[bool]) -> None:
    if state[0]:
        pool.shutdown(wait=False)


def _reduce_simple_queue(context: Context, queue: SimpleQueue) -> Reduced:
    """Taking its items out is the only way to see them."""
    items = _drain(queue)
    _fill_queue(queue, items)
    _warn_of_threads(context)
    return SimpleQueue, (), items, None, None, _set_queue


def _drain(queue: SimpleQueue) -> list[Any]:
    items = []
    try:
        while True:
            items.append(queue.get_nowait())
    except Empty:
        return items


def _fill_queue(queue: SimpleQueue, items: list[Any]) -> None:
    for item in items:
        queue.put(item)


def _set_queue(queue: SimpleQueue, items: list[Any]) -> None:
    _drain(queue)
    _fill_queue(queue, items)


def _reduce_local(context: Context, local: Any) -> Reduced:
    """It takes the values of the thread that runs the cells."""
    return type(local), (), dict(local.__dict__), None, None, _set_local


def _set_local(local: Any, values: dict[str, Any]) -> None:
    local.__dict__.clear()
    local.__dict__.update(values)
