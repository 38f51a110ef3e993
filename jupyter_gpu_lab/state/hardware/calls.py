"""Follows calls into the user's own code. `methods` and `library_calls` judge the others."""

import ast
from dataclasses import replace
from typing import Any

from . import idioms
from .expressions import Frame
from .library_calls import Named
from .methods import Methods
from .traced import Function, Traced, merged

_DEEPEST = 8


class Calls(Methods):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.submitted: Traced | None = None  # the function and arguments of the latest submit()
        self.device_names = {"device", ".device"}  # as code has named a device where one is due
        self._running: list[Function] = []

    def block(self, statements: list[ast.stmt]) -> None:
        raise NotImplementedError

    def call(self, node: ast.Call, is_discarded: bool = False) -> Traced:
        receiver, name = None, getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if isinstance(node.func, ast.Attribute):
            receiver = self.value(node.func.value)
        values, named = self._arguments(node)
        self._note_device_names(name, node)
        if name == "submit" and values:
            arguments = Traced(parts=dict(enumerate(values[1:])))
            self.submitted = Traced(parts={0: values[0], 1: arguments})
        if receiver is None:
            return self.invoke(self.value(node.func), values, named)
        if receiver.path or receiver.namespace is not None or _defines(receiver, name):
            return self.invoke(self.attribute(receiver, name), values, named)
        return self._method(receiver, name, values, named, is_discarded)

    def _arguments(self, node: ast.Call) -> tuple[list[Traced], Named]:
        values: list[Traced] = []
        named: Named = {}
        for each in node.args:
            value = self.value(each)
            values += self.items_of(value) if isinstance(each, ast.Starred) else [value]
        for keyword in node.keywords:
            value = self.value(keyword.value)
            spread = {key: part for key, part in value.parts.items() if isinstance(key, str)}
            named |= {keyword.arg: value} if keyword.arg else spread
        return values, named

    def _note_device_names(self, called: str, node: ast.Call) -> None:
        given = [each.value for each in node.keywords if each.arg in idioms.DEVICE_ARGUMENTS]
        if called == "to":
            given += node.args[:1]
        for each in given:
            match each:
                case ast.Name(name):
                    self.device_names.add(name)
                case ast.Attribute(_, name):
                    self.device_names.add(f".{name}")
                case ast.Subscript(_, ast.Constant(key)):
                    self.device_names.add(f"[{key!r}]")

    def invoke(self, callee: Traced, values: list[Traced], named: Named) -> Traced:
        if callee.function:
            return self.run_function(callee, values, named)
        if callee.bases is not None:
            return self._instance(callee, values, named)
        if callee.path:
            return self._library_call(callee, values, named)
        return self._unknown_call([callee, *values], named)

    def run_function(self, callee: Traced, values: list[Traced], named: Named) -> Traced:
        function = callee.function
        assert function is not None
        values = [callee.bound_to, *values] if callee.bound_to else values
        if function in self._running or len(self._running) >= _DEEPEST:
            return self._unknown_call(values, named)
        scope = Traced(parts=_bound_arguments(function, values, named))
        scope.first_guard = len(self.guards)
        outer = self.frame
        self.frame = frame = Frame([scope, *function.scopes], function)
        self._running.append(function)
        try:
            if isinstance(function.node, ast.Lambda):
                return self.value(function.node.body)
            self.block(function.node.body)
        finally:
            self.frame = outer
            self._running.pop()
        if not frame.returns:
            return self.derived([*values, *named.values()])  # it may be a generator
        result = frame.returns[-1][1]
        for guard, value in reversed(frame.returns[:-1]):
            result = merged(guard, value, result)
        return result

    def _instance(self, kind: Traced, values: list[Traced], named: Named) -> Traced:
        line = kind.lineage()
        is_model = any(each.path.endswith("Module") for each in line)
        instance = Traced(kind=kind, is_model=is_model, in_job=self.in_job)
        start = self.attribute(instance, "__init__") if _defines(instance, "__init__") else None
        if start and start.bound_to and not (start.function and start.function.is_generated):
            instance.first_guard = len(self.guards)
            self.run_function(start, values, named)
            instance.first_guard = 0
            return instance
        # A dataclass, a named tuple or the like.
        names = list(dict.fromkeys(name for each in reversed(line) for name in each.fields))
        given = dict(zip(names, values, strict=False)) | named
        if values and not names:  # a subclass of dict
            given = values[0].parts | given
        for name in names:
            default = next((each.parts[name] for each in line if name in each.parts), Traced())
            factory = default.parts.get("default_factory") if default.is_built else None
            if name not in given:
                given[name] = self.invoke(factory, [], {}) if factory else default
        for name, value in given.items():
            instance.keep(name, value)
        if _defines(instance, "__post_init__"):
            self.invoke(self.attribute(instance, "__post_init__"), [], {})
        return instance

    def _super(self) -> Traced:
        function = self.frame.function
        if function is None or function.owner is None or not function.node.args.args:
            return Traced()
        instance = self.variable(function.node.args.args[0].arg)
        proxy = Traced()
        for base in reversed(function.owner.lineage()[1:]):
            methods = {name: each for name, each in base.parts.items() if each.function}
            proxy.parts |= {n: replace(each, bound_to=instance) for n, each in methods.items()}
        return proxy


def _defines(value: Traced, name: str) -> bool:
    """Whether calling this attribute runs code that we have seen."""
    holders = [value, *(value.kind or value).lineage()]
    found = next((each.parts[name] for each in holders if name in each.parts), None)
    return found is not None and (found.function is not None or found.bases is not None)


def _bound_arguments(function: Function, values: list[Traced], named: Named) -> dict[Any, Traced]:
    signature = function.node.args
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    names = positional + [each.arg for each in signature.kwonlyargs]
    bound = {name: Traced() for name in names} | function.defaults
    bound |= dict(zip(positional, values, strict=False))
    bound |= {name: value for name, value in named.items() if name in names}
    if signature.vararg:
        rest = dict(enumerate(values[len(positional) :]))
        bound[signature.vararg.arg] = Traced(parts=rest, is_literal=True)
    if signature.kwarg:
        others = {name: value for name, value in named.items() if name not in names}
        bound[signature.kwarg.arg] = Traced(parts=others, is_literal=True)
    return bound
