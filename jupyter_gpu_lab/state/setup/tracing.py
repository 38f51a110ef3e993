"""Follows the user's code into libraries, to see where its set-up is stored.

Of the user's code, every call is followed. Of a library's, only the calls that are handed something
of the user's, or are named as set-up is. That leaves out what a library does for its own sake, such
as starting lazily, which a job must do for itself.
"""

import ast
import sys
from collections import deque
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ...debug import suppress
from ..context import MISSING
from . import naming, screening, sources, values
from .effects import ATTRIBUTES, CONTENTS, Cause, Effects, Site, Target
from .naming import Grade
from .places import CALLED, Place, attributes_in, is_a, is_users, place_of
from .reading import Reader, forced
from .values import Arguments, Deferred, Definition, Instance, Method, Real, Scope, Value

_DEEPEST = 7  # calls
_MOST_IN_A_LIBRARY = 80  # functions read for one call
_MOST_OF_THE_USERS = 500  # and for one cell
_CONTAINERS = (dict, list, set, deque, ContextVar)
_GIVE_ITEMS = ("get", "setdefault", "values")
_STANDARD_TABLES = ("copyreg", "collections", "functools")  # which other libraries write to
_COMPILED_VERBS = {"set", "register", "enable", "disable", "define", "impl"}


@dataclass(frozen=True, eq=False)
class _Returned:
    """What a site's call gave. Calling that, as with a decorator, goes on with the same site."""

    site: Site
    value: Value


class _Compiled:
    """What a library's compiled function gave."""


