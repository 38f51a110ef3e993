"""Follows a call into the function's body, and knows where that has to end."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ....debug import suppress
from ...context import MISSING
from .. import naming, sources
from ..effects import Site
from ..naming import Grade
from ..places import CALLED, Place, is_a, is_users
from . import values
from .reading import Reader, forced
from .values import Arguments, Deferred, Definition, Instance, Method, Real, Scope, Value

_DEEPEST = 7  # calls
_MOST_IN_A_LIBRARY = 80  # functions read for one call
_MOST_OF_THE_USERS = 500  # and for one cell
_STANDARD_TABLES = ("copyreg", "collections", "functools")  # which other libraries write to
COMPILED_VERBS = {"set", "register", "enable", "disable", "define", "impl"}
_MOST_FOR_A_GETTER = 8


class Compiled:
    """What a library's compiled function gave."""


class FunctionReader(Reader):
    def __init__(self) -> None:
        self._site: Site | None = None  # the user's call that is being followed in a library
        self._reading: list[ast.AST] = []  # the functions that are being read
        self._users_read = 0

    @contextmanager
    def _at(self, site: Site | None) -> Iterator[None]:
        before, self._site = self._site, site
        try:
            yield
        finally:
            self._site = before

    def _deferred(self, callee: Any, name: str, arguments: Arguments, scope: Scope) -> Deferred:
        """What a getter stores, it stores for itself, so that goes to a site that is dropped."""
        caller = Scope({}, scope.is_users, depth=scope.depth, is_direct=False)
        is_findable = not (arguments.positional or arguments.named) and arguments.is_whole
        getter = _place_of_callee(callee) if is_findable else None

        def read() -> Value:
            site = Site("", name, None, "", Grade.NO, False)
            site.functions_read = _MOST_IN_A_LIBRARY - _MOST_FOR_A_GETTER
            with self._at(site):
                found = forced(self._invoke(callee, name, arguments, caller))
            kept = [each for each in found if isinstance(each, Real) and each.place]
            kept = [each for each in kept if each.object is not MISSING]
            if getter and kept and not is_a(kept[0].object, (type, ModuleType)):
                # The job's may not exist until the getter has made it.
                return [Real(kept[0].object, getter.then(CALLED))]
            return found

        return Deferred(cache(read))

    def read_property(self, getter: Method, scope: Scope) -> Value:
        if scope.is_users and not getattr(getter.owner, "place", None):
            return []
        return [self._deferred(getter, "", Arguments(is_whole=False), scope)]

    def _invoke(self, callee: Any, name: str, arguments: Arguments, caller: Scope) -> Value:
        """Read the function's body."""
        match values.as_method(callee, name):
            case Method(function, owner):
                return self._invoke(function, name, arguments.after(owner), caller)
            case Definition(node, outer):
                scope = Scope(outer.globals, outer.is_users, outer, given=set(outer.given))
                return self._read_function(node, scope, {}, name, arguments, caller)
            case Deferred(read):
                return [v for each in read() for v in self._invoke(each, name, arguments, caller)]
            case Instance():
                methods = self.attribute([callee], "__call__", caller)
                return [v for each in methods for v in self._invoke(each, name, arguments, caller)]
            case Real(found) if found is not MISSING:
                return self._invoke_real(callee, name, arguments, caller)
        return []

    def _invoke_real(self, callee: Real, name: str, arguments: Arguments, caller: Scope) -> Value:
        found, site = callee.object, self._site
        is_elsewhere = site and callee.place and callee.place.package != site.package
        if site and callee.place and is_elsewhere and is_left_alone(callee.place, callee):
            site.is_carried |= bool(naming.grade_of_name(name)) and callee.place.package != "atexit"
            return []
        if type(found) is FunctionType:
            return self._invoke_function(callee, name, arguments, caller)
        if type(found) is partial:
            function, arguments = values.without_partial(found, arguments)
            return self._invoke(function, name, arguments, caller)
        if isinstance(call := values.attribute(callee, "__call__"), Method):
            return self._invoke(call, name, arguments, caller)
        if is_a(found, type):
            instance = Instance(found)
            if isinstance(start := values.attribute(instance, "__init__"), Method):
                self._invoke(start, name, arguments, caller)
                return [instance]
        if site and callee.place and _is_compiled_setter(name, callee.place, site, caller):
            site.is_compiled = True
        is_general = not callee.place or callee.place.package in sys.stdlib_module_names
        return [] if is_general else [Compiled()]

    def _invoke_function(
        self, callee: Real, name: str, arguments: Arguments, caller: Scope
    ) -> Value:
        function = callee.object
        if type(wrapped := vars(function).get("__wrapped__")) is FunctionType:
            return self._invoke(values.real(wrapped), name, arguments, caller)
        module = str(function.__globals__.get("__name__"))
        package, site = module.partition(".")[0], self._site
        is_asked_for = package in (*_STANDARD_TABLES, site and site.package)
        if package in sys.stdlib_module_names and not (is_asked_for or caller.is_users):
            return []
        if not (node := sources.definition_of(function)):
            return []
        scope = Scope(function.__globals__, is_users(module))
        closure = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for number, (variable, cell) in enumerate(closure):
            with suppress(ValueError):
                place = None if callee.is_inside or not callee.place else callee.place.then(number)
                scope.names[variable] = [values.real(cell.cell_contents, place)]
        positional = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        defaults |= function.__kwdefaults__ or {}
        known = {key: [_default(value, function)] for key, value in defaults.items()}
        return self._read_function(node, scope, known, name, arguments, caller)

    def _read_function(
        self,
        node: ast.FunctionDef | ast.Lambda,
        scope: Scope,
        defaults: dict[str, Value],
        name: str,
        arguments: Arguments,
        caller: Scope,
    ) -> Value:
        scope.is_function = True
        scope.depth = caller.depth + 1 if scope.is_users == caller.is_users else 0
        is_setter = caller.is_direct and bool(naming.grade_of_name(name.lstrip("_")))
        scope.is_direct = is_setter or (caller.is_users and caller.is_direct)
        if node in self._reading or scope.depth > _DEEPEST or not self._may_read(scope, caller):
            return []
        self._bind_parameters(node.args, scope, defaults, arguments)
        self._reading.append(node)
        try:
            if isinstance(node, ast.Lambda):
                return self.value(node.body, scope)
            self.block(node.body, scope)
            return scope.returned
        finally:
            self._reading.pop()

    def _may_read(self, scope: Scope, caller: Scope) -> bool:
        if scope.is_users:  # what a library does with the user's function is not for us to guess
            self._users_read += 1
            return caller.is_users and self._users_read <= _MOST_OF_THE_USERS
        if self._site is None:
            return False
        self._site.functions_read += 1
        return self._site.functions_read <= _MOST_IN_A_LIBRARY

    def _bind_parameters(
        self, node: ast.arguments, scope: Scope, defaults: dict[str, Value], arguments: Arguments
    ) -> None:
        positional = [each.arg for each in (*node.posonlyargs, *node.args)]
        keywords = [each.arg for each in node.kwonlyargs]
        written = dict(zip(positional[::-1], node.defaults[::-1], strict=False))
        written |= {k: each for k, each in zip(keywords, node.kw_defaults, strict=True) if each}
        passed = dict(zip(positional, arguments.positional, strict=False)) | arguments.named
        rest = [each.arg for each in (node.vararg, node.kwarg) if each]
        for name in (*positional, *keywords, *rest):
            if name in passed:
                scope.names[name] = passed[name]
            elif name in written:
                default = defaults.get(name) or self.value(written[name], scope.outer or scope)
                scope.names[name] = default + ([] if arguments.is_whole else [Real(MISSING)])
            else:
                scope.names[name] = []
            is_default = name in written and name not in passed and arguments.is_whole
            is_owner = name in ("self", "cls") and name in positional[:1]
            if arguments.is_given and not (is_default or is_owner):
                scope.given.add(name)


