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
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ...debug import suppress
from ..context import MISSING, Namespace
from .reads import ATOMS, held_by
from .user_modules import is_own

_CHANGES_ITS_OBJECT = re.compile(
    r"(append|extend|pop)(left|item)?|insert|remove|discard|clear|update|setdefault|sort|reverse"
    r"|add|put|push|fill|resize|rotate|load_state_dict|load_weights|set_(weights|params)"
    r"|assign(_add|_sub)?|reset(_parameters)?|[a-z]\w*[a-z0-9]_"
)
_CHANGES_ITS_ARGUMENT = re.compile(r"shuffle|setattr|delattr|copyto|heap(push|pop|ify)|\w+[a-z]_")
_TRAINS = re.compile(
    r"(partial_)?fit(_\w+)?|train(_on_batch|_step)?|step|learn|minimize|optimize|apply_gradients"
)
_PASSES_ITEMS_ON = ("reversed", "sorted", "list", "tuple", "iter", "tqdm")
_GIVES_PARTS = re.compile(r"(named_)?(parameters|buffers|modules|children)|values|items")
_LEARNS = ("fit", "learn", "trainable_weights")  # what such an object has
_MOST_CALLS = 300
_MOST_ITEMS = 20
_MOST_WALKED = 20_000


@dataclass
class _Value:
    """What an expression may come to."""

    objects: list[Any] = field(default_factory=list)  # the notebook's own
    sources: list[Any] = field(default_factory=list)  # those that a new object was made from
    definition: ast.FunctionDef | ast.AsyncFunctionDef | None = None  # a function of the cell's
    parts: "list[_Value] | None" = None  # of a tuple or a list that the code makes
    item: "_Value | None" = None  # of an iterator that it makes

    @property
    def everything(self) -> list[Any]:
        return self.objects + self.sources


@dataclass
class _Scope:
    globals: Namespace
    names: dict[str, _Value]
    declared_global: set[str] = field(default_factory=set)
    flags: dict[str, bool] = field(default_factory=dict)  # as in `run_epoch(training=False)`


@dataclass
class Foreseen:
    objects: dict[int, Any] = field(default_factory=dict)  # by id: those that will be changed
    names: set[str] = field(default_factory=set)  # globals that a function will assign


def foresee(statements: list[ast.stmt], namespace: Namespace, inputs: Namespace) -> Foreseen:
    """`inputs` are what the names were at the submit."""
    walker = _Walker(namespace)
    walker.cell_names |= {name: _Value([value]) for name, value in inputs.items()}
    walker.run(statements, _Scope(namespace, walker.cell_names))
    return walker.found