class Tracer(Reader):
    """Fills `effects` with what assignments do, and `sites` with the calls to be judged."""

    def __init__(self, effects: Effects) -> None:
        self.effects = effects
        self.sites: list[Site] = []
        self._site: Site | None = None
        self._reading: list[ast.AST] = []  # the functions that are being read
        self._users_read = 0

    def trace(self, source: str, scope: Scope, is_certain: bool = True) -> list[Site]:
        self.sites, self.is_certain, self._users_read = [], is_certain, 0
        for statement in sources.parse(source):
            with suppress(Exception):  # it looks into objects of any class
                self.block([statement], scope)
        return self.sites

    def bind(self, name: str, value: Value, scope: Scope) -> None:
        """A cell's variable is not remembered if that could keep the user's data alive."""
        if scope.is_function or (value and all(map(_is_light, value))):
            super().bind(name, value, scope)
        else:
            scope.names.pop(name, None)

    def value(self, node: ast.expr, scope: Scope) -> Value:
        found = super().value(node, scope)
        if scope.is_users:
            for each in found:
                if isinstance(each, Real) and each.place and is_a(each.object, (type, ModuleType)):
                    self.effects.named.add(each.place)
        return found

    def define(self, node: ast.FunctionDef | ast.ClassDef, scope: Scope) -> None:
        made: Value = []
        if isinstance(node, ast.FunctionDef):
            made = [Definition(node, scope)]
        elif not scope.is_function and node.name in scope.globals:
            made = [values.real(scope.globals[node.name])]
        if scope.is_users:
            self._read_header(node, made, scope)
        self.bind(node.name, made, scope)

    def _read_header(self, node: ast.FunctionDef | ast.ClassDef, made: Value, scope: Scope) -> None:
        """Decorators and base classes may register it, and a patch may name its class by a hint."""
        for decorator in reversed(node.decorator_list):
            if isinstance(decorator, ast.Call):
                callees = self.call(decorator, scope, is_for_effect=True)
            else:
                callees = self.value(decorator, scope)
            for callee in callees:
                self._call_from_users(callee, decorator, Arguments([made]), scope, True)
        if isinstance(node, ast.FunctionDef):
            for parameter in node.args.args[:1] if node.decorator_list else ():
                self.value(parameter.annotation or ast.Constant(None), scope)
            return
        for base in (each for written in node.bases for each in self.value(written, scope)):
            for hook in screening.registering_hooks(getattr(base, "object", None)):
                package = hook.__module__.partition(".")[0]
                site = Site(f"class {node.name}", "", None, package, Grade.BY_ITS_CODE, False)
                self.sites.append(site)
                with self._at(site):
                    self._invoke(values.real(hook), "", Arguments([made], is_given=True), scope)

    # Calls

    def call(self, node: ast.Call, scope: Scope, is_for_effect: bool) -> Value:
        name = _name_of(node.func)
        if name == "get_ipython" and self._site and scope.is_direct:
            self._site.is_compiled = True  # the job's shell is another, so the call is made again
        if isinstance(node.func, ast.Attribute):
            holders = self.value(node.func.value, scope)
            if scope.is_users and not naming.grade_of_name(name):  # not worth reading a function
                holders = [each for each in holders if not isinstance(each, Deferred)]
            holders = forced(holders)
        else:
            holders = []
        arguments, found = self.arguments(node, scope), []
        for holder in holders:
            if isinstance(holder, _Compiled) and self._site and name in _COMPILED_VERBS:
                self._site.is_compiled = True
            if (items := self._container_call(holder, name, arguments, scope, node)) is not None:
                found += items
                continue
            for callee in self.attribute([holder], name, scope):
                found += self._call(callee, holder, node, arguments, scope, is_for_effect)
        if not isinstance(node.func, ast.Attribute):
            for callee in self.value(node.func, scope):
                found += self._call(callee, None, node, arguments, scope, is_for_effect)
        return found

    def _call(
        self,
        callee: Any,
        holder: Any,
        node: ast.Call,
        arguments: Arguments,
        scope: Scope,
        is_for_effect: bool,
    ) -> Value:
        if isinstance(callee, Real) and callee.place and callee.place.module == "builtins":
            return self._builtin_call(callee.object, arguments, scope, node)
        if scope.is_users:
            return self._call_from_users(callee, node.func, arguments, scope, is_for_effect, holder)
        name = _name_of(node.func)
        is_setter = bool(naming.grade_of_name(name.lstrip("_")))
        has_arguments = bool(node.args or node.keywords)
        is_starting = not has_arguments and ("configure" in name or "setup" in name)
        if arguments.is_given or (scope.is_direct and is_setter and not is_starting):
            given = replace(arguments, is_given=has_arguments)
            return self._invoke(callee, name, given, scope)
        return [self._deferred(callee, name, arguments, scope)]

    def _call_from_users(
        self,
        callee: Any,
        written: ast.expr,
        arguments: Arguments,
        scope: Scope,
        is_for_effect: bool,
        holder: Any = None,
    ) -> Value:
        name = _name_of(written)
        callee = values.as_method(callee, name)
        if isinstance(callee, _Returned):
            return self._enter(callee.site, callee.value, arguments, scope)
        if _is_users_code(callee):
            return self._invoke(callee, name, arguments, scope)
        if isinstance(callee, Method) and isinstance(callee.owner, Real):
            holder = callee.owner
            if not (holder.place or naming.grade_of_name(name)):
                return []
            callee = replace(callee, owner=(holder := _placed(holder)))
            function, place = callee.function, holder.place and holder.place.then(name)
        elif isinstance(callee, Real):
            function, place = callee, callee.place
        else:
            return []
        if place is None or _is_left_alone(place, function):
            return []
        if not isinstance(written, ast.Attribute) and place.steps:
            name = str(place.steps[-1])  # the library's own, under whatever it was imported as
        owner = getattr(holder, "object", None)
        grade = naming.grade_of_call(name, function.object, owner, is_for_effect)
        if not grade:
            is_getter = not (arguments.positional or arguments.named)
            return [self._deferred(callee, name, arguments, scope)] if is_getter else []
        is_findable = not (getattr(holder, "is_inside", False) or function.is_inside)
        label = f"{ast.unparse(written)}()"
        site = Site(label, name, place if is_findable else None, place.package, grade, True)
        site.is_certain = self.is_certain
        self.sites.append(site)
        return self._enter(site, [callee], arguments, scope)

    def _enter(self, site: Site, callees: Value, arguments: Arguments, scope: Scope) -> Value:
        site.arguments.append(arguments)
        given, found = replace(arguments, is_given=True), []
        with self._at(site):
            for callee in forced(callees):
                found += self._invoke(callee, site.name, given, scope)
        return [_Returned(site, found)]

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
            site.functions_read = _MOST_IN_A_LIBRARY - 8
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
        if site and callee.place and is_elsewhere and _is_left_alone(callee.place, callee):
            site.is_carried |= bool(naming.grade_of_name(name)) and callee.place.package != "atexit"
            return []
        if type(found) is FunctionType:
            return self._invoke_function(callee, name, arguments, caller)
        if type(found) is partial:
            first = [[values.real(each)] for each in found.args]
            arguments = replace(arguments, positional=first + arguments.positional)
            return self._invoke(values.real(found.func), name, arguments, caller)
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
        return [] if is_general else [_Compiled()]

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

    # Stores

    def store(self, target: ast.expr, value: Value, scope: Scope, statement: ast.stmt) -> None:
        removes = isinstance(statement, ast.Delete)
        match target:
            case ast.Name(name) if scope.place:
                self._write(Real(MISSING, scope.place), name, scope, statement, removes)
            case ast.Attribute(holder, name):
                self._set_attribute(self.value(holder, scope), name, value, scope, statement)
            case ast.Subscript(holder):
                for each in forced(self.value(holder, scope)):
                    self._set_item(each, scope, statement, removes)

    def _set_attribute(
        self, holders: Value, name: str, value: Value, scope: Scope, node: ast.AST
    ) -> None:
        is_placed = False
        for holder in forced(holders):
            if isinstance(holder, Instance):
                holder.attributes[name] = value
            elif isinstance(holder, Real):
                self._write(_placed(holder), name, scope, node, isinstance(node, ast.Delete))
            is_placed |= getattr(holder, "object", None) is not MISSING
        if not is_placed and (name == ATTRIBUTES or scope.is_users):
            (self._site or self.effects).patches_unseen = True

    def _set_item(self, holder: Any, scope: Scope, node: ast.AST, removes: bool) -> None:
        if not isinstance(holder, Real):
            return
        holder = _placed(holder)
        setter = values.attribute(holder, "__setitem__")
        is_carried = holder.place and naming.is_left_alone(holder.place)  # as os.environ is
        if is_carried or holder.is_inside or is_a(holder.object, _CONTAINERS):
            self._write(holder, CONTENTS, scope, node, removes)
        if (
            holder.place
            and not is_carried
            and isinstance(setter, Method)
            and not _is_weak(holder.object)
        ):
            site = self._site
            if site is None:
                site = Site(_label(node), "", None, holder.place.package, Grade.LIKELY, False)
                self.sites.append(site)
            with self._at(site):
                self._invoke(setter, "set", Arguments([[], []], is_given=True), scope)

    def _container_call(
        self, holder: Any, name: str, arguments: Arguments, scope: Scope, node: ast.Call
    ) -> Value | None:
        """None unless it is one of the methods that built-in containers have."""
        if not isinstance(holder, Real):
            return None
        found = holder.object
        is_mutator = name in naming.MUTATORS or (name == "set" and is_a(found, ContextVar))
        if not (is_mutator or name in _GIVE_ITEMS):
            return None
        method = values.attribute(holder, name)
        is_inherited = not isinstance(method, Method) or _is_standard(method.function.object)
        is_container = is_a(found, (*_CONTAINERS, MutableMapping)) and is_inherited
        if not (is_container or (found is MISSING and holder.is_inside)):
            return None
        if is_mutator:
            self._set_item(holder, scope, node, name in naming.REMOVERS)
        return self.items_of([holder], arguments.positional[0] if arguments.positional else [])

    def _builtin_call(
        self, function: Any, arguments: Arguments, scope: Scope, node: ast.Call
    ) -> Value:
        first, second, third = (*arguments.positional, [], [], [])[:3]
        name = values.fixed_value(second)
        if function in (setattr, delattr):
            part = name if type(name) is str else ATTRIBUTES
            self._set_attribute(first, part, third, scope, node)
        elif function is getattr and type(name) is str:
            return self.attribute(first, name, scope)
        elif function is vars:
            return self.attribute(first, "__dict__", scope)
        elif function is type and not second:
            known = [each for each in first if getattr(each, "object", MISSING) is not MISSING]
            return [values.real(type(each.object)) for each in known]
        return []

    def _write(self, holder: Real, part: str, scope: Scope, node: ast.AST, removes: bool) -> None:
        if holder.place is None or not (scope.is_users or self._site):
            return
        if not (scope.is_users or scope.mentions_given(node) or self._is_meant(holder, scope)):
            return
        place = holder.place
        if place.steps[-1:] == ("__dict__",):
            target = Target(Place(place.module, place.steps[:-1]), ATTRIBUTES)
        else:
            target = Target(place, CONTENTS if holder.is_inside else part)
        if naming.is_left_alone(target.place):
            if self._site:
                self._site.is_carried = True
        elif self._site and not scope.is_users:
            self._site.targets[target] = removes or self._site.targets.get(target, False)
        else:
            self.effects.add_target(target, Cause(_label(node), Grade.SURE, removes))

    def _is_meant(self, holder: Real, scope: Scope) -> bool:
        """For a store of nothing that the user gave: `disable()` means its flag, and a patch its
        class. Elsewhere a flag says that something was done, which in the job it was not."""
        assert self._site and holder.place
        is_patch = is_a(holder.object, type) and holder.place.package != self._site.package
        return scope.is_direct and (is_patch or self._site.grade > Grade.BY_ITS_CODE)


