"""Tells from its name, and from a glance at its code, whether a call may set a library up."""

import dis
import re
from enum import IntEnum
from functools import cache, lru_cache
from types import FunctionType, ModuleType
from typing import Any

from .. import libraries
from ..analysis.code import nested_code
from ..context import MISSING
from .places import Place, is_a, stored_attribute


class Grade(IntEnum):
    """How sure it is that a call is set-up."""

    NO = 0
    BY_ITS_CODE = 1  # it stores something for good; only data and the user's objects are carried
    LIKELY = 2  # as `add` or `update`: all that it stores is carried
    SURE = 3  # as `register` or `set_`: if nothing is found to carry, the user is warned


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SURE_FIRST = _words("set enable disable use configure install activate")
_SURE_ANYWHERE = _words("register unregister deregister patch monkeypatch")
_LIKELY_FIRST = _words(
    "add append extend insert update store remove discard pop setup config configurable"
    " listen listens bind define impl initialize override overload apply setdefault unset"
)
_LIKELY_LAST = _words("config option options store resolver resolvers registry")
_DEVICES = _words("device devices")  # which a job chooses anew
_TAKING_AWAY = _words("remove unregister deregister unset discard clear pop disable")
# What these store is a running thing, which belongs to one process.
_RUNNING = _words(
    "init start stop launch connect login open close shutdown destroy finish end run"
    " log save dump show plot seed device ensure lazy reset session"
)
# If these are lost, a cell still gives the same answers.
_HARMLESS = _words(
    "seed verbose verbosity log logs logging progress thread threads growth warn warnings"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+")

# Their state describes one process, or travels as settings.
_PACKAGES_LEFT_ALONE = _words(
    "sys os posix builtins signal _signal atexit gc asyncio threading time importlib site resource"
    " faulthandler tracemalloc warnings _warnings logging random locale _locale decimal csv _csv"
    " typing dataclasses contextlib shutil subprocess unittest IPython ipykernel jupyter_gpu_lab"
) | {package for each in libraries.ALL for package in each.styled_by}

REMOVERS = _words("pop popitem remove discard clear __delitem__")
MUTATORS = REMOVERS | _words("append appendleft extend insert add update setdefault __setitem__")


def words_of(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))


@lru_cache(8192)
def words_in(name: str) -> tuple[str, ...]:
    """`set`, `num` and `threads`, for `setNumThreads` or `_set_num_threads`."""
    return tuple(word.lower() for word in _WORD.findall(name)) or ("",)


@lru_cache(8192)
def grade_of_name(name: str) -> Grade:
    words = words_in(name)
    if words[:2] == ("init", "printing"):
        return Grade.SURE
    if words[0] == "set" and words[1:2] in (("seed",), ("verbosity",)):
        return Grade.NO  # the generators and loggers behind these travel as settings
    if name[:1].isupper() and "_" not in name:
        return Grade.NO  # a class, such as `PatchEmbed`
    if words[0] in _SURE_FIRST or not _SURE_ANYWHERE.isdisjoint(words):
        return Grade.SURE if _DEVICES.isdisjoint(words) else Grade.NO
    is_likely = words[0] in _LIKELY_FIRST or words[-1] in _LIKELY_LAST
    is_likely |= name == "clear" or name.startswith("add")
    is_other = name.startswith("_") or words[0] == "get" or is_about_running(name)
    return Grade.LIKELY if is_likely and not is_other else Grade.NO


def is_about_running(name: str) -> bool:
    return not _RUNNING.isdisjoint(words_in(name))


def takes_away(name: str) -> bool:
    return not _TAKING_AWAY.isdisjoint(words_in(name))


def is_harmless(name: str) -> bool:
    return not _HARMLESS.isdisjoint(words_in(name))


def is_left_alone(place: Place) -> bool:
    """Whether this function's doing, or this state, travels in another way or must not at all."""
    pattern = _patterns().get(place.package)
    return place.package in _PACKAGES_LEFT_ALONE or bool(pattern and re.match(pattern, str(place)))


@cache
def _patterns() -> dict[str, str]:
    """By package."""
    return {
        package: "|".join(filter(None, (each.settings_keys, each.left_alone)))
        for each in libraries.ALL
        for package in (each.name, *each.other_packages)
    }


def getter_name(setter: str) -> str | None:
    return f"get{setter[3:]}" if setter.startswith("set") and setter != "set" else None


def grade_of_call(name: str, function: Any, holder: Any, is_for_effect: bool) -> Grade:
    """`holder` has the function. A call is for effect if it is a statement or a decorator."""
    grade = grade_of_name(name)
    if grade is Grade.SURE:
        return grade
    is_module = is_a(holder, ModuleType)
    if is_module and name.isalpha() and (getter := getter_name(name)):
        has_getter = callable(stored_attribute(holder, getter))  # as `seterr` has `geterr`
        return Grade.SURE if has_getter else Grade.NO
    is_method = not (holder is None or is_module or is_a(holder, type))
    function = getattr(function, "__func__", function) if _is_method(function) else function
    can_be_read = is_a(function, (FunctionType, type)) or function is MISSING
    if grade is Grade.LIKELY and (is_method or (is_for_effect and can_be_read)):
        return grade
    is_of_note = not (is_about_running(name) or is_harmless(name))
    if is_for_effect and is_of_note and type(function) is FunctionType:
        return Grade.BY_ITS_CODE if _stores_for_good(function) else Grade.NO
    return Grade.NO


def _is_method(function: Any) -> bool:
    return type(function).__name__ in ("classmethod", "staticmethod", "method")


@lru_cache(4096)
def _stores_for_good(function: FunctionType) -> bool:
    """Whether its own code registers something, fills a global, or patches what it imports."""
    codes = list(nested_code(function.__code__))
    names = {name for code in codes for name in code.co_names}
    if any("register" in name.lower() or "registry" in name.lower() for name in names):
        return True
    operations = {dis.opname[number] for code in codes for number in set(code.co_code[::2])}
    if "STORE_GLOBAL" in operations:
        return True
    if "IMPORT_NAME" in operations and ("STORE_ATTR" in operations or "setattr" in names):
        return True
    tables = [name for name in names if is_a(function.__globals__.get(name), (dict, list, set))]
    return bool(tables) and ("STORE_SUBSCR" in operations or not MUTATORS.isdisjoint(names))
