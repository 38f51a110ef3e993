"""A formula is a Python expression with no effect, which another machine can evaluate."""

import ast
import builtins
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from ...debug import suppress
from ..context import MISSING
from ..libraries.devices import idioms as tensor_idioms

_LONGEST = 4000
_ABSENT_NAME = "_absent"
_numbers = itertools.count()


@dataclass(frozen=True)
class Formula:
    text: str
    is_hardware: bool = False
    is_device: bool = False
    # What names such as `_7` in the text stand for: a traced value, or a formula over such values.
    # Only the kernel knows them, so it writes them into the text before a job gets it.
    needs: Mapping[str, Any] = field(default_factory=dict)
    cause: "Formula | None" = None  # the part that asks the hardware, if the whole has needs


ABSENT = Formula(_ABSENT_NAME)  # of a variable or a key that is not there
CPU = Formula("'cpu'", is_device=True)
NONE = Formula("None")


def standing_for(need: object) -> Formula:
    name = f"_{next(_numbers)}"
    return Formula(name, needs={name: need})


def combined(
    write: Callable[..., str], operands: Sequence[Formula], is_probe: bool = False
) -> Formula | None:
    """A formula over others. `write` takes their texts. None if it has grown too long."""
    is_hardware = is_probe or any(each.is_hardware for each in operands)
    if is_hardware:
        # In `len(data) // gpus`, the kernel works out the length, and the data need not be sent.
        operands = [standing_for(e) if e.needs and not e.is_hardware else e for e in operands]
    text = write(*(f"({each.text})" for each in operands))
    needs = {name: need for each in operands for name, need in each.needs.items()}
    causes = [each.cause or each for each in operands if each.is_hardware and needs]
    formula = Formula(text, is_hardware, needs=needs, cause=causes[0] if causes else None)
    return formula if len(text) <= _LONGEST else None


def either(test: Formula, then: Formula, otherwise: Formula) -> Formula | None:
    if then == otherwise:
        return then
    formula = combined("{} if {} else {}".format, [then, test, otherwise])
    return formula and replace(formula, is_device=then.is_device or otherwise.is_device)


def with_default(formula: Formula, default: object) -> Formula:
    """For an argument that is passed only on some machines."""
    with suppress(ValueError):
        return replace(formula, text=formula.text.replace(_ABSENT_NAME, source_of(default)))
    return formula


def source_of(value: Any) -> str:
    """An expression that gives the value. Raises ValueError for what is not plain data."""
    kind = type(value)
    if kind in (bool, int, float, str, type(None)):
        return repr(value)
    if kind in (list, tuple):
        return f"{kind.__name__}([{', '.join(map(source_of, value))}])"
    if kind is dict:
        return "{" + ", ".join(f"{source_of(k)}: {source_of(v)}" for k, v in value.items()) + "}"
    if source := tensor_idioms.source_of(value):
        return source
    raise ValueError(f"a {kind.__name__} cannot be written in a formula")


def completed(formula: Formula, real_of: Callable[[Any], Any]) -> str:
    """Its text, with what it needs written in. `real_of` finds a traced value's real one."""

    def value_of(need: Any) -> Any:
        if not isinstance(need, Formula):
            return real_of(need)
        return evaluate(need.text, {name: value_of(each) for name, each in need.needs.items()})

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            if node.id not in formula.needs:
                return node
            return ast.parse(source_of(value_of(formula.needs[node.id])), mode="eval").body

    return ast.unparse(Filler().visit(ast.parse(formula.text, mode="eval")))


def evaluate(text: str, given: Mapping[str, Any] | None = None, may_import: bool = False) -> Any:
    """Any name in it that is not given, or built in, is a module's."""
    tree = ast.parse(text, mode="eval")
    names = {_ABSENT_NAME: MISSING, **(given or {})}
    for node in ast.walk(tree):
        if may_import and isinstance(node, ast.Attribute):
            _import_if_module(ast.unparse(node.value))
    for node in ast.walk(tree):
        is_unknown = isinstance(node, ast.Name) and node.id not in names
        if is_unknown and not hasattr(builtins, name := ast.unparse(node)) and name in sys.modules:
            names[name] = sys.modules[name]
    return eval(compile(tree, "<formula>", "eval"), names)  # made of the user's own expressions


def _import_if_module(name: str) -> None:
    if name not in sys.modules and all(part.isidentifier() for part in name.split(".")):
        with suppress(ImportError):
            import_module(name)
