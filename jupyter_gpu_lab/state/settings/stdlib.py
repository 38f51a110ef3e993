"""The global settings and generators that change what a cell means, library by library.

Each aspect reads as a flat mapping, and is written with any part of one.
"""

import __future__

import os
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from ...debug import suppress
from ..libraries.torch import settings

Values = dict[str, Any]
_LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
_DECIMAL = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "flags", "traps")
_JAX = re.compile("jax_(enable_x64|default_(matmul|prng)|threefry_part|numpy_|debug_|disable_jit)")
_DIALECT = (
    *("delimiter", "doublequote", "escapechar", "lineterminator"),
    *("quotechar", "quoting", "skipinitialspace", "strict"),
)


class Aspect(NamedTuple):
    module: str  # it exists once this is imported, and the functions are handed it
    read: Callable[[Any], Values]
    write: Callable[[Any, Values], None]
    reseed: Callable[[Any, int], None] | None = None  # for a random generator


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
    named = [(*each[:2], _name_of(each[2]), *each[3:]) for each in filters if _is_class(each[2])]
    return {"filters": named}


def _is_class(category: object) -> bool:
    return isinstance(category, type)  # catch_warnings lets a tuple through


def _write_warnings(_: Any, values: Values) -> None:
    warnings.resetwarnings()
    filters: Any = warnings.filters
    for action, message, (module, name), *rest in values["filters"]:
        category = getattr(sys.modules.get(module), name, None)
        category = category or _ByName(name, (Warning,), {"__module__": module})
        filters.append((action, message, category, *rest))


def _read_logging(logging: Any) -> Values:
    """Levels, and the root's plain handlers. A logger in a variable travels with its own."""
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
    return values | {"level ": logging.root.level, "handlers": handlers}


def _write_logging(logging: Any, values: Values) -> None:
    for key, level in values.items():
        if key.startswith("level "):
            logging.getLogger(key.removeprefix("level ")).setLevel(level)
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


def _read_numpy(numpy: Any) -> Values:
    return numpy.get_printoptions() | {"errors": numpy.geterr()}


def _write_numpy(numpy: Any, values: Values) -> None:
    values = _read_numpy(numpy) | values  # set_printoptions forgets a formatter it is not given
    numpy.seterr(**values.pop("errors"))
    numpy.set_printoptions(**values)


def _read_pandas(pandas: Any) -> Values:
    config = pandas._config.config
    names = config._registered_options.keys() - config._deprecated_options.keys()
    return {name: pandas.get_option(name) for name in names}


def _write_pandas(pandas: Any, values: Values) -> None:
    for name, value in values.items():
        with suppress(KeyError):  # an image may have another version
            pandas.set_option(name, value)


def _read_matplotlib(matplotlib: Any) -> Values:
    own = ("backend", "backend_fallback", "interactive")
    values = {name: value for name, value in dict.items(matplotlib.rcParams) if name not in own}
    # seaborn redefines the one-letter colours, and adds colour maps.
    colours = matplotlib.colors.get_named_colors_mapping()
    values |= {f"colour {letter}": colours[letter] for letter in "bgrcmykw"}
    maps = matplotlib.colormaps
    return values | {f"map {n}": maps._cmaps[n] for n in set(maps) - set(maps._builtin_cmaps)}


def _write_matplotlib(matplotlib: Any, values: Values) -> None:
    for key, value in values.items():
        kind, _, name = key.rpartition(" ")
        if kind == "colour":
            matplotlib.colors.get_named_colors_mapping()[name] = value
        elif key.startswith("map "):
            matplotlib.colormaps._cmaps[key.removeprefix("map ")] = value
        elif key in matplotlib.rcParams:
            dict.__setitem__(matplotlib.rcParams, key, value)


def _read_jax(jax: Any) -> Values:
    """Those that change numbers. The others describe devices and caches."""
    return {name: value for name, value in jax.config.values.items() if _JAX.match(name)}


def _write_jax(jax: Any, values: Values) -> None:
    for name in values.keys() & jax.config.values.keys():
        jax.config.update(name, values[name])


def _read_numpy_random(random: Any) -> Values:
    state = random.get_state(legacy=False)
    if "key" in state["state"]:
        state["state"]["key"] = state["state"]["key"].tolist()
    return {"state": state}


ASPECTS = {
    "process": Aspect("sys", _read_process, _write_process),
    "warnings": Aspect("warnings", _read_warnings, _write_warnings),
    "logging": Aspect("logging", _read_logging, _write_logging),
    "shell": Aspect("IPython", _read_shell, _write_shell),
    "decimal": Aspect("decimal", _read_decimal, _write_decimal),
    "locale": Aspect("locale", lambda it: {"all": it.setlocale(it.LC_ALL)}, _write_locale),
    "csv": Aspect("csv", _read_csv, _write_csv),
    "numpy": Aspect("numpy", _read_numpy, _write_numpy),
    "pandas": Aspect("pandas", _read_pandas, _write_pandas),
    "matplotlib": Aspect("matplotlib", _read_matplotlib, _write_matplotlib),
    "sklearn": Aspect(
        "sklearn",
        lambda sklearn: sklearn.get_config(),
        lambda sklearn, values: sklearn.set_config(**values),
    ),
    "torch": Aspect("torch", settings.read_settings, settings.write_settings),
    "jax": Aspect("jax", _read_jax, _write_jax),
    "random": Aspect(
        "random",
        lambda random: {"state": random.getstate()},
        lambda random, values: random.setstate(values["state"]),
        lambda random, seed: random.seed(seed),
    ),
    "numpy.random": Aspect(
        "numpy.random",
        _read_numpy_random,
        lambda random, values: random.set_state(values["state"]),
        lambda random, seed: random.seed(seed % 2**32),
    ),
    "torch.random": Aspect(
        "torch",
        settings.read_generators,
        settings.write_generators,
        lambda torch, seed: torch.manual_seed(seed),
    ),
}
