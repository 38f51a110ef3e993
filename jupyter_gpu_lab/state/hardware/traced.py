"""What reading the notebook's code can tell of a value, without having it."""

import ast
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

from ..libraries.devices import Reach
from .formulas import ABSENT, CPU, NONE, Formula, either, standing_for

_DEEPEST_MERGE = 3
_order = itertools.count()


@dataclass(frozen=True)
class Placement:
    """The device that a tensor or a model was put on. Of two for one object, the later holds."""

    device: Formula
    dtype: Formula = NONE
    reach: Reach = Reach.NOWHERE
    in_job: bool = False  # a job did it, so the kernel need not have that device
    order: int = field(default_factory=lambda: next(_order))

    @property
    def may_differ(self) -> bool:
        return self.device.is_hardware or self.dtype.is_hardware or self.in_job

    def inherited(self) -> "Placement":
        """That of something computed from the object."""
        return replace(self, dtype=NONE, reach=Reach.NOWHERE)


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scopes: list["Traced"]  # where it was defined, innermost first
    defaults: dict[str, "Traced"]
    owner: "Traced | None" = None  # its class
    is_generated: bool = False  # as a dataclass's __init__ is

    def is_decorated(self, name: str) -> bool:
        decorators = getattr(self.node, "decorator_list", [])
        return any(ast.unparse(each).endswith(name) for each in decorators)


@dataclass(eq=False)
class Traced:
    """A value, or a scope. Like the real one it can be shared, and changed in place."""

    formula: Formula | None = None
    parts: dict[Any, "Traced"] = field(default_factory=dict)  # attributes and items alike
    each: "Traced | None" = None  # any of its items
    is_literal: bool = False  # its parts are all its items
    is_built: bool = False  # its parts were a library's arguments, which it may have digested
    origin: "tuple[Traced, Any] | None" = None  # where it was first kept
    is_unseen: bool = False  # there before a guarded assignment, and in the kernel perhaps still
    in_job: bool = False
    first_guard: int = 0  # while it is being made: the guards before this one are over all of it
    depends_on: Formula | None = None  # hardware that it came from, in a way with no formula

    placement: Placement | None = None
    moved: Placement | None = None  # by a call that moves a model, and leaves a tensor as it is
    was_copied: bool = False  # to a device. In the kernel that copy may be the very same object
    is_model: bool = False
    is_tensor: bool = False

    path: str = ""  # its dotted name, if it is a library's
    function: Function | None = None
    bound_to: "Traced | None" = None
    bases: "list[Traced] | None" = None  # if it is a class
    fields: list[str] = field(default_factory=list)  # those that the class annotates
    kind: "Traced | None" = None  # its class
    namespace: dict[str, Any] | None = None  # the real one, of a notebook's or a module's scope

    @property
    def is_hardware(self) -> bool:
        return self.formula is not None and self.formula.is_hardware

    @property
    def where(self) -> Placement | None:
        """For what is computed from it."""
        both = [self.placement, None if self.is_tensor else self.moved]
        return max(filter(None, both), key=lambda each: each.order, default=None)

    def as_operand(self) -> Formula:
        return self.formula or standing_for(self)

    def lineage(self) -> list["Traced"]:
        """A class and its bases."""
        return [self, *(each for base in self.bases or () for each in base.lineage())]

    def keep(self, key: Any, value: "Traced") -> None:
        self.parts[key] = value
        value.origin = value.origin or (self, key)


def placed_if(
    test: Formula, then: Placement | None, otherwise: Placement | None
) -> Placement | None:
    newer = max(filter(None, [then, otherwise]), key=lambda each: each.order, default=None)
    if newer is None or then is otherwise:
        return newer
    ways = [each or Placement(CPU) for each in (then, otherwise)]
    device = either(test, ways[0].device, ways[1].device)
    dtype = either(test, ways[0].dtype, ways[1].dtype)
    return replace(newer, device=device, dtype=dtype) if device and dtype else None


def merged(test: Formula | None, then: Traced, otherwise: Traced, depth: int = 0) -> Traced:
    """One value or the other. `test` is None if nothing is known of which."""
    if then is otherwise:
        return then
    is_chosen = test is not None and test.is_hardware
    if not is_chosen and otherwise.formula is ABSENT:
        return then
    if not is_chosen and then.formula is ABSENT:
        return otherwise
    if then.is_literal and otherwise.is_literal and is_chosen and _are_dicts(then, otherwise):
        return _merged_dicts(test, then, otherwise)
    is_plain = then.formula is not None and otherwise.formula is not None
    has_hardware = is_chosen or then.is_hardware or otherwise.is_hardware
    if test and has_hardware and (is_plain or _is_setting(then, otherwise)):
        formula = either(test, then.as_operand(), otherwise.as_operand())
        return Traced(formula, in_job=then.in_job, depends_on=None if formula else test)
    if then.is_hardware or otherwise.is_hardware:  # the plan checks it against the real value
        return then if then.is_hardware else otherwise
    return _merged_objects(test if is_chosen else None, then, otherwise, depth)


def _are_dicts(*values: Traced) -> bool:
    return all(isinstance(key, str) for each in values for key in each.parts) and any(
        each.parts for each in values
    )


def _is_setting(then: Traced, otherwise: Traced) -> bool:
    """As in `args.batch if gpu else 8`: one side is plain, so the other is taken to be."""
    plain = [each for each in (then, otherwise) if each.formula and each.formula is not ABSENT]
    others = [each for each in (then, otherwise) if each.formula is None]
    return bool(plain) and all(each.origin for each in others)


def _merged_dicts(test: Formula | None, then: Traced, otherwise: Traced) -> Traced:
    result, absent = Traced(is_literal=True), Traced(ABSENT)
    for key in then.parts | otherwise.parts:
        result.keep(
            key, merged(test, then.parts.get(key, absent), otherwise.parts.get(key, absent))
        )
    return result


def _merged_objects(test: Formula | None, then: Traced, otherwise: Traced, depth: int) -> Traced:
    result = replace(then, formula=None, parts=otherwise.parts | then.parts, is_literal=False)
    result.each, result.origin = then.each or otherwise.each, None
    if test is None:
        result.placement = then.placement or otherwise.placement
        result.moved = then.moved or otherwise.moved
    else:
        result.placement, result.moved = placed_if(test, then.where, otherwise.where), None
    is_only_moved = then.parts is otherwise.parts  # a copy on a device shares them
    result.depends_on = then.depends_on or otherwise.depends_on or (None if is_only_moved else test)
    if depth < _DEEPEST_MERGE:
        for key in then.parts.keys() & otherwise.parts.keys():
            result.parts[key] = merged(test, then.parts[key], otherwise.parts[key], depth + 1)
    return result
