"""Follows statements: those of the notebook's cells, and of the user's own modules."""

import ast
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from ...debug import suppress
from ..analysis.user_modules import file_of, is_own
from ..context import Namespace
from ..libraries.devices import idioms as tensor_idioms
from .calls import Calls
from .expressions import UNKNOWN_KEY, Frame
from .formulas import Formula
from .traced import Function, Traced

_STEPS = 20_000  # for one statement of a cell, with all that it calls
_RUN_THEIR_BODY = ("time", "capture", "prun", "everywhere")


class Tracer(Calls):
    def __init__(self, namespace: Namespace) -> None:
        self.notebook = Traced(namespace=namespace)
        super().__init__(Frame([self.notebook]))
        self._modules: dict[tuple[str, float], Traced] = {}

    def read_cell(self, python: str, in_job: bool = False) -> None:
        """`in_job` says that it ran as a job, whose results have now been pulled."""
        self.in_job = in_job
        with suppress(SyntaxError, ValueError, RecursionError):  # it never ran
            self._read(ast.parse(python).body, self.notebook)

    def _read(self, statements: list[ast.stmt], scope: Traced) -> None:
        outer = self.frame, self.guards, self.steps_left
        for statement in statements:
            self.frame, self.guards, self.steps_left = Frame([scope]), [], _STEPS
            is_followed = False
            with suppress(Exception):  # no code, however odd, is to stand in the way of a submit
                self._statement(statement)
                is_followed = True
            if not is_followed:
                for name in _assigned_in(statement):
                    scope.keep(name, Traced())
        self.frame, self.guards, self.steps_left = outer

    def module(self, name: str) -> Traced:
        real = sys.modules.get(name)
        if real is not None and is_own(real):
            return self._own_module(name, real)
        root, *rest = name.split(".")
        if real is not None and not rest and file_of(real) is None and hasattr(real, "__path__"):
            return Traced(namespace=vars(real))  # a folder of modules, with no __init__.py
        module = self._modules.setdefault((root, 0), Traced(Formula(root), path=root))
        for part in rest:
            module = self.attribute(module, part)
        return module

    def _own_module(self, name: str, real: Any) -> Traced:
        path = Path(str(file_of(real)))
        version = name, os.path.getmtime(path) if path.exists() else 0
        if version not in self._modules:
            self._modules[version] = scope = Traced(namespace=vars(real))
            with suppress(OSError, SyntaxError, ValueError):
                in_job, self.in_job = self.in_job, False
                self._read(ast.parse(path.read_bytes()).body, scope)
                self.in_job = in_job
        return self._modules[version]

    def block(self, statements: list[ast.stmt]) -> None:
        for number, statement in enumerate(statements):
            if isinstance(statement, ast.If) and _leaves(statement.body):
                # What follows an early return is its `else`.
                rest = statement.orelse + statements[number + 1 :]
                self._branch(statement.test, statement.body, rest)
                return
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Call() as call):
                if not self._magic(call):
                    self.call(call, is_discarded=True)
            case ast.Assign(targets, inner):
                value = self.value(inner)
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(target, _, inner):
                if self.frame.is_class and isinstance(target, ast.Name):
                    self.frame.scopes[0].fields.append(target.id)
                if inner:
                    self.assign(target, self.value(inner))
            case ast.AugAssign(target, operator, inner):
                self.assign(target, self.value(ast.BinOp(target, operator, inner)))
            case ast.If(test, then, otherwise):
                self._branch(test, then, otherwise)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                self._with(items, body)
            case ast.Try(body, handlers, otherwise, last):
                self.block(body + otherwise)
                for handler in handlers:
                    with self.guarded(None):
                        self.block(handler.body)
                self.block(last)
            case ast.Match(_, cases):
                for case in cases:
                    with self.guarded(None):
                        self.block(case.body)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                self._bind(name, self.function(node))
            case ast.ClassDef(name):
                self._bind(name, self._class(node))
            case ast.Return(inner) if inner:
                value = self.value(inner)
                self.frame.returns.append((self.guard(self.frame.scopes[0].first_guard), value))
            case ast.Global(names):
                self.frame.globals.update(names)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Delete(targets):
                for target in targets:
                    self.frame.scopes[0].parts.pop(getattr(target, "id", None), None)

    def assign(self, target: ast.expr, value: Traced) -> None:
        match target:
            case ast.Name(name):
                self.store(self._scope_of(name), name, value)
            case ast.Attribute(inner, name):
                self.store(self.value(inner), name, value)
            case ast.Subscript(inner, index):
                holder, key = self.value(inner), self.known(self.value(index))
                if type(key) in (str, int):
                    self.store(holder, key, value)
                elif not holder.is_tensor:
                    holder.each, holder.formula = value, None
            case ast.Tuple(targets) | ast.List(targets):
                for number, each in enumerate(targets):
                    self.assign(each, self._unpacked(value, number))
            case ast.Starred(inner):
                self.assign(inner, Traced())

    def _unpacked(self, value: Traced, number: int) -> Traced:
        if number in value.parts:
            return value.parts[number]
        if value.formula:
            return self.operation(lambda text: f"{text}[{number}]", [value])
        return value.each or self.derived([value])

    def _scope_of(self, name: str) -> Traced:
        return self.frame.scopes[-1 if name in self.frame.globals else 0]

    def _bind(self, name: str, value: Traced) -> None:
        """A definition or an import is taken as made, whatever guards it."""
        self._scope_of(name).keep(name, value)

    def _branch(self, test: ast.expr, then: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        condition = self.value(test)
        if (known := self.known(condition)) is not UNKNOWN_KEY:
            self.block(then if known else otherwise)
            return
        formula = condition.as_operand()
        with self.guarded(formula):
            self.block(then)
        with self.guarded(formula, holds=False):
            self.block(otherwise)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        """One pass stands for all, so a plain value that the loop changes is no longer known."""
        items = [Traced()] if isinstance(node, ast.While) else self.items_of(self.value(node.iter))
        changed, last = _assigned_in(node), node.body[-1]
        is_search = isinstance(last, ast.If) and isinstance(last.body[-1], ast.Break)
        if is_search and not isinstance(node, ast.While) and all(each.formula for each in items):
            self._search(node, items)
            return
        for item in items:
            self._forget(changed)
            if not isinstance(node, ast.While):
                self.assign(node.target, item)
            self.block(node.body)
        self._forget(changed)

    def _search(self, node: Any, items: list[Traced]) -> None:
        """A loop that stops at the first backend that is there: each pass is the `else` of one."""
        if not items:
            self.block(node.orelse)
            return
        *first, last = node.body
        self.assign(node.target, items[0])
        self.block(first)
        test = self.value(last.test).as_operand()
        with self.guarded(test):
            self.block(last.body)
        with self.guarded(test, holds=False):
            self.block(last.orelse)
            self._search(node, items[1:])

    def _forget(self, names: set[str]) -> None:
        for name in names:
            value = self._scope_of(name).parts.get(name)
            if value and value.formula and not value.is_hardware and not value.path:
                self._scope_of(name).keep(name, Traced())

    def _with(self, items: list[ast.withitem], body: list[ast.stmt]) -> None:
        setter, before = tensor_idioms.SET_DEFAULT_DEVICE, dict(self.settings.parts)
        has_device = False
        for item in items:
            manager = self.value(item.context_expr)
            if manager.formula and manager.formula.is_device:  # a device is one, for its block
                self.settings.parts[setter], has_device = manager, True
            if item.optional_vars:
                self.assign(item.optional_vars, Traced())
        self.block(body)
        if has_device:
            self.settings.parts = before

    def _class(self, node: ast.ClassDef) -> Traced:
        kind = Traced(bases=[self.value(base) for base in node.bases])
        outer, guards = self.frame, self.guards
        self.frame, self.guards = Frame([kind, *outer.scopes], is_class=True), []
        try:
            self.block(node.body)
        finally:
            self.frame, self.guards = outer, guards
        defaults = {name: kind.parts[name] for name in kind.fields if name in kind.parts}
        if defaults and "__init__" not in kind.parts:  # a dataclass's own has them too
            made = ast.Lambda(ast.arguments([], [], None, [], [], None, []), ast.Constant(None))
            function = Function(made, [], defaults, is_generated=True)
            kind.keep("__init__", Traced(function=function))
        return kind

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        if isinstance(node, ast.Import):
            for each in node.names:
                name = each.name if each.asname else each.name.partition(".")[0]
                self._bind(each.asname or name, self.module(name))
            return
        package = (self.frame.scopes[-1].namespace or {}).get("__package__")
        module = self.module(
            importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        )
        for each in node.names:
            for name in _public_names(module) if each.name == "*" else [each.name]:
                self._bind(each.asname or name, self.attribute(module, name))

    def _magic(self, call: ast.Call) -> bool:
        """Follows the code that `%%time` or `%run` ran. False if the call is no magic."""
        if getattr(call.func, "attr", "") not in ("run_line_magic", "run_cell_magic"):
            return False
        name, line, *body = (getattr(each, "value", "") for each in call.args)
        if name in _RUN_THEIR_BODY:
            from IPython.core.inputtransformer2 import TransformerManager

            self.block(ast.parse(TransformerManager().transform_cell("".join(body) or line)).body)
        scripts = [word for word in line.split() if word.endswith(".py")] if name == "run" else []
        if scripts:
            self._read(ast.parse(Path(scripts[0]).read_bytes()).body, self.notebook)
        return True


def _public_names(module: Traced) -> list[str]:
    real = vars(sys.modules[module.path]) if module.path in sys.modules else module.parts
    return [name for name in real if not name.startswith("_")]


def _leaves(statements: list[ast.stmt]) -> bool:
    return isinstance(statements[-1], ast.Return | ast.Raise)


def _assigned_in(node: ast.AST) -> set[str]:
    names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}
