"""Loggers and their handlers. A logger is the other side's own of that name, and is set alike."""

import fcntl
import logging
import os
import sys
from typing import Any

from ..analysis.user_modules import is_own
from ..context import Context, Reduced, Reducer
from .classes import travels_by_value


def reducer_for(kind: type) -> Reducer | None:
    if issubclass(kind, logging.Logger):
        return _reduce_logger
    return _reduce_handler if _travels(kind) else None


def _travels(kind: type) -> bool:
    """Python's handlers for files and streams, and the user's own. A library adds its own again."""
    if not issubclass(kind, logging.Handler):
        return False
    if kind.__module__ in ("logging", "logging.handlers"):
        is_local = issubclass(kind, logging.StreamHandler | logging.NullHandler)
        return is_local and not kind.__name__.startswith("_")
    return travels_by_value(kind) or is_own(sys.modules.get(kind.__module__))


def _is_a_librarys(logger: logging.Logger) -> bool:
    package = logger.name.partition(".")[0]
    return package != "__main__" and package in sys.modules and not is_own(sys.modules[package])


def _reduce_logger(context: Context, logger: logging.Logger) -> Reduced:
    """The root's handlers and a library's loggers are among the settings, or set up by imports."""
    name = None if logger is logging.root else logger.name
    handlers = [each for each in logger.handlers if _travels(type(each))]
    state: tuple = (logger.level, logger.propagate, logger.disabled, handlers)
    if name and not _is_a_librarys(logger):
        state += (list(logger.filters), None if logger.parent is logging.root else logger.parent)
        for kind in {type(each).__name__ for each in logger.handlers if each not in handlers}:
            context.warnings.append(
                f"The {kind} of the logger {name!r} stays here. "
                "Put %%everywhere on the cell that adds it."
            )
    return logging.getLogger, (name,), state, None, None, set_logger


def set_logger(logger: logging.Logger, state: tuple) -> None:
    level, logger.propagate, logger.disabled, handlers, *rest = state
    logger.setLevel(level)
    logger.handlers[:] = [each for each in logger.handlers if not _travels(type(each))] + handlers
    if rest:  # the parent is there only to travel too
        logger.filters[:] = rest[0]


def _reduce_handler(context: Context, handler: Any) -> Reduced:
    attributes = {name: value for name, value in vars(handler).items() if name != "lock"}
    if isinstance(handler, logging.FileHandler):
        del attributes["stream"], attributes["mode"]
        if handler.stream and not handler.stream.closed and not context.comparing:
            # Opened with "w", it would go on to write over the other side's lines.
            flags = fcntl.fcntl(handler.stream, fcntl.F_GETFL)
            fcntl.fcntl(handler.stream, fcntl.F_SETFL, flags | os.O_APPEND)
    return _handler, (type(handler),), attributes, None, None, _set_handler


def _handler(kind: Any) -> Any:
    handler = object.__new__(kind)
    logging.Handler.__init__(handler)
    if issubclass(kind, logging.FileHandler):
        handler.stream, handler.mode = None, "a"  # it opens its file at the first record
    return handler


def _set_handler(handler: Any, attributes: dict[str, Any]) -> None:
    vars(handler).update(attributes)
