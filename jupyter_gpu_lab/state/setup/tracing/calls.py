"""Follows the user's code into libraries, to see where its set-up is stored.

Of the user's code, every call is followed. Of a library's, only the calls that are handed something
of the user's, or are named as set-up is. That leaves out what a library does for its own sake, such
as starting lazily, which a job must do for itself.
"""

import ast
import sys
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from ....debug import suppress
from .. import naming, screening, sources
from ..effects import Cause, Site, Target
from ..naming import Grade
from ..places import attributes_in, is_a, is_users, place_by_name
from . import values
from .functions import COMPILED_VERBS, Compiled, is_left_alone
from .reading import forced
from .stores import StoreReader, placed
from .values import Arguments, Deferred, Definition, Instance, Method, Real, Scope, Value


@dataclass(frozen=True, eq=False)
class _Returned:
    """What a site's call gave. Calling that, as with a decorator, goes on with the same site."""

    site: Site
    value: Value


class Tracer(StoreReader):
    """Fills `effects` with what assignments do, and `sites` with the calls to be judged."""

    def trace(self, source: str, scope: Scope, is_certain: bool = True) -> list[Site]:
        self.sites, self.is_certain, self._users_read = [], is_certain, 0
        for statement in sources.parse(source):
            with suppress(Exception):  # it looks into objects of any class
                self.block([statement], scope)
        return self.sites

    def trace_functions(self, source: str, scope: Scope) -> list[Site]:
        """As if each function and method that it defines were called."""
        self.is_certain = False
        for statement in sources.parse(source):
            for node in statement.body if isinstance(statement, ast.ClassDef) else [statement]:
                if isinstance(node, ast.FunctionDef):
                    with suppress(Exception):
                        unknown = Arguments(is_whole=False)
                        self._invoke(Definition(node, scope), node.name, unknown, scope)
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
            if self._site and _empties_a_cache(node, holder):
                self._site.clears.append(holder.place.then(name))
                continue
            if isinstance(holder, Compiled) and self._site and name in COMPILED_VERBS:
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
        if isinstance(callee, Real) and type(callee.object) is partial:
            callee, arguments = values.without_partial(callee.object, arguments)
        if isinstance(callee, Real) and callee.place and callee.place.module == "unittest.mock":
            self._note_mock(arguments, written)
        if isinstance(callee, _Returned):
            return self._enter(callee.site, callee.value, arguments, scope)
        if _is_users_code(callee):
            return self._invoke(callee, name, arguments, scope)
        if isinstance(callee, Method) and isinstance(callee.owner, Real):
            holder = callee.owner
            if not (holder.place or naming.grade_of_name(name)):
                return []
            callee = replace(callee, owner=(holder := placed(holder)))
            function, place = callee.function, holder.place and holder.place.then(name)
        elif isinstance(callee, Real):
            function, place = callee, callee.place
        else:
            return []
        if place is None or is_left_alone(place, function):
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

    def _note_mock(self, arguments: Arguments, written: ast.expr) -> None:
        """`patch("a.b")` and `patch.object(a, "b")` last if they are started."""
        first, second = map(values.fixed_value, (*arguments.positional, [], [])[:2])
        if type(first) is str:
            module, _, second = first.rpartition(".")
            first = sys.modules.get(module)
        if type(second) is str and (place := place_by_name(first)):
            cause = Cause(f"{ast.unparse(written)}()", Grade.BY_ITS_CODE)
            if not naming.is_left_alone(place):
                self.effects.add_target(Target(place, second), cause)

    def _enter(self, site: Site, callees: Value, arguments: Arguments, scope: Scope) -> Value:
        site.arguments.append(arguments)
        given, found = replace(arguments, is_given=True), []
        with self._at(site):
            for callee in forced(callees):
                found += self._invoke(callee, site.name, given, scope)
        return [_Returned(site, found)]


def _name_of(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _empties_a_cache(node: ast.Call, holder: Any) -> bool:
    if _name_of(node.func) not in ("clear", "cache_clear") or not isinstance(holder, Real):
        return False
    return bool(holder.place) and not holder.is_inside and "cache" in ast.unparse(node).lower()


def _is_light(each: Any) -> bool:
    if isinstance(each, Real):
        return each.place is not None or each.is_fixed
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
