"""Foresees which objects a cell will change in place, while its job has yet to say.

The code is walked once, through the notebook's functions and the user's modules, with each name
standing for the real object that it has here. Assignments to attributes and items are seen for
what they are. A library's code is not entered: its calls are judged by their names. This serves
a warning, so in doubt an object counts as only read.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ...debug import suppress
from ..context import Namespace
from .reads import ATOMS, held_by
from .user_modules import is_own
from .values import (
    Value,
    all_in,
    attribute_of,
    defaults_and_closure,
    item_from,
    item_of,
    items_of,
    type_has,
)

_CHANGES_ITS_OBJECT = re.compile(
    r"(append|extend|pop)(left|item)?|insert|remove|discard|clear|update|setdefault|sort|reverse"
    r"|add|put|push|fill|resize|rotate|load_state_dict|load_weights|set_(weights|params)"
    r"|assign(_add|_sub)?|reset(_parameters)?|[a-z]\w*[a-z0-9]_"
)
_CHANGES_ITS_ARGUMENT = re.compile(r"shuffle|setattr|delattr|copyto|heap(push|pop|ify)|\w+[a-z]_")
_TRAINS = re.compile(
    r"(partial_)?fit(_\w+)?|train(_on_batch|_step)?|step|learn|minimize|optimize|apply_gradients"
)
_LEARNS = ("fit", "learn", "trainable_weights")  # what such an object has
_MOST_CALLS = 300
_MOST_WALKED = 20_000


@dataclass
class _Scope:
    globals: Namespace
    names: dict[str, Value]
    declared_global: set[str] = field(default_factory=set)
    flags: dict[str, bool] = field(default_factory=dict)  # as in `run_epoch(training=False)`


@dataclass
class Foreseen:
    objects: dict[int, Any] = field(default_factory=dict)  # by id: those that will be changed
    names: set[str] = field(default_factory=set)  # globals that a function will assign


def foresee(statements: list[ast.stmt], namespace: Namespace, inputs: Namespace) -> Foreseen:
    """`inputs` are what the names were at the submit."""
    walker = _Walker(namespace)
    walker.cell_names |= {name: Value([value]) for name, value in inputs.items()}
    walker.run(statements, _Scope(namespace, walker.cell_names))
    return walker.found


class _Walker:
    def __init__(self, namespace: Namespace) -> None:
        self.found = Foreseen()
        self.cell_names: dict[str, Value] = {}
        self._namespace = namespace
        self._entered: set[object] = set()
        self._trained: dict[int, Any] = {}

    def run(self, nodes: Iterable[ast.AST], scope: _Scope) -> None:
        for node in nodes:
            match node:
                case ast.Assign(targets, value):
                    result = self._evaluate(value, scope)
                    for target in targets:
                        self._assign(target, result, scope)
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(target, self._evaluate(value, scope), scope)
                case ast.AugAssign(target, _, value):
                    self._evaluate(value, scope)
                    old = self._evaluate(target, scope)
                    self._change(
                        each for each in old.objects if type_has(each, "__iadd__", "__ior__")
                    )
                    self._assign(target, old, scope)
                case ast.Delete(targets):
                    for target in targets:
                        self._assign(target, Value(), scope)
                case ast.For(target, source, body, orelse):
                    self._assign(target, items_of(self._evaluate(source, scope)), scope)
                    self.run(body + orelse, scope)
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    scope.names[node.name] = Value(definition=node)
                case ast.ClassDef():
                    scope.names[node.name] = Value()
                case ast.Global(names):
                    scope.declared_global.update(names)
                case ast.If(ast.Name(name), body, orelse) if name in scope.flags:
                    self.run(body if scope.flags[name] else orelse, scope)
                case ast.expr():
                    self._evaluate(node, scope)
                case _:
                    self.run(ast.iter_child_nodes(node), scope)

    def _assign(self, target: ast.expr, value: Value, scope: _Scope) -> None:
        match target:
            case ast.Name(name):
                if name in scope.declared_global and scope.globals is self._namespace:
                    self.found.names.add(name)
                scope.names[name] = value
                scope.flags.pop(name, None)
            case ast.Attribute(owner) | ast.Subscript(owner):
                self._change(self._evaluate(owner, scope).objects)
            case ast.Tuple(parts) | ast.List(parts):
                values = value.parts or [Value(sources=value.everything)] * len(parts)
                for part, each in zip(parts, values, strict=False):
                    self._assign(part, each, scope)

    def _change(self, objects: Iterable[Any]) -> None:
        for each in objects:
            if not issubclass(type(each), (*ATOMS, tuple, frozenset)):
                self.found.objects[id(each)] = each

    def _evaluate(self, node: ast.AST, scope: _Scope) -> Value:
        match node:
            case ast.Name(name):
                return self._look_up(name, scope)
            case ast.Constant(constant):
                return Value([constant])
            case ast.Attribute(owner, name):
                return attribute_of(self._evaluate(owner, scope), name)
            case ast.Subscript(owner, index):
                return item_of(self._evaluate(owner, scope), self._evaluate(index, scope))
            case ast.Call():
                return self._call(node, scope)
            case ast.Tuple(parts) | ast.List(parts):
                values = [self._evaluate(part, scope) for part in parts]
                return Value(sources=all_in(values), parts=values)
            case ast.Lambda():
                return Value()
        values = [self._evaluate(part, scope) for part in ast.iter_child_nodes(node)]
        return Value(sources=all_in(values))

    def _look_up(self, name: str, scope: _Scope) -> Value:
        if name in scope.names:
            return scope.names[name]
        if scope.globals is self._namespace and name in self.cell_names:
            return self.cell_names[name]
        return Value([scope.globals[name]] if name in scope.globals else [])

    def _call(self, call: ast.Call, scope: _Scope) -> Value:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        receiver = Value()
        if isinstance(call.func, ast.Attribute):
            receiver = self._evaluate(call.func.value, scope)
            callee = attribute_of(receiver, name)
        else:
            callee = self._evaluate(call.func, scope)
        arguments = [self._evaluate(each, scope) for each in call.args]
        keywords = {each.arg or "": self._evaluate(each.value, scope) for each in call.keywords}

        if callee.definition:
            inner = _Scope(
                scope.globals, {} if scope.names is self.cell_names else dict(scope.names)
            )
            self._enter(callee.definition, inner, arguments, keywords)
        elif not sum(self._follow(each, arguments, keywords) for each in callee.objects):
            self._judge(name, receiver, arguments, keywords)
        origin = receiver if isinstance(call.func, ast.Attribute) else callee
        sources = all_in([origin, *arguments, *keywords.values()])
        return Value(sources=sources, item=item_from(name, receiver, arguments))

    def _follow(self, callee: Any, arguments: list[Value], keywords: dict[str, Value]) -> bool:
        """Walk the callee's code, if it is the user's."""
        if type(callee) is partial:
            arguments = [*(Value([each]) for each in callee.args), *arguments]
            keywords = {key: Value([each]) for key, each in callee.keywords.items()} | keywords
            return self._follow(callee.func, arguments, keywords)
        if type(callee) is MethodType:
            return self._follow(callee.__func__, [Value([callee.__self__]), *arguments], keywords)
        if type(callee) is not FunctionType:
            method = inspect.getattr_static(type(callee), "__call__", None)
            is_plain = type(method) is FunctionType
            return is_plain and self._follow(MethodType(method, callee), arguments, keywords)
        function = inspect.unwrap(callee)
        home = getattr(function, "__globals__", {})
        if home is not self._namespace and not is_own(sys.modules.get(home.get("__name__", ""))):
            return False
        with suppress(OSError, SyntaxError, ValueError, IndexError):
            definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
            if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
                scope = _Scope(home, defaults_and_closure(function))
                self._enter(definition, scope, arguments, keywords, function.__code__)
                return True
        return False

    def _enter(
        self,
        definition: ast.FunctionDef | ast.AsyncFunctionDef,
        scope: _Scope,
        arguments: list[Value],
        keywords: dict[str, Value],
        identity: object = None,
    ) -> None:
        given = [*arguments, *keywords.values()]
        visit = (
            identity or definition,
            *(id(each) for value in given for each in value.everything),
        )
        if visit in self._entered or len(self._entered) >= _MOST_CALLS:
            return
        self._entered.add(visit)
        positional = [each.arg for each in (*definition.args.posonlyargs, *definition.args.args)]
        for node in ast.walk(definition.args):
            if isinstance(node, ast.arg):
                scope.names.setdefault(node.arg, Value())
        scope.names |= dict(zip(positional, arguments, strict=False)) | keywords
        for name, value in scope.names.items():
            if len(value.objects) == 1 and type(value.objects[0]) is bool:
                scope.flags[name] = value.objects[0]
        self.run(definition.body, scope)

    def _judge(
        self, name: str, receiver: Value, arguments: list[Value], keywords: dict[str, Value]
    ) -> None:
        """A call into a library."""
        objects = [each for each in receiver.objects if not isinstance(each, ModuleType)]
        self._change(keywords.get("out", Value()).objects)
        if any(each is True for each in keywords.get("inplace", Value()).objects):
            self._change(objects)
        if _TRAINS.fullmatch(name):
            if name == "train" and any(type_has(each, "eval") for each in objects):
                return  # `model.train()` only sets a flag
            self._change(objects)
            self._train(receiver.everything)
            is_scaler = any(type_has(each, "unscale_") for each in objects) or not objects
            for value in (*arguments, *keywords.values()):
                self._train(value.everything if name == "step" and is_scaler else value.objects)
        elif not objects and not receiver.sources:
            if arguments and _CHANGES_ITS_ARGUMENT.fullmatch(name):
                self._change(arguments[0].objects)
        elif _CHANGES_ITS_OBJECT.fullmatch(name):
            self._change(each for each in objects if not _gives_a_copy(each, name))

    def _train(self, holders: list[Any]) -> None:
        """What learns among these, and in them: estimators and trainable tensors, but not data."""
        for holder in holders:
            if id(holder) not in self._trained:
                self._trained[id(holder)] = holder
                self._change(filter(_learns, held_by(holder, _MOST_WALKED)))


def _learns(value: Any) -> bool:
    return type_has(value, *_LEARNS) or (
        type_has(value, "requires_grad") and value.requires_grad is True
    )


def _gives_a_copy(value: Any, method: str) -> bool:
    """Arrays, frames and datasets do, from methods by which other objects change."""
    if method == "sort":
        return type_has(value, "shape") and not type_has(value, "partition")
    return (
        method in ("add", "assign")
        and type_has(value, "shape")
        and not type_has(value, "assign_add")
    )
