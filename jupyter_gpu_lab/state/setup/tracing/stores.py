"""Notes the assignments, and the calls of containers' methods, that change a library."""

import ast
import sys
from collections import deque
from collections.abc import MutableMapping
from contextvars import ContextVar
from typing import Any

from ...context import MISSING
from .. import naming
from ..effects import ATTRIBUTES, CONTENTS, Cause, Effects, Site, Target
from ..naming import Grade
from ..places import Place, is_a, place_of
from . import values
from .functions import FunctionReader
from .reading import forced
from .values import Arguments, Instance, Method, Real, Scope, Value

_CONTAINERS = (dict, list, set, deque, ContextVar)
_GIVE_ITEMS = ("get", "setdefault", "values")


class StoreReader(FunctionReader):
    """The user's own stores go straight to `effects`. A library's go to the site in hand."""

    def __init__(self, effects: Effects) -> None:
        super().__init__()
        self.effects = effects
        self.sites: list[Site] = []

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
                self._write(placed(holder), name, scope, node, isinstance(node, ast.Delete))
            is_placed |= getattr(holder, "object", None) is not MISSING
        if not is_placed and (name == ATTRIBUTES or scope.is_users):
            (self._site or self.effects).patches_unseen = True

    def _set_item(self, holder: Any, scope: Scope, node: ast.AST, removes: bool) -> None:
        if not isinstance(holder, Real):
            return
        holder = placed(holder)
        setter = values.attribute(holder, "__setitem__")
        is_carried = holder.place and naming.is_left_alone(holder.place)  # as os.environ is
        if is_carried or holder.is_inside or is_a(holder.object, _CONTAINERS):
            self._write(holder, CONTENTS, scope, node, removes)
        is_weak = type(holder.object).__module__ in ("weakref", "_weakrefset")
        if holder.place and isinstance(setter, Method) and not (is_carried or is_weak):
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


def _label(node: ast.AST) -> str:
    """A statement up to its first `=`, or a call without its arguments."""
    if isinstance(node, ast.Call):
        return f"{ast.unparse(node.func)}()"
    return ast.unparse(node).partition(" = ")[0][:80]


def placed(holder: Real) -> Real:
    """A variable of the user's may hold a library's own instance."""
    if holder.place or holder.object is MISSING:
        return holder
    return Real(holder.object, place_of(holder.object))


def _is_standard(function: Any) -> bool:
    return str(function.__module__).partition(".")[0] in sys.stdlib_module_names
