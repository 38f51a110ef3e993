"""LMDB. An environment is opened again by its path, with the same flags."""

import os
from typing import Any

from ..context import Context, Reduced, Reducer, Unpicklable
from .base import Library, lazy

lmdb = lazy("lmdb")

_MOST_NAMED = 128  # databases in one environment. It does not say how many it was opened for


def reducer_for(kind: type) -> Reducer | None:
    return _reduce if kind is lmdb.Environment else None


def _reduce(context: Context, environment: Any) -> Reduced:
    """Whether it is open is its only state. The rest is in the file."""
    try:
        path = os.path.abspath(environment.path())
    except lmdb.Error:
        path = None
    rest = ([path is not None], None, None, _set_open)
    if context.comparing or path is None:
        return _closed, (), *rest
    if not os.path.exists(path):
        raise Unpicklable(type(environment), "lmdb.Environment", "open it by its full path")
    sizes = {"map_size": environment.info()["map_size"], "max_readers": environment.max_readers()}
    return _open, (path, environment.flags() | sizes), *rest


def _open(path: str, options: dict[str, Any]) -> Any:
    return lmdb.open(path, create=False, max_dbs=_MOST_NAMED, **options)


def _closed() -> Any:
    import tempfile

    with tempfile.TemporaryDirectory() as folder, lmdb.open(folder) as environment:
        return environment


def _set_open(environment: Any, state: list[bool]) -> None:
    if not state[0]:
        environment.close()


LIBRARY = Library("lmdb", classes_without_module=("Environment",), reducer_for=reducer_for)