class _Walker:
    def __init__(self, namespace: Namespace) -> None:
        self.found = Foreseen()
        self.cell_names: dict[str, _Value] = {}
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
                    self._change(each for each in old.objects if _has(each, "__iadd__", "__ior__"))
                    self._assign(target, old, scope)
                case ast.Delete(targets):
                    for target in targets:
                        self._assign(target, _Value(), scope)
                case ast.For(target, source, body, orelse):
                    self._assign(target, _items_of(self._evaluate(source, scope)), scope)
                    self.run(body + orelse, scope)
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    scope.names[node.name] = _Value(definition=node)
                case ast.ClassDef():
                    scope.names[node.name] = _Value()
                case ast.Global(names):
                    scope.declared_global.update(names)
                case ast.If(ast.Name(name), body, orelse) if name in scope.flags:
                    self.run(body if scope.flags[name] else orelse, scope)
                case ast.expr():
                    self._evaluate(node, scope)
                case _:
                    self.run(ast.iter_child_nodes(node), scope)

    def _assign(self, target: ast.expr, value: _Value, scope: _Scope) -> None:
        match target:
            case ast.Name(name):
                if name in scope.declared_global and scope.globals is self._namespace:
                    self.found.names.add(name)
                scope.names[name] = value
                scope.flags.pop(name, None)
            case ast.Attribute(owner) | ast.Subscript(owner):
                self._change(self._evaluate(owner, scope).objects)
            case ast.Tuple(parts) | ast.List(parts):
                values = value.parts or [_Value(sources=value.everything)] * len(parts)
                for part, each in zip(parts, values, strict=False):
                    self._assign(part, each, scope)

    def _change(self, objects: Iterable[Any]) -> None:
        for each in objects:
            if not issubclass(type(each), (*ATOMS, tuple, frozenset)):
                self.found.objects[id(each)] = each

    def _evaluate(self, node: ast.AST, scope: _Scope) -> _Value:
        match node:
            case ast.Name(name):
                return self._look_up(name, scope)
            case ast.Constant(constant):
                return _Value([constant])
            case ast.Attribute(owner, name):
                return _attribute_of(self._evaluate(owner, scope), name)
            case ast.Subscript(owner, index):
                return _item_of(self._evaluate(owner, scope), self._evaluate(index, scope))
            case ast.Call():
                return self._call(node, scope)
            case ast.Tuple(parts) | ast.List(parts):
                values = [self._evaluate(part, scope) for part in parts]
                return _Value(sources=_all_in(values), parts=values)
            case ast.Lambda():
                return _Value()
        values = [self._evaluate(part, scope) for part in ast.iter_child_nodes(node)]
        return _Value(sources=_all_in(values))

    def _look_up(self, name: str, scope: _Scope) -> _Value:
        if name in scope.names:
            return scope.names[name]
        if scope.globals is self._namespace and name in self.cell_names:
            return self.cell_names[name]
        return _Value([scope.globals[name]] if name in scope.globals else [])

    def _call(self, call: ast.Call, scope: _Scope) -> _Value:
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        receiver = _Value()
        if isinstance(call.func, ast.Attribute):
            receiver = self._evaluate(call.func.value, scope)
            callee = _attribute_of(receiver, name)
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
        sources = _all_in([origin, *arguments, *keywords.values()])
        return _Value(sources=sources, item=_item_from(name, receiver, arguments))

    def _follow(self, callee: Any, arguments: list[_Value], keywords: dict[str, _Value]) -> bool:
        """Walk the callee's code, if it is the user's."""
        if type(callee) is partial:
            arguments = [*(_Value([each]) for each in callee.args), *arguments]
            keywords = {key: _Value([each]) for key, each in callee.keywords.items()} | keywords
            return self._follow(callee.func, arguments, keywords)
        if type(callee) is MethodType:
            return self._follow(callee.__func__, [_Value([callee.__self__]), *arguments], keywords)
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
                scope = _Scope(home, _defaults_and_closure(function))
                self._enter(definition, scope, arguments, keywords, function.__code__)
                return True
        return False

    def _enter(
        self,
        definition: ast.FunctionDef | ast.AsyncFunctionDef,
        scope: _Scope,
        arguments: list[_Value],
        keywords: dict[str, _Value],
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
                scope.names.setdefault(node.arg, _Value())
        scope.names |= dict(zip(positional, arguments, strict=False)) | keywords
        for name, value in scope.names.items():
            if len(value.objects) == 1 and type(value.objects[0]) is bool:
                scope.flags[name] = value.objects[0]
        self.run(definition.body, scope)

    def _judge(
        self, name: str, receiver: _Value, arguments: list[_Value], keywords: dict[str, _Value]
    ) -> None:
        """A call into a library."""
        objects = [each for each in receiver.objects if not isinstance(each, ModuleType)]
        self._change(keywords.get("out", _Value()).objects)
        if any(each is True for each in keywords.get("inplace", _Value()).objects):
            self._change(objects)
        if _TRAINS.fullmatch(name):
            if name == "train" and any(_has(each, "eval") for each in objects):
                return  # `model.train()` only sets a flag
            self._change(objects)
            self._train(receiver.everything)
            is_scaler = any(_has(each, "unscale_") for each in objects) or not objects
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


def _has(value: Any, *names: str) -> bool:
    return any(hasattr(type(value), name) for name in names)


def _learns(value: Any) -> bool:
    return _has(value, *_LEARNS) or (_has(value, "requires_grad") and value.requires_grad is True)


def _gives_a_copy(value: Any, method: str) -> bool:
    """Arrays, frames and datasets do, from methods by which other objects change."""
    if method == "sort":
        return _has(value, "shape") and not _has(value, "partition")
    return method in ("add", "assign") and _has(value, "shape") and not _has(value, "assign_add")


def _all_in(values: Iterable[_Value]) -> list[Any]:
    return _distinct(each for value in values for each in value.everything)


def _item_from(name: str, receiver: _Value, arguments: list[_Value]) -> _Value | None:
    """What a loop over the call's result gets, where that is not new."""
    if name == "zip":
        return _Value(parts=list(map(_items_of, arguments)))
    if name == "enumerate" and arguments:
        return _Value(parts=[_Value(), _items_of(arguments[0])])
    if name in _PASSES_ITEMS_ON and arguments:
        return _items_of(arguments[0])
    if not _GIVES_PARTS.fullmatch(name):
        return None
    part = _Value(sources=receiver.sources)
    for each in receiver.objects:
        part.objects += _items_in(each.values()) if type(each) is dict else [each]
    return _Value(parts=[_Value(), part]) if name.startswith(("named_", "items")) else part


def _distinct(objects: Iterable[Any]) -> list[Any]:
    return list({id(each): each for each in objects if not isinstance(each, ATOMS)}.values())


def _defaults_and_closure(function: FunctionType) -> dict[str, _Value]:
    parameters = inspect.signature(function).parameters.values()
    known = {each.name: each.default for each in parameters if each.default is not each.empty}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty one
            known[name] = cell.cell_contents
    return {name: _Value([value]) for name, value in known.items()}


def _attribute_of(owner: _Value, name: str) -> _Value:
    """No property is run. What cannot be found so is taken to be a part of its owner."""
    result = _Value(sources=list(owner.sources))
    for each in owner.objects:
        found = inspect.getattr_static(each, name, MISSING)
        if type(found) is FunctionType and found is inspect.getattr_static(type(each), name, None):
            result.objects.append(MethodType(found, each))
        elif found is not MISSING and (type(found) is FunctionType or not _has(found, "__get__")):
            result.objects.append(found)
        elif not isinstance(each, ATOMS) and not inspect.isroutine(found):
            result.objects.append(each)
    return result


def _item_of(owner: _Value, index: _Value) -> _Value:
    result = _Value(sources=list(owner.sources))
    keys = [key for key in index.objects if isinstance(key, str | int)]
    for each in owner.objects:
        if type(each) not in (dict, list, tuple):
            result.sources.append(each)  # a copy, as often as a view
        elif not keys:
            result.objects += _items_in(each.values() if type(each) is dict else each)
        for key in keys if type(each) in (dict, list, tuple) else ():
            with suppress(LookupError, TypeError):
                result.objects.append(each[key])
    return result


def _items_of(source: _Value) -> _Value:
    """What a loop's variable may be."""
    if source.item:
        return source.item
    result = _Value(sources=list(source.sources))
    for part in source.parts or ():
        result.objects += part.objects
    for each in source.objects:
        if type(each) in (list, tuple, set):
            result.objects += _items_in(each)
        else:
            result.sources.append(each)
    return result


def _items_in(items: Iterable[Any]) -> list[Any]:
    return _distinct(islice(items, _MOST_ITEMS))
