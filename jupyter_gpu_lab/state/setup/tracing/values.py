"""What an expression may stand for, when code is read and not run."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ....debug import suppress
from ...context import MISSING, Namespace
from ..places import Place, is_a, is_users, place_by_name, stored_attribute

# All that an expression may stand for. It is empty if nothing is known.
Value = list[Any]


@dataclass(frozen=True, eq=False)
class Real:
    """An object of this process. It is MISSING where only running code could give it."""

    object: Any
    place: Place | None = None
    is_inside: bool = False  # it is somewhere in the table at `place`
    is_fixed: bool = False  # the code meant this very value when it ran, as with a literal


@dataclass(frozen=True, eq=False)
class Definition:
    """A `def` or a `lambda` that was met in the code."""

    node: ast.FunctionDef | ast.Lambda
    scope: "Scope"


@dataclass(frozen=True, eq=False)
class Method:
    function: Real
    owner: Any  # its first argument
    name: str


@dataclass(frozen=True, eq=False)
class Instance:
    """An object that the code makes."""

    kind: type
    attributes: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Display:
    """A tuple or a list that is written out."""

    kind: type
    items: list[Value]


@dataclass(frozen=True, eq=False)
class Deferred:
    """A call's result. The function is read only if something is done with that."""

    read: Callable[[], Value]


@dataclass
class Arguments:
    positional: list[Value] = field(default_factory=list)
    named: dict[str, Value] = field(default_factory=dict)
    is_whole: bool = True  # there is no `*` or `**`
    is_given: bool = False  # some come from the user's call

    def after(self, first: Any) -> "Arguments":
        return Arguments([[first], *self.positional], self.named, self.is_whole, self.is_given)


@dataclass(eq=False)
class Scope:
    """The variables of one call, or of the notebook."""

    globals: Namespace
    is_users: bool
    outer: "Scope | None" = None
    depth: int = 0  # of calls; a library's are counted from the user's call
    is_direct: bool = True  # each call on the way here is named as set-up is
    is_function: bool = False
    names: dict[str, Value] = field(default_factory=dict)
    cells: dict[str, Place] = field(default_factory=dict)  # where its closure's variables are
    declared_global: set[str] = field(default_factory=set)
    given: set[str] = field(default_factory=set)  # names whose values come from the user's call
    returned: Value = field(default_factory=list)

    @property
    def place(self) -> Place | None:
        """That of its globals, if they are a library's."""
        name = self.globals.get("__name__")
        return Place(name) if isinstance(name, str) and not self.is_users else None

    def look_up(self, name: str) -> Value:
        scope: Scope | None = self
        while scope and name not in self.declared_global:
            if name in scope.names:
                return scope.names[name]
            scope = scope.outer
        if name in self.globals:
            place = self.place
            found = real(self.globals[name], place and place.then(name))
            is_variable = self.is_users and not _is_called(found.object, name)
            return [replace(found, is_fixed=False) if is_variable else found]
        built_in = self.globals.get("__builtins__", {})
        built_in = vars(built_in) if is_a(built_in, ModuleType) else built_in
        return [real(built_in[name])] if name in built_in else []

    def mentions_given(self, node: ast.AST) -> bool:
        return any(isinstance(each, ast.Name) and each.id in self.given for each in ast.walk(node))


def _is_called(value: Any, name: str) -> bool:
    """Under any other name, a class or a function may have been another when the code ran."""
    return is_a(value, ModuleType) or (callable(value) and getattr(value, "__name__", "") == name)


def real(value: Any, place: Place | None = None, is_inside: bool = False) -> Real:
    """A module, class or function has the place of its name, however it was reached."""
    if named := place_by_name(value):
        return Real(value, named, is_fixed=True)
    if is_a(value, (type, FunctionType)) and is_users(value.__module__):
        return Real(value, is_fixed=True)
    return Real(value, place, is_inside)


def attribute(holder: Any, name: str) -> Any:
    """One of the things above, or None. A property is given as a Method without a name."""
    if isinstance(holder, Instance):
        found = stored_attribute(holder.kind, name)
        return _bound(found, holder, real(holder.kind), name) or real(found)
    if not isinstance(holder, Real):
        return None
    value, place = holder.object, holder.place
    if place and not holder.is_inside:
        place = place.then(name)
    if value is MISSING:
        return Real(MISSING, place, holder.is_inside)
    if name == "__class__":
        return real(type(value))
    found = stored_attribute(value, name)
    is_class = is_a(value, type)
    if is_class and type(found) is classmethod:
        return Method(real(found.__func__), holder, name)
    is_from_its_class = found is stored_attribute(type(value), name) and found is not MISSING
    if is_from_its_class and not is_a(value, ModuleType):
        if type(found) is MemberDescriptorType:
            slot, found = found, MISSING
            with suppress(AttributeError):
                found = slot.__get__(value)
        elif method := _bound(found, holder, real(type(value)), name):
            return method
    if type(found) is staticmethod:
        found = found.__func__
    result = real(found, place, holder.is_inside)
    is_constant = holder.is_fixed and holder.place is not None and not callable(found)
    return Real(found, place, is_fixed=True) if is_constant and name.isupper() else result


def _bound(found: Any, owner: Any, kind: Real, name: str) -> Method | None:
    if type(found) is FunctionType:
        return Method(real(found), owner, name)
    if type(found) is classmethod:
        return Method(real(found.__func__), kind, name)
    if type(found) is property and found.fget:
        return Method(real(found.fget), owner, "")
    return None


def as_method(callee: Any, name: str) -> Any:
    """A bound method that is kept in a variable, as `register = registry.register`."""
    if not (isinstance(callee, Real) and type(callee.object) is MethodType):
        return callee
    place = callee.place and (callee.place if callee.is_inside else callee.place.then("__self__"))
    owner = real(callee.object.__self__, place, callee.is_inside)
    return Method(real(callee.object.__func__), owner, name)


def without_partial(function: Any, arguments: Arguments) -> tuple[Real, Arguments]:
    """The function under a `functools.partial`, and all that it is given."""
    positional = [[real(each)] for each in function.args] + arguments.positional
    named = {name: [real(each)] for name, each in function.keywords.items()} | arguments.named
    return real(function.func), replace(arguments, positional=positional, named=named)


def fixed_value(value: Value) -> Any:
    """The one object that it stands for beyond doubt, or MISSING."""
    match value:
        case [Real(found, is_fixed=True)]:
            return found
        case [Display(kind, items)]:
            found = [fixed_value(item) for item in items]
            return MISSING if any(each is MISSING for each in found) else kind(found)
    return MISSING