def _name_of(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _label(node: ast.AST) -> str:
    """A statement up to its first `=`, or a call without its arguments."""
    if isinstance(node, ast.Call):
        return f"{ast.unparse(node.func)}()"
    return ast.unparse(node).partition(" = ")[0][:80]


def _placed(holder: Real) -> Real:
    """A variable of the user's may hold a library's own instance."""
    if holder.place or holder.object is MISSING:
        return holder
    return Real(holder.object, place_of(holder.object))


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


def _is_light(each: Any) -> bool:
    if isinstance(each, Real):
        return each.place is not None or (each.is_fixed and not callable(each.object))
    if isinstance(each, values.Display):
        return all(_is_light(inner) for item in each.items for inner in item)
    return isinstance(each, Definition | Deferred)


def _is_users_code(callee: Any) -> bool:
    match callee:
        case Method(function):
            return _is_users_code(function)
        case Real(found) if is_a(found, (type, FunctionType)):
            return is_users(found.__module__)
        case Real(found):
            wrapped = attributes_in(found).get("__wrapped__")
            return is_users(type(found).__module__) and wrapped is None
        case Instance(kind):
            return is_users(kind.__module__)
    return isinstance(callee, Definition)


def _is_left_alone(place: Place, function: Real) -> bool:
    """By the way that it was reached, or by where it is defined."""
    is_builtin = type(function.object) is BuiltinFunctionType
    own = None if is_builtin else function.place
    return naming.is_left_alone(place) or bool(own and naming.is_left_alone(own))


def _is_compiled_setter(name: str, place: Place, site: Site, caller: Scope) -> bool:
    if caller.is_users:
        return site.grade is Grade.SURE
    is_near = caller.is_direct or caller.depth <= 1
    is_named_so = not _COMPILED_VERBS.isdisjoint(naming.words_in(name))
    is_general = place.package in sys.stdlib_module_names and place.package != "_abc"
    return is_near and is_named_so and not (is_general and place.package != site.package)


def _is_standard(function: Any) -> bool:
    return str(function.__module__).partition(".")[0] in sys.stdlib_module_names


def _is_weak(container: Any) -> bool:
    return type(container).__module__ in ("weakref", "_weakrefset")