def _place_of_callee(callee: Any) -> Place | None:
    if isinstance(callee, Method):
        owner = _place_of_callee(callee.owner)
        return owner and owner.then(callee.name)
    return callee.place if isinstance(callee, Real) and not callee.is_inside else None


def _default(value: Any, function: FunctionType) -> Real:
    """A default may be one of the module's tables, as in `def update(values, table=TABLE)`."""
    if type(value) in (bool, int, float, str, type(None)):
        return Real(value, is_fixed=True)
    names = [name for name, each in function.__globals__.items() if each is value]
    module = function.__globals__.get("__name__")
    is_placed = names and isinstance(module, str) and not is_users(module)
    return values.real(value, Place(str(module), (names[0],)) if is_placed else None)


def is_left_alone(place: Place, function: Real) -> bool:
    """By the way that it was reached, or by where it is defined."""
    is_builtin = type(function.object) is BuiltinFunctionType
    own = None if is_builtin else function.place
    return naming.is_left_alone(place) or bool(own and naming.is_left_alone(own))


def _is_compiled_setter(name: str, place: Place, site: Site, caller: Scope) -> bool:
    if caller.is_users:
        return site.grade is Grade.SURE
    is_near = caller.is_direct or caller.depth <= 1
    is_named_so = not COMPILED_VERBS.isdisjoint(naming.words_in(name))
    is_general = place.package in sys.stdlib_module_names and place.package != "_abc"
    return is_near and is_named_so and not (is_general and place.package != site.package)
