"""Variables by key: `name` in the notebook, or `module:a.b` for a module's attribute."""

import enum
import importlib
import re
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from ..context import MISSING, Namespace
from .code import is_importable
from .user_modules import is_own

_HISTORY = re.compile(r"_i{1,3}|_i?\d+|_[iod]h|In|Out|__\w+__")
# What a compiler puts among the globals of the functions that it compiles, by its own count.
_GENERATED = re.compile(
    r"__(builtins_dict__|compiled_fn|resume_at|gen_rand_values|warnings_warn_wrapper|import"
    r"|comprehension)_\w+|\w*_\d{10,}_c\d+"
)


def lookup(namespace: Namespace, key: str) -> Any:
    """MISSING if it is not there. No module is imported."""
    module, colon, path = key.partition(":")
    if not colon:
        return namespace.get(key, MISSING)
    value = sys.modules.get(module, MISSING)
    for name in path.split("."):
        if isinstance(value, type) and name in vars(value):
            value = vars(value)[name]
        else:
            value = getattr(value, name, MISSING)
    return value


def bind(namespace: Namespace, key: str, value: Any) -> None:
    """Assign, or delete if the value is MISSING."""
    module, colon, path = key.partition(":")
    if not colon:
        if value is MISSING:
            namespace.pop(key, None)
        else:
            namespace[key] = value
        return
    holder = importlib.import_module(module)
    *parents, name = path.split(".")
    old = lookup(namespace, key)
    owner = lookup(namespace, f"{module}:{'.'.join(parents)}") if parents else holder
    if value is not MISSING:
        setattr(owner, name, value)
    elif old is not MISSING:
        delattr(owner, name)


def adopt(key: str, value: Any) -> None:
    """Put a travelled value in a module that the job has just imported.

    In the notebook, `def f(config=CONFIG)` holds the very object that the module's `CONFIG` names.
    Here, importing has tied that default to a fresh object, so it is replaced as well.
    """
    module = importlib.import_module(key.partition(":")[0])
    old = lookup({}, key)
    bind({}, key, value)
    if is_own(module) and type(old).__hash__ in (None, object.__hash__) and old is not None:
        for each in list(vars(module).values()):
            for function in vars(each).values() if isinstance(each, type) else [each]:
                if isinstance(function, FunctionType):
                    _replace_default(function, old, value)


def _replace_default(function: FunctionType, old: Any, new: Any) -> None:
    if defaults := function.__defaults__:
        function.__defaults__ = tuple(new if each is old else each for each in defaults)
    if keywords := function.__kwdefaults__:
        keywords.update({name: new for name, each in keywords.items() if each is old})


def display_name(key: str) -> str:
    return key.replace(":", ".")


def user_names(namespace: Namespace) -> list[str]:
    """Without what IPython or a compiler put there."""
    hidden = _hidden(namespace)
    return [
        name
        for name, value in list(namespace.items())
        if isinstance(name, str)
        and hidden.get(name, MISSING) is not value
        and not _HISTORY.fullmatch(name)
        and not _GENERATED.fullmatch(name)
        and ":" not in name
    ]


def is_shell_tool(namespace: Namespace, name: str) -> bool:
    """Whether it is something like `get_ipython` or `exit`, of which the job has its own."""
    if name.startswith("__") and name.endswith("__") and name.strip("_"):
        return name not in ("__file__", "__version__", "__all__", "__author__")
    hidden = _hidden(namespace).get(name, MISSING) is namespace.get(name)
    return hidden and name in ("get_ipython", "exit", "quit", "open", "_dh")


def shell_of(namespace: Namespace) -> Any:
    """The IPython shell that this is the namespace of, or None."""
    return getattr(namespace.get("get_ipython"), "__self__", None)


def _hidden(namespace: Namespace) -> Namespace:
    return getattr(shell_of(namespace), "user_ns_hidden", {})


def module_keys(module: ModuleType) -> Iterator[str]:
    """The variables of one of the user's own modules, and of the classes that it defines."""
    for name, value in list(vars(module).items()):
        if name.startswith("__"):
            continue
        native = isinstance(value, type | FunctionType) and value.__module__ == module.__name__
        if not (native and is_importable(value)):
            yield f"{module.__name__}:{name}"
        elif isinstance(value, type) and type(value) is type and not issubclass(value, enum.Enum):
            for attribute, each in vars(value).items():
                if not attribute.startswith("__") and not hasattr(each, "__get__"):
                    yield f"{module.__name__}:{name}.{attribute}"
