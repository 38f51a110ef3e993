"""Set-up that is read in a way of its own: from libraries' files, logging and the shell."""

import logging
import sys
from collections.abc import Collection, Iterator
from typing import Any

from ...debug import suppress
from .. import libraries
from ..context import same
from ..libraries.base import Registration
from . import importing
from .naming import words_of
from .places import is_users

# These on the root travel as settings, and these on a library's logger are likely its own.
_ON_THE_ROOT = (logging.StreamHandler, logging.FileHandler, logging.NullHandler)
_OF_A_LIBRARY = (logging.StreamHandler, logging.NullHandler)


def registrations(words: Collection[str] | None = None) -> list[tuple[str, Registration]]:
    """Each with its package. With `words`, only the loggers that those name, or the user's."""
    found = [*_loggers(words), *(("IPython", each) for each in _of_the_shell())]
    found += [("logging", each) for each in _logging_factories()]
    found += [(importing.PACKAGE, each) for each in importing.finders()]
    for library in libraries.ALL:
        if library.is_loaded:
            with suppress(Exception):  # another version may keep them in another way
                found += [
                    (library.name, each)
                    for each in library.registrations()
                    if is_users(each.subject.__module__) or not callable(each.subject)
                ]
    return found


def _loggers(words: Collection[str] | None) -> Iterator[tuple[str, Registration]]:
    """Those with handlers or filters of the user's. Loading one sets it up."""
    for logger in (logging.root, *list(logging.root.manager.loggerDict.values())):
        if not (isinstance(logger, logging.Logger) and (logger.handlers or logger.filters)):
            continue
        package = logger.name.partition(".")[0]
        library = None if is_users(package) else sys.modules.get(package)
        usual = _ON_THE_ROOT if logger is logging.root else _OF_A_LIBRARY if library else ()
        is_named = words is None or is_users(package) or words_of(logger.name) <= set(words)
        is_usual = all(_is_usual(type(each), usual) for each in logger.handlers)
        if (is_named or logger is logging.root) and not (is_usual and usual):
            arguments = ((library, logger),)  # the library first, which adds its own handlers
            label = f"the handlers of the logger {logger.name!r}"
            yield package if library else "logging", Registration(label, logger, same, arguments)


def _logging_factories() -> Iterator[Registration]:
    for setter, factory in (
        (logging.setLogRecordFactory, logging.getLogRecordFactory()),
        (logging.setLoggerClass, logging.getLoggerClass()),
    ):
        if is_users(getattr(factory, "__module__", None)):
            yield Registration(f"logging.{setter.__name__}()", factory, setter, (factory,))


def _of_the_shell() -> Iterator[Registration]:
    """The user's magics, and the user's ways to show a class."""
    if (shell := _shell()) is None:
        return
    for kind, magics in shell.magics_manager.magics.items():
        for name, magic in list(magics.items()):
            if is_users(getattr(magic, "__module__", None)):
                yield Registration(f"%{name}", magic, _set_magic, (kind, name, magic))
    for form, formatter in shell.display_formatter.formatters.items():
        for shown, printer in list(formatter.type_printers.items()):
            if is_users(getattr(printer, "__module__", None)):
                label = f"for_type({shown.__name__})"
                yield Registration(label, printer, _set_printer, (form, shown, printer))


def _shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def _set_magic(kind: str, name: str, magic: Any) -> None:
    if shell := _shell():
        shell.magics_manager.magics[kind][name] = magic


def _set_printer(form: str, shown: type, printer: Any) -> None:
    if shell := _shell():
        shell.display_formatter.formatters[form].type_printers[shown] = printer


def _is_usual(kind: type, usual: tuple[type, ...]) -> bool:
    is_a_librarys = not (kind.__module__.startswith("logging") or is_users(kind.__module__))
    return is_a_librarys or kind in usual
