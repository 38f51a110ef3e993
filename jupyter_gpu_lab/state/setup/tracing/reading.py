"""Reads Python's statements and expressions without running them.

Both arms of a branch are read, and a loop's body once. Names are looked up in the live process, so
`library.Store._table` is the real table, and its place is known. What a call or a store means is
left to a subclass.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from ....debug import suppress
from ...context import MISSING
from ..places import is_a
from . import values
from .values import Arguments, Deferred, Definition, Display, Instance, Method, Real, Scope, Value

_MOST_OPTIONS = 16


class Reader:
    is_certain = True  # whether the statement in hand surely ran

    def call(self, node: ast.Call, scope: Scope, is_for_effect: bool) -> Value:
        raise NotImplementedError

    def define(self, node: ast.FunctionDef | ast.ClassDef, scope: Scope) -> None:
        raise NotImplementedError

    def store(self, target: ast.expr, value: Value, scope: Scope, statement: ast.stmt) -> None:
        """An assignment to, or a deletion of, an attribute, an item or a global."""
        raise NotImplementedError

    def read_property(self, getter: Method, scope: Scope) -> Value:
        raise NotImplementedError

    @contextmanager
    def in_doubt(self) -> Iterator[None]:
        before, self.is_certain = self.is_certain, False
        try:
            yield
        finally:
            self.is_certain = before

    def block(self, statements: Iterable[ast.stmt], scope: Scope) -> None:
        before = self.is_certain
        for statement in statements:
            self._statement(statement, scope)
            if isinstance(statement, ast.Return | ast.Raise):
                break
            if scope.returned:  # perhaps, in a branch above
                self.is_certain = False
        self.is_certain = before

    def _statement(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Expr(ast.Call() as call):
                self.call(call, scope, is_for_effect=True)
            case ast.Assign(targets, source):
                value = self.value(source, scope)
                for target in targets:
                    self._assign(target, value, scope, node)
            case ast.AnnAssign(target, _, ast.expr() as source):
                self._assign(target, self.value(source, scope), scope, node)
            case ast.AugAssign(target, _, source):
                self.value(source, scope)
                self._assign(target, [], scope, node)
            case ast.Delete(targets):
                for target in targets:
                    self._assign(target, [], scope, node)
            case ast.Return(source):
                scope.returned += (self.value(source, scope) if source else []) or [Real(MISSING)]
            case ast.Global(names):
                scope.declared_global.update(names)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.FunctionDef() | ast.ClassDef():
                self.define(node, scope)
            case _:
                self._compound(node, scope)

    def _compound(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.If(test, body, orelse):
                if (truth := self._truth(test, scope)) is not None:
                    self.block(body if truth else orelse, scope)
                    return
                with self.in_doubt():
                    self.block(body, scope)
                    self.block(orelse, scope)
            case ast.For(target, source, body):
                self._loop(node, target, self.value(source, scope), body, scope)
            case ast.While(_, body):
                with self.in_doubt():
                    self.block(body, scope)
            case ast.With(items, body):  # what a context manager sets, it also puts back
                for item in items:
                    if item.optional_vars:
                        self._assign(item.optional_vars, [], scope, node)
                self.block(body, scope)
            case ast.Try(body, handlers, orelse, finalbody):
                self.block(body + orelse, scope)
                with self.in_doubt():
                    for handler in handlers:
                        self.block(handler.body, scope)
                self.block(finalbody, scope)
            case ast.Match(_, cases):
                with self.in_doubt():
                    for case in cases:
                        self.block(case.body, scope)
            case ast.Expr(source):
                self.value(source, scope)

    def _loop(
        self, node: ast.For, target: ast.expr, source: Value, body: list[ast.stmt], scope: Scope
    ) -> None:
        match source:
            case [Display(_, items)] if len(items) <= _MOST_OPTIONS and scope.is_users:
                for item in items:
                    self._assign(target, item, scope, node)
                    self.block(body, scope)
            case _:
                with self.in_doubt():
                    self._assign(target, self.items_of(source, []), scope, node)
                    self.block(body, scope)

    def _truth(self, test: ast.expr, scope: Scope) -> bool | None:
        """None unless literals decide it."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                truth = self._truth(operand, scope)
                return None if truth is None else not truth
            case ast.Compare(left, [ast.Is() | ast.IsNot() as kind], [ast.Constant(None)]):
                found = values.fixed_value(self.value(left, scope))
                return None if found is MISSING else (found is None) == isinstance(kind, ast.Is)
        value = self.value(test, scope)
        found = values.fixed_value(value)
        is_literal = type(found) in (bool, int, str, type(None)) and value[0].place is None
        return bool(found) if is_literal else None

    def _assign(self, target: ast.expr, value: Value, scope: Scope, statement: ast.stmt) -> None:
        source = getattr(statement, "value", None) or getattr(statement, "iter", None)
        if isinstance(target, ast.Tuple | ast.List):
            is_matched = len(value) == 1 and isinstance(value[0], Display)
            items = value[0].items if is_matched else []
            for number, each in enumerate(target.elts):
                item = items[number] if len(items) == len(target.elts) else []
                self._assign(each, item, scope, statement)
            return
        root = target
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        is_local = isinstance(root, ast.Name) and root.id not in scope.declared_global
        if not (is_local and root is target):
            self.store(target, value, scope, statement)
        elif isinstance(target, ast.Name):
            self.bind(target.id, value, scope)
        is_changed = isinstance(root, ast.Name) and root.id in scope.names
        if is_changed and source and scope.given and scope.mentions_given(source):
            scope.given.add(root.id)  # type: ignore[attr-defined]

    def bind(self, name: str, value: Value, scope: Scope) -> None:
        if not self.is_certain and name in scope.names:
            value = (scope.names[name] or [Real(MISSING)]) + (value or [Real(MISSING)])
        scope.names[name] = value[-_MOST_OPTIONS:]

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        """Only what is loaded is found. Nothing is imported."""
        for alias in node.names:
            if isinstance(node, ast.Import):
                name = alias.asname or alias.name.partition(".")[0]
                module = sys.modules.get(alias.name if alias.asname else name)
                scope.names[name] = [values.real(module)] if module else []
                continue
            module = None
            with suppress(ImportError, ValueError):
                origin = "." * node.level + (node.module or "")
                package = scope.globals.get("__package__")
                module = sys.modules.get(importlib.util.resolve_name(origin, package))
            found = self.attribute([values.real(module)], alias.name, scope) if module else []
            scope.names[alias.asname or alias.name] = found

    def value(self, node: ast.expr, scope: Scope) -> Value:
        match node:
            case ast.Constant(constant):
                return [Real(constant, is_fixed=True)]
            case ast.Name(name):
                return scope.look_up(name)
            case ast.Attribute(holder, name):
                return self.attribute(self.value(holder, scope), name, scope)
            case ast.Subscript(holder, key):
                return self.items_of(self.value(holder, scope), self.value(key, scope))
            case ast.Call():
                return self.call(node, scope, is_for_effect=False)
            case ast.Lambda():
                return [Definition(node, scope)]
            case ast.Tuple(items) | ast.List(items):
                kind = tuple if isinstance(node, ast.Tuple) else list
                return [Display(kind, [self.value(item, scope) for item in items])]
            case ast.IfExp(_, first, second):
                return self._any_of([first, second], scope)
            case ast.BoolOp(_, operands):
                return self._any_of(operands, scope)
            case ast.NamedExpr(ast.Name(name), source):
                self.bind(name, value := self.value(source, scope), scope)
                return value
            case ast.Dict() | ast.Set() | ast.UnaryOp() if scope.is_users:
                with suppress(ValueError, TypeError):
                    return [Real(ast.literal_eval(node), is_fixed=True)]
        with self.in_doubt():
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    self.value(child, scope)
        return []

    def _any_of(self, nodes: list[ast.expr], scope: Scope) -> Value:
        with self.in_doubt():
            return [each for node in nodes for each in self.value(node, scope) or [Real(MISSING)]]

    def attribute(self, holders: Value, name: str, scope: Scope) -> Value:
        found: Value = []
        for holder in forced(holders):
            if isinstance(holder, Instance) and name in holder.attributes:
                found += holder.attributes[name]
                continue
            each = values.attribute(holder, name)
            if scope.is_users and self.is_certain and _is_unloaded(each, holder):
                with suppress(Exception):  # the user's code has got it, so this imports nothing
                    each = values.real(getattr(holder.object, name), each.place)
            if isinstance(each, Method) and not each.name:
                found += self.read_property(each, scope)
            elif each is not None:
                found.append(each)
        return found

    def items_of(self, holders: Value, key: Value) -> Value:
        """What subscripting or going through them may give."""
        found: Value = []
        for holder in forced(holders):
            if isinstance(holder, Display):
                found += [each for item in holder.items for each in item or [Real(MISSING)]]
            elif isinstance(holder, Real):
                items = _items_in(holder.object, values.fixed_value(key))
                found += [_as_item(item, holder) for item in items]
        return found

    def arguments(self, node: ast.Call, scope: Scope) -> Arguments:
        found = Arguments()
        for each in node.args:
            found.is_whole &= not isinstance(each, ast.Starred)
            value = self.value(each, scope)
            if found.is_whole:
                found.positional.append(value)
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            if keyword.arg:
                found.named[keyword.arg] = value
            else:
                found.is_whole = False
        nodes = (*node.args, *node.keywords)
        found.is_given = bool(scope.given) and any(map(scope.mentions_given, nodes))
        return found


def forced(value: Value) -> Value:
    """With each deferred call read."""
    found: Value = []
    for each in value:
        found += forced(each.read()) if isinstance(each, Deferred) else [each]
    return found


def _is_unloaded(found: Any, holder: Any) -> bool:
    """Whether it is a name that a lazy module gives only when it is asked."""
    is_absent = isinstance(found, Real) and found.object is MISSING
    return is_absent and is_a(holder.object, ModuleType)


def _items_in(container: Any, key: Any) -> list[Any]:
    if is_a(container, dict) and (type(key) in (str, int) or is_a(key, type)):
        return [dict.get(container, key, MISSING)]
    if type(container) in (tuple, list) and 0 < len(container) <= _MOST_OPTIONS:
        return list(container)
    return [MISSING]


def _as_item(item: Any, holder: Real) -> Real:
    if is_a(item, (type, ModuleType)):
        return values.real(item, holder.place, is_inside=True)
    return Real(item, holder.place, is_inside=True)
