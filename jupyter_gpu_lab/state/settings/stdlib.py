"""The global settings of Python, its standard library and IPython that change what a cell means."""

import __future__

import os
import sys
import warnings
from typing import Any

from ...debug import suppress
from ..libraries.base import Settings, Values

_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_DECIMAL = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "flags", "traps")
_DIALECT = (
    *("delimiter", "doublequote", "escapechar", "lineterminator"),
    *("quotechar", "quoting", "skipinitialspace", "strict"),
)


def _read_process(_: Any) -> Values:
    values = {"cwd": os.getcwd(), "path": list(sys.path), "argv": list(sys.argv)}
    return values | {"recursion": sys.getrecursionlimit(), "digits": sys.get_int_max_str_digits()}


def _write_process(_: Any, values: Values) -> None:
    if "cwd" in values:
        os.chdir(values["cwd"])
    sys.path[:] = values.get("path", sys.path)
    sys.argv[:] = values.get("argv", sys.argv)
    sys.set_int_max_str_digits(values.get("digits", sys.get_int_max_str_digits()))
    sys.setrecursionlimit(values.get("recursion", sys.getrecursionlimit()))


class _ByName(type):
    """A warning category from a library that is not loaded here, and need not be."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any(_name_of(base) == _name_of(cls) for base in other.__mro__)


def _name_of(category: type) -> tuple[str, str]:
    return category.__module__, category.__name__


def _read_warnings(_: Any) -> Values:
    filters: Any = warnings.filters
    named = []
    for action, message, category, *rest in filters:
        if isinstance(category, type):  # catch_warnings lets a tuple through
            named.append((action, message, _name_of(category), *rest))
    return {"filters": named}


def _write_warnings(_: Any, values: Values) -> None:
    warnings.resetwarnings()
    filters: Any = warnings.filters
    for action, message, (module, name), *rest in values["filters"]:
        category = getattr(sys.modules.get(module), name, None)
        category = category or _ByName(name, (Warning,), {"__module__": module})
        filters.append((action, message, category, *rest))


def _read_logging(logging: Any) -> Values:
    """Levels, their names, and the root's plain handlers. The others travel with their loggers."""
    loggers = list(logging.root.manager.loggerDict.items())
    values: Values = {f"level {n}": each.level for n, each in loggers if getattr(each, "level", 0)}
    handlers = []
    for each in logging.root.handlers:
        if type(each) in (logging.StreamHandler, logging.FileHandler):
            target = getattr(each, "baseFilename", each.stream is sys.stdout)
            formatter = each.formatter or logging.Formatter()
            style = {"StrFormatStyle": "{", "StringTemplateStyle": "$"}
            form = (
                formatter._fmt,
                formatter.datefmt,
                style.get(type(formatter._style).__name__, "%"),
            )
            handlers.append((target, each.level, form))
    values |= {f"name {level}": name for level, name in logging._levelToName.items()}
    values["disabled"] = logging.root.manager.disable
    return values | {"level ": logging.root.level, "handlers": handlers}


def _write_logging(logging: Any, values: Values) -> None:
    for key, level in values.items():
        if key.startswith("level "):
            logging.getLogger(key.removeprefix("level ")).setLevel(level)
        elif key.startswith("name "):
            logging.addLevelName(int(key.removeprefix("name ")), level)
        elif key == "disabled":
            logging.disable(level)
    if "handlers" in values:
        plain = (logging.StreamHandler, logging.FileHandler)
        logging.root.handlers[:] = [h for h in logging.root.handlers if type(h) not in plain]
        for target, level, form in values["handlers"]:
            if isinstance(target, str):
                handler = logging.FileHandler(target, delay=True)
            else:
                handler = logging.StreamHandler(sys.stdout if target else sys.stderr)
            handler.setLevel(level)
            handler.setFormatter(logging.Formatter(*form))
            logging.root.addHandler(handler)


def _read_shell(ipython: Any) -> Values:
    if (shell := ipython.get_ipython()) is None:
        return {}
    plain = shell.display_formatter.formatters["text/plain"]
    return {
        "interactivity": shell.ast_node_interactivity,
        "precision": plain.float_precision,
        "pprint": plain.pprint,
        "annotations": shell.compile.flags & _LAZY_ANNOTATIONS,
        "inline": dict(shell.config.get("InlineBackend", {})),
    }


def _write_shell(ipython: Any, values: Values) -> None:
    if (shell := ipython.get_ipython()) is None:
        return
    plain = shell.display_formatter.formatters["text/plain"]
    shell.ast_node_interactivity = values.get("interactivity", shell.ast_node_interactivity)
    shell.compile.flags |= values.get("annotations", 0)
    plain.pprint = values.get("pprint", plain.pprint)
    plain.float_precision = values.get("precision", plain.float_precision)
    shell.config.InlineBackend.update(values.get("inline", {}))
    if values.get("inline") and (module := sys.modules.get("matplotlib_inline.config")):
        module.InlineBackend.instance().update_config(shell.config)


def _read_decimal(decimal: Any) -> Values:
    values = {name: getattr(decimal.getcontext(), name) for name in _DECIMAL}
    return values | {name: dict(values[name]) for name in ("flags", "traps")}


def _write_decimal(decimal: Any, values: Values) -> None:
    for name, value in values.items():  # in place: a variable may hold the context
        setattr(decimal.getcontext(), name, value)


def _write_locale(locale: Any, values: Values) -> None:
    with suppress(locale.Error):  # a node or an image may lack it
        locale.setlocale(locale.LC_ALL, values["all"])


def _read_csv(csv: Any) -> Values:
    dialects = {name: csv.get_dialect(name) for name in csv.list_dialects()}
    values: Values = {
        f"dialect {name}": {key: getattr(dialect, key) for key in _DIALECT}
        for name, dialect in dialects.items()
    }
    return values | {"limit": csv.field_size_limit()}


def _write_csv(csv: Any, values: Values) -> None:
    for key, value in values.items():
        if key == "limit":
            csv.field_size_limit(value)
        else:
            csv.register_dialect(key.removeprefix("dialect "), **value)


GROUPS = {
    "process": Settings("sys", _read_process, _write_process),
    "warnings": Settings("warnings", _read_warnings, _write_warnings),
    "logging": Settings("logging", _read_logging, _write_logging),
    "shell": Settings("IPython", _read_shell, _write_shell),
    "decimal": Settings("decimal", _read_decimal, _write_decimal),
    "locale": Settings("locale", lambda it: {"all": it.setlocale(it.LC_ALL)}, _write_locale),
    "csv": Settings("csv", _read_csv, _write_csv),
    "random": Settings(
        "random",
        lambda random: {"state": random.getstate()},
        lambda random, values: random.setstate(values["state"]),
        lambda random, seed: random.seed(seed),
    ),
}
