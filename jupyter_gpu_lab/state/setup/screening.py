"""A quick look at whether some code may set a library up. Most code ends here, unparsed."""

import re
import sys
from functools import lru_cache, partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ...debug import note_swallowed
from ...patterns import lazy_pattern
from ..context import MISSING, Namespace
from . import importing, naming
from .naming import Grade
from .places import Place, is_a, is_users, place_by_name, place_of, stored_attribute

_PATH = r"[^\W\d]\w*(?:\.\w+|\(\))*"
_CALL = lazy_pattern(rf"(?<![\w.])({_PATH})\(")
_STATEMENT = lazy_pattern(rf"(?:^|[;:])[ \t]*(?:@({_PATH})|({_PATH})\()", re.M)
_STORE = lazy_pattern(
    rf"(?:^|[;:])[ \t]*(?:del +({_PATH})|({_PATH})(?:(\[.{{0,200}}\])|\.\w+)[ \t]*[-+*/|]?=(?!=))",
    re.M,
)
_BASES = lazy_pattern(rf"^[ \t]*class +\w+\(({_PATH})", re.M)
_IMPORT = lazy_pattern(r"(?:^|[;:])[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*|[^;\n#]*)", re.M)
_ALIAS = lazy_pattern(r"([\w.]+)(?:\s+as\s+(\w+))?")
# Patterns, by a word that is quick to look for. They set up a logger, imports or an unnamed class.
_SUSPECT = {
    "addHandler": r"\.addHandler\(",
    "addFilter": r"\.addFilter\(",
    "Config(": r"\b(dict|file)Config\(",
    "patch": r"\bpatch(\.object)?\(",
    "setattr": r"\bsetattr\((?!self\b)",
    "type(": r"\btype\(\w+\)\.\w+ *=(?!=)",
    "__class__": r"\.__class__\.\w+ *=(?!=)",
    "sys.modules": importing.STORES_A_MODULE,
    "cls.": r"\bcls\.\w+ *=(?!=)",
}


class _Mentions(NamedTuple):
    calls: frozenset[tuple[str, bool]]  # each with whether it is made for its effect
    stores: frozenset[tuple[str, bool]]  # what is assigned into, and whether by an attribute
    bases: frozenset[str]
    is_suspect: bool  # whatever its names stand for


@lru_cache(8192)
def imports_in(source: str) -> dict[str, str]:
    """The dotted name that each imported name stands for. `import a.b` also gives `a.b`."""
    found = {}
    for origin, names in _IMPORT.findall(source) if "import" in source else ():
        for name, alias in _ALIAS.findall(names):
            found[alias or name] = f"{origin}.{name}" if origin else name
            if not (origin or alias):
                found[name.partition(".")[0]] = name.partition(".")[0]
    return found


@lru_cache(8192)
def _mentions(source: str) -> _Mentions:
    calls = {(decorator or call, True) for decorator, call in _STATEMENT.findall(source)}
    calls |= {(path, False) for path in _CALL.findall(source) if _is_telling(path)}
    stores = {(gone or path, not (gone or item)) for gone, path, item in _STORE.findall(source)}
    bases = _BASES.findall(source) if "class " in source else ()
    is_suspect = any(word in source and re.search(form, source) for word, form in _SUSPECT.items())
    return _Mentions(frozenset(calls), frozenset(stores), frozenset(bases), is_suspect)


@lru_cache(8192)
def _is_telling(path: str) -> bool:
    name = path.removesuffix("()").rpartition(".")[2]
    return bool(naming.grade_of_name(name) or naming.getter_name(name)) or name == "instance"


def may_set_up(source: str, scope: Namespace) -> bool:
    """`scope` holds the code's globals."""
    try:
        return _may_set_up(source, scope)
    except Exception as error:  # it looks into objects of any class
        note_swallowed(error)
        return True


def _may_set_up(source: str, scope: Namespace) -> bool:
    mentions, imports = _mentions(source), imports_in(source)
    for path, is_for_effect in mentions.calls:
        if (found := _resolve(path, scope, imports)) and _is_setup_call(found, is_for_effect):
            return True
    for path, is_attribute in mentions.stores:
        root = scope.get(path.partition(".")[0]) if scope.get("__name__") == "__main__" else None
        is_assignment = is_attribute and "()" not in path and is_a(root, (ModuleType, type))
        if not is_assignment and _resolve(path, scope, imports):  # see `settings.assignments`
            return True
    bases = filter(None, (_resolve(path, scope, imports) for path in mentions.bases))
    return mentions.is_suspect or any(registering_hooks(each.value) for each in bases)


def absent_names(source: str, scope: Namespace) -> set[str]:
    """The variables and packages that its functions name, and that do not exist as yet."""
    if "def " not in source:
        return set()
    mentions, imports = _mentions(source), imports_in(source)
    roots = {path.partition(".")[0] for path, _ in mentions.calls | mentions.stores}
    packages = {imports[root].partition(".")[0] for root in roots if root in imports}
    return (roots - imports.keys() - scope.keys()) | {n for n in packages if n not in sys.modules}


class _Found(NamedTuple):
    """As far as a dotted path leads into a library."""

    holder: Any
    name: str
    value: Any
    rest: list[str]  # the names after it


def _resolve(path: str, scope: Namespace, imports: dict[str, str]) -> _Found | None:
    """None unless the path starts at something of a library's, whose state may have to travel."""
    name, *rest = path.replace("()", "").split(".")
    holder, value, place = None, scope.get(name, MISSING), None
    value = value.func if type(value) is partial else value
    package = sys.modules.get(imports[name].partition(".")[0]) if name in imports else None
    if package and not place_by_name(value):
        value, rest = package, imports[name].split(".")[1:] + rest
    while value is not MISSING:
        place = place_by_name(value) or (place.then(name) if place else place_of(value))
        is_own_module = place is None and is_a(value, ModuleType)
        if not is_own_module and (place is None or naming.is_left_alone(place)):
            return None
        if not rest or (inner := stored_attribute(value, rest[0])) is MISSING:
            if place is None or naming.is_left_alone(Place(place.module, (*place.steps, *rest))):
                return None
            return _Found(holder, name, value, rest)
        holder, name, value = value, rest.pop(0), inner
    return None


def _is_setup_call(found: _Found, is_for_effect: bool) -> bool:
    if found.rest:
        grade = naming.grade_of_name(found.rest[-1])
        return grade is Grade.SURE or (grade is Grade.LIKELY and is_for_effect)
    if found.name == "instance":
        return True
    is_alias = found.holder is None and is_a(found.value, (type, FunctionType))
    name = found.value.__name__ if is_alias else found.name
    return bool(naming.grade_of_call(name, found.value, found.holder, is_for_effect))


def registering_hooks(base: Any) -> list[FunctionType]:
    """The code of a library's that runs when `base` is subclassed, if it registers the subclass."""
    if not is_a(base, type):
        return []
    hooks = [getattr(stored_attribute(base, "__init_subclass__"), "__func__", None)]
    for name in ("__init__", "__new__"):
        hook = stored_attribute(type(base), name)
        hooks.append(getattr(hook, "__func__", hook))
    return [
        hook
        for hook in hooks
        if type(hook) is FunctionType
        and not is_users(hook.__module__)
        and hook.__module__.partition(".")[0] not in sys.stdlib_module_names
        and any(map(_names_a_registry, (hook, *map(hook.__globals__.get, hook.__code__.co_names))))
    ]


def _names_a_registry(function: Any) -> bool:
    names = function.__code__.co_names if type(function) is FunctionType else ()
    return any(re.search("regist|^add_", name, re.I) for name in names)
