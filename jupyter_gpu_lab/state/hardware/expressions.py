"""Follows expressions. `library_calls`, `methods`, `calls` and `tracing` build on it in turn."""

import ast
import copy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from ...debug import suppress
from ..libraries.devices import idioms as tensor_idioms
from . import idioms
from .formulas import ABSENT, Formula, combined, evaluate
from .traced import Function, Placement, Traced, merged

UNKNOWN_KEY = object()
_LONGEST_UNROLLED, _FEW = 64, 4  # items of a literal, and of a range, which may be epochs
_UNSURE = Formula("")  # a guard of which nothing is known


class TooLong(Exception):
    """Following one statement has taken more steps than any choice of a device needs."""


@dataclass
class Frame:
    scopes: list[Traced]  # innermost first; the last is the notebook's or a module's
    function: Function | None = None
    is_class: bool = False
    globals: set[str] = field(default_factory=set)
    returns: list[tuple[Formula | None, Traced]] = field(default_factory=list)


class Expressions:
    """Both arms of an `if` are followed, each under a guard: its test, or the opposite."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.guards: list[Formula] = []
        self.in_job = False
        self.steps_left = 0

    # For the classes that build on this one

    def call(self, node: ast.Call, is_discarded: bool = False) -> Traced:
        raise NotImplementedError

    def run_function(self, callee: Traced, values: list[Traced], named: dict) -> Traced:
        raise NotImplementedError

    def module(self, name: str) -> Traced:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Traced) -> None:
        raise NotImplementedError

    # Guards

    @contextmanager
    def guarded(self, test: Formula | None, holds: bool = True) -> Iterator[None]:
        guard = test if holds or test is None else combined("not {}".format, [test])
        self.guards.append(guard or _UNSURE)
        try:
            yield
        finally:
            self.guards.pop()

    def guard(self, first: int = 0) -> Formula | None:
        """All the guards as one. Beside the hardware's, the unknown ones are taken to hold."""
        guards = self.guards[first:]
        known = [each for each in guards if each is not _UNSURE]
        if any(each.is_hardware for each in known):
            known = [each for each in known if each.is_hardware]
        elif len(known) < len(guards):
            return None
        return combined(lambda *texts: " and ".join(texts), known) if known else None

    def store(self, holder: Traced, key: Any, value: Traced) -> None:
        """Under a guard, the old value stays wherever the guard does not hold."""
        first = holder.first_guard
        if value.is_literal and not value.is_hardware:
            value.formula = None  # it may change in place from now on
        if len(self.guards) > first:
            is_whole = holder.is_literal or holder in self.frame.scopes
            unknown = Traced(ABSENT) if is_whole else Traced(origin=(holder, key), is_unseen=True)
            old = holder.parts.get(key, unknown)
            value = merged(self.guard(first), value, old)
        value.in_job |= self.in_job
        holder.keep(key, value)
        if holder.is_literal:
            holder.formula = None

    def known(self, value: Traced) -> Any:
        """The real value if the code alone gives it, or else UNKNOWN_KEY."""
        if (formula := value.formula) and not formula.is_hardware and not formula.needs:
            with suppress(Exception):
                return evaluate(formula.text)
        return UNKNOWN_KEY

    # Expressions

    def value(self, node: ast.expr) -> Traced:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise TooLong
        match node:
            case ast.Constant(constant):
                is_device = isinstance(constant, str) and idioms.DEVICE_TEXT.fullmatch(constant)
                return Traced(Formula(repr(constant), is_device=bool(is_device)))
            case ast.Name(name):
                return self.variable(name)
            case ast.Attribute(holder, name):
                return self.attribute(self.value(holder), name)
            case ast.Subscript(holder, ast.Slice() as span):
                return self._slice(self.value(holder), self.value(span))
            case ast.Subscript(holder, key):
                return self._item(self.value(holder), self.value(key))
            case ast.Call():
                return self.call(node)
            case ast.IfExp(test, then, otherwise):
                return self._conditional(self.value(test), then, otherwise)
            case ast.List() | ast.Tuple() | ast.Dict():
                return self._literal(node)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node)
            case ast.Lambda():
                return self.function(node)
            case ast.NamedExpr(target, inner):
                self.assign(target, value := self.value(inner))
                return value
            case ast.Await(inner) | ast.Starred(inner):
                return self.value(inner)
            case ast.JoinedStr() | ast.FormattedValue():
                return self._text(node)
        return self._operation(node)

    def variable(self, name: str) -> Traced:
        scopes = self.frame.scopes
        for scope in scopes[-1:] if name in self.frame.globals else scopes:
            if name in scope.parts:
                return scope.parts[name]
        real = (scopes[-1].namespace or {}).get(name, UNKNOWN_KEY)
        if isinstance(real, ModuleType):  # from a star import, or from a cell that we cannot see
            return self.module(real.__name__)
        if name in ("__name__", ABSENT.text):
            return Traced(Formula(repr(real)) if name == "__name__" else ABSENT)
        if real is UNKNOWN_KEY and hasattr(sys.modules["builtins"], name):
            return Traced(Formula(name), path=name)
        scopes[-1].keep(name, value := Traced())
        return value

    def attribute(self, holder: Traced, name: str) -> Traced:
        if name == "__dict__":
            return holder
        if name in holder.parts:
            return holder.parts[name]
        for kind in (holder.kind or holder).lineage():
            if found := kind.parts.get(name):
                return self._bound(found, holder)
        if holder.namespace is not None and isinstance(holder.namespace.get(name), ModuleType):
            return self.module(holder.namespace[name].__name__)
        if holder.path:
            holder.parts[name] = Traced(Formula(path := f"{holder.path}.{name}"), path=path)
            return holder.parts[name]
        if name == "device" and (where := holder.where):
            write = (tensor_idioms.DEVICE + "({})").format
            return self.operation(write, [Traced(where.device)], is_device=True)
        if holder.formula:
            is_device = holder.formula.is_device and name == "type"
            return self.operation(lambda text: f"{text}.{name}", [holder], is_device)
        part = self.derived([] if idioms.OFF_DEVICE.fullmatch(name) else [holder])
        holder.keep(name, part)
        return part

    def _bound(self, found: Traced, holder: Traced) -> Traced:
        if not found.function or found.function.is_decorated("staticmethod"):
            return found
        if found.function.is_decorated("classmethod"):
            return replace(found, bound_to=holder.kind or holder)
        if holder.kind is None:
            return found
        method = replace(found, bound_to=holder)
        is_property = found.function.is_decorated("property")
        return self.run_function(method, [], {}) if is_property else method

    def _item(self, holder: Traced, index: Traced) -> Traced:
        key = self.known(index)
        is_key = type(key) in (str, int)
        if is_key and key in holder.parts:
            return holder.parts[key]
        if holder.kind and (method := self.attribute(holder, "__getitem__")).bound_to:
            return self.run_function(method, [index], {})
        if holder.formula or (holder.is_literal and index.is_hardware):
            return self.operation("{}[{}]".format, [holder, index])
        if holder.each:
            return holder.each
        part = self.derived([holder])
        part.depends_on = part.depends_on or self.derived([index]).depends_on
        if is_key:
            holder.keep(key, part)
        return part

    def _slice(self, holder: Traced, span: Traced) -> Traced:
        result = self.derived([holder])
        result.each, result.is_tensor = holder.each, holder.is_tensor
        result.depends_on = result.depends_on or span.depends_on
        return result

    def items_of(self, value: Traced) -> list[Traced]:
        """Each of a short literal's items, or else one that stands for all."""
        keys = list(value.parts)
        if value.is_literal and value.each is None and 0 < len(keys) <= _LONGEST_UNROLLED:
            return [
                value.parts[k] if isinstance(k, int) else Traced(Formula(repr(k))) for k in keys
            ]
        if isinstance(known := self.known(value), range | str) and 0 < len(known) <= _FEW:
            return [Traced(Formula(repr(each))) for each in known]
        value.each = value.each or self.derived([value])
        return [value.each]

    def _conditional(self, test: Traced, then: ast.expr, otherwise: ast.expr) -> Traced:
        if (known := self.known(test)) is not UNKNOWN_KEY:
            return self.value(then if known else otherwise)
        formula = test.as_operand()
        with self.guarded(formula):
            first = self.value(then)
        with self.guarded(formula, holds=False):
            second = self.value(otherwise)
        return merged(formula, first, second)

    def _literal(self, node: ast.List | ast.Tuple | ast.Dict) -> Traced:
        if isinstance(node, ast.Dict):
            return self._dict(node)
        items = [self.value(each) for each in node.elts]
        if any(isinstance(each, ast.Starred) for each in node.elts):
            return self.derived(items)
        result = Traced(is_literal=True, parts=dict(enumerate(items)))
        if all(each.formula for each in items):
            ends = "[]" if isinstance(node, ast.List) else "()"
            result.formula = combined(
                lambda *texts: ends[0] + "".join(f"{text}, " for text in texts) + ends[1],
                [each.as_operand() for each in items],
            )
        return result

    def _dict(self, node: ast.Dict) -> Traced:
        result = Traced(is_literal=True)
        for key, inner in zip(node.keys, node.values, strict=True):
            value = self.value(inner)
            if key is None:
                result.parts |= value.parts
            elif type(name := self.known(self.value(key))) in (str, int):
                result.keep(name, value)
            else:
                result.is_literal, result.each = False, value
        if result.is_literal and all(node.keys) and all(v.formula for v in result.parts.values()):
            keys = list(result.parts)
            result.formula = combined(
                lambda *texts: "{" + ", ".join(map("{!r}: {}".format, keys, texts)) + "}",
                [each.as_operand() for each in result.parts.values()],
            )
        return result

    def _comprehension(self, node: Any) -> Traced:
        outer, guards = self.frame, self.guards
        self.frame, self.guards = replace(outer, scopes=[Traced(), *outer.scopes]), []
        self.frame.is_class = False
        try:
            return self._comprehend(node)
        finally:
            self.frame, self.guards = outer, guards

    def _comprehend(self, node: Any) -> Traced:
        """Item by item where the code shows them all. Otherwise one item stands for all."""
        first, *others = node.generators
        source = self.value(first.iter)
        result = Traced(depends_on=self.derived([source]).depends_on)
        items = self.items_of(source)
        result.is_literal = items != [source.each] and not others and not first.ifs
        for number, item in enumerate(items):
            self.assign(first.target, item)
            for loop in others:
                self.assign(loop.target, self.items_of(self.value(loop.iter))[-1])
            is_dict = isinstance(node, ast.DictComp)
            key = self.known(self.value(node.key)) if is_dict else number
            value = self.value(node.value if is_dict else node.elt)
            if type(key) in (str, int) and (result.is_literal or (is_dict and len(items) > 1)):
                result.keep(key, value)
            else:
                result.each, result.is_literal = value, False
        return result

    def function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Traced:
        signature = node.args
        positional = [*signature.posonlyargs, *signature.args]
        pairs = [
            *zip(reversed(positional), reversed(signature.defaults), strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.value(default) for name, default in pairs if default}
        owner = self.frame.scopes[0] if self.frame.is_class else None
        scopes = self.frame.scopes[1:] if owner else self.frame.scopes
        return Traced(function=Function(node, scopes, defaults, owner))

    def _text(self, node: ast.JoinedStr | ast.FormattedValue) -> Traced:
        if isinstance(node, ast.FormattedValue):
            convert = {ord("r"): "repr", ord("a"): "ascii", ord("s"): "str"}.get(
                node.conversion, ""
            )
            parts = [self.value(node.value), self.value(node.format_spec or ast.Constant(""))]
            return self.operation(lambda inner, how: f"format({convert}{inner}, {how})", parts)
        parts = [self.value(each) for each in node.values] or [Traced(Formula("''"))]
        is_device = bool(parts[0].formula and parts[0].formula.is_device)
        return self.operation(lambda *texts: " + ".join(texts), parts, is_device)

    def _operation(self, node: ast.expr) -> Traced:
        """An operator, whose operands are followed and then written into a copy of it."""
        inner = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
        operands = [self.value(each) for each in inner]
        if isinstance(getattr(node, "op", None), ast.BitOr) and operands[1].is_literal:  # of dicts
            parts = operands[0].parts | operands[1].parts
            return Traced(parts=parts, is_literal=operands[0].is_literal)
        if not isinstance(node, ast.BinOp | ast.BoolOp | ast.UnaryOp | ast.Compare):
            return self.derived(operands)

        def write(*texts: str) -> str:
            names = {id(each): ast.Name(text) for each, text in zip(inner, texts, strict=True)}
            return ast.unparse(copy.deepcopy(node, dict(names)))

        may_be_device = isinstance(node, ast.BinOp | ast.BoolOp)
        is_device = may_be_device and any(v.formula and v.formula.is_device for v in operands)
        return self.operation(write, operands, is_device)

    def operation(
        self,
        write: Any,
        operands: Sequence[Traced],
        is_device: bool = False,
        is_probe: bool = False,
    ) -> Traced:
        """A value with a formula. It may yet prove to be a tensor, so it has a placement too."""
        result = self.derived(operands)
        formulas = [each.as_operand() for each in operands]
        if any("os.environ" in each.text or "os.getenv" in each.text for each in formulas):
            is_probe |= any(idioms.VARIABLE.fullmatch(each.text.strip("'")) for each in formulas)
        is_tensor = result.placement or any(each.is_tensor for each in operands)
        if not is_tensor and (formula := combined(write, formulas, is_probe)):
            result.formula = replace(formula, is_device=is_device)
            inherited = (each.depends_on for each in operands if each.depends_on)
            result.depends_on = next(inherited, None)
        result.is_tensor = bool(is_tensor)
        return result

    def derived(self, operands: Sequence[Traced]) -> Traced:
        """Something computed from these: it is where they are, and depends on what they do."""
        result = Traced(in_job=self.in_job)
        places = [place for each in operands if (place := _somewhere_in(each))]
        result.placement = (
            max(places, key=lambda each: each.may_differ).inherited() if places else None
        )
        for each in operands:
            is_amount = each.is_hardware and each.formula and not each.formula.is_device
            result.depends_on = result.depends_on or (
                each.formula if is_amount else each.depends_on
            )
        return result


def _somewhere_in(value: Traced) -> Placement | None:
    """Where it is, or for a list of tensors, where those are."""
    inner = [value.each, *(value.parts.values() if value.is_literal else ())]
    return value.where or next((each.where for each in inner if each and each.where), None)
