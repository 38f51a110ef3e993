"""Lays what was traced over the real objects, and keeps what they bear out."""

import dataclasses
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import Any

from ...debug import suppress
from ..scope import MISSING
from . import places
from .formulas import Formula, completed, evaluate
from .places import Step
from .plan import SETTINGS, Choice, Dependency, Move, Place, Plan, description
from .traced import Placement, Reach, Traced

_DEEPEST = 8
_NOWHERE = ""  # the root of a place that is not sent

Numbers = Mapping[int, tuple[int, Any]]  # a pickler's memo: by id, each object's number and itself


@dataclass
class Found:
    """A traced value, beside the real one."""

    traced: Traced
    real: Any
    place: Place
    built: Any = None  # the library's object that was given it as an argument, if one was


class Finder:
    """Goes through the values that have to do with the hardware, and only those."""

    def __init__(self, numbers: Callable[[], Numbers]) -> None:
        self._numbers = numbers
        self._matters: dict[Traced, bool] = {}
        self._seen: set[tuple[int, int]] = set()

    def walk(self, found: Found, depth: int = 0) -> Iterator[Found]:
        traced, real = found.traced, found.real
        if not self.matters(traced):
            return
        yield found
        is_whole = traced.is_hardware and not traced.is_literal
        if is_whole or real is MISSING or depth > _DEEPEST or (id(traced), id(real)) in self._seen:
            return
        base = found.place
        if not isinstance(real, tuple):
            self._seen.add((id(traced), id(real)))
            if id(real) in self._numbers():  # it is sent, though perhaps under no name of its own
                base = Place(self._numbers()[id(real)][0], [], base.label)
        for step, part in self._parts(traced, real):
            place = Place(base.root, [*base.steps, step], f"{base.label}{step}")
            inner = Found(part, places.read(real, step), place, real if traced.is_built else None)
            yield from self.walk(inner, depth + 1)

    def _parts(self, traced: Traced, real: Any) -> Iterator[tuple[Step, Traced]]:
        for key, part in list(traced.parts.items()):
            if self.matters(part):
                is_special = places.read(real, Step(places.ARGUMENT, key)) is not MISSING
                yield (
                    Step(places.ARGUMENT, key) if is_special else places.step_into(real, key),
                    part,
                )
        if traced.each and self.matters(traced.each):
            is_indexed = isinstance(real, list | tuple)
            for key in range(len(real)) if is_indexed else real if type(real) is dict else ():
                if key not in traced.parts and type(key) in (str, int):
                    yield Step(places.ITEM, key), traced.each
        yield from _kept_by_function(traced)

    def matters(self, traced: Traced) -> bool:
        if traced not in self._matters:
            self._matters[traced] = False  # while a cycle leads back to it
            inner = [*traced.parts.values(), *(each for _, each in _kept_by_function(traced))]
            own = traced.is_hardware or traced.depends_on or traced.was_copied
            self._matters[traced] = bool(own or traced.placement or traced.moved) or any(
                self.matters(each) for each in [*inner, traced.each] if each
            )
        return self._matters[traced]


def _kept_by_function(traced: Traced) -> Iterator[tuple[Step, Traced]]:
    if function := traced.function:
        yield from ((Step(places.DEFAULT, k), each) for k, each in function.defaults.items())
        for scope in function.scopes[:-1]:
            yield from ((Step(places.CLOSURE, k), each) for k, each in list(scope.parts.items()))


def real_of(traced: Traced) -> Any:
    """Raises LookupError if nothing that we can reach holds it any longer."""
    if traced.namespace is not None:
        return traced.namespace
    if traced.path.strip("?"):
        return evaluate(traced.path)
    if traced.origin:
        holder, key = traced.origin
        if holder.parts.get(key) is traced or traced.path:
            real = real_of(holder)
            if (value := places.read(real, places.step_into(real, key))) is not MISSING:
                return value
    raise LookupError("it is no longer there")


def worked_out(formula: Formula) -> tuple[str, Any] | None:
    """Its text as a job gets it, and what it comes to here. None if either cannot be had."""
    with suppress(Exception):  # as when it asks for the name of a GPU that is not here
        text = completed(formula, real_of)
        return text, evaluate(text)
    return None


class Planner:
    """`numbers` gives those of the inputs, which is costly for many. `keys` are their keys."""

    def __init__(self, numbers: Callable[[], Numbers], keys: Collection[str]) -> None:
        self._numbers, self._keys = cache(numbers), keys
        self._finder = Finder(self._numbers)
        self._plan, self._recipe = Plan(), list[str]()
        self._placed: list[Found] = []

    def add(self, key: str, traced: Traced, real: Any) -> None:
        """A variable, whether or not it is sent: another may hold its objects."""
        root = key if key in self._keys else _NOWHERE
        label = "the call" if key.startswith("<") else key.replace(":", ".")
        for found in self._finder.walk(Found(traced, real, Place(root, [], label))):
            is_sent = found.place.root != _NOWHERE
            if found.traced.placement or found.traced.moved or found.traced.was_copied:
                self._placed.append(found)
                self._choose_its_device(found)
            if found.traced.is_hardware and not found.traced.is_literal:
                self._choose(found)
            if is_sent and found.traced.depends_on and found.real is not MISSING:
                self._depend(found, found.traced.depends_on)

    def add_setting(self, setter: str, traced: Traced) -> None:
        place = Place(SETTINGS, [step := Step(places.SETTING, setter)], f"{setter}()")
        if traced.is_hardware:
            self._choose(Found(traced, places.read(None, step), place))
        elif traced.depends_on:
            self._depend(Found(traced, None, place), traced.depends_on)

    def _choose(self, found: Found) -> None:
        formula, place = found.traced.as_operand(), found.place
        if place.root == _NOWHERE:
            return
        text, here = worked_out(formula) or ("", MISSING)
        if text and _is_torch_device(found.real) and not _is_torch_device(here):
            formula = _as_torch_device(formula)  # a library has converted its argument
            found = replace(found, traced=Traced(formula, in_job=found.traced.in_job))
            text, here = worked_out(formula) or ("", MISSING)
        kind = place.steps[-1].kind if place.steps else None
        if kind == places.SETTING and text:
            # One that is made only on some machines leaves the others' as it is.
            self._plan.choices.append(Choice(place, text, description(found.real)))
        elif text and description(here) == description(found.real) and _may_be_set(found):
            self._plan.choices.append(Choice(place, text, description(here)))
            self._recipe.append(f"{place.label} = {text}")
        elif found.real is not MISSING or (found.built is not None and not formula.is_device):
            self._depend(found, formula)

    def _choose_its_device(self, found: Found) -> None:
        """What a library makes for a device, such as a pipeline, notes it beside its model."""
        placement, step = found.traced.placement, Step(places.ATTRIBUTE, "device")
        is_told = placement and placement.reach is Reach.MODELS and placement.device.is_hardware
        if placement and is_told and "device" not in found.traced.parts:
            noted, old = places.read(found.real, step), found.place
            place = Place(old.root, [*old.steps, step], f"{old.label}{step}")
            if _is_torch_device(noted):
                self._choose(Found(Traced(placement.device), noted, place))

    def _depend(self, found: Found, formula: Formula) -> None:
        """A job's own answer, such as the name of its GPU, is a result and stays one."""
        if found.traced.in_job:
            return
        if not (worked := worked_out(formula) or worked_out(formula.cause or formula)):
            return
        label, (text, here) = found.place.label, worked
        said = [each.label for each in self._plan.dependencies if each.formula == text]
        if not label.startswith(tuple(f"{each}{mark}" for each in said for mark in ".[")):
            self._plan.dependencies.append(Dependency(label, text, description(here)))

    def finish(self) -> Plan:
        if self._placed and "torch" in sys.modules:
            self._add_moves()
        self._plan.recipe = "\n".join(self._recipe)
        return self._plan

    def _add_moves(self) -> None:
        from . import torch_objects

        latest: dict[int, tuple[Placement, Found]] = {}
        for found, placement in placements_in(self._placed):
            for each in (
                () if _stays(found) else torch_objects.movable_in(found.real, placement.reach)
            ):
                if id(each) in self._numbers():
                    latest[id(each)] = placement, found
        names: dict[int, list[Found]] = {}
        for found in self._placed:
            names.setdefault(id(found.real), []).append(found)
        moves: dict[tuple[int, str], Move | None] = {}
        for address, (placement, found) in latest.items():
            if (key := (placement.order, found.place.label)) not in moves:
                moves[key] = self._move_for(found, placement)
            number, real = self._numbers()[address]
            if (move := moves[key]) and torch_objects.is_as_placed(real, move, placement.in_job):
                _add_to(move, number, names.get(address, []))
        self._plan.moves = [
            move for move in moves.values() if move and (move.numbers or move.copies)
        ]

    def _move_for(self, found: Found, placement: Placement) -> Move | None:
        if not placement.may_differ:
            return None
        device, dtype = worked_out(placement.device), worked_out(placement.dtype)
        if not (device and dtype):
            return None
        label = found.place.label
        self._recipe.append(f"{label} = {label}.to({device[0]})")
        is_chosen = placement.dtype.is_hardware
        return Move(label, device[0], dtype[0] if is_chosen else "None", [], [], [])


def _add_to(move: Move, number: int, names: list[Found]) -> None:
    """Holders that we cannot see go with the original: the source of a `.to()` or of a `.cpu()`."""
    staying = [each for each in names if _stays(each)]
    if any(each.traced.placement is None for each in staying):
        sent = [each for each in names if each.place.root != _NOWHERE]
        move.copies += [each.place for each in sent if not _stays(each)]
    else:
        move.numbers.append(number)
        move.kept += [each.place for each in staying]


def placements_in(placed: list[Found]) -> list[tuple[Found, Placement]]:
    """Oldest first, so that the latest for an object can simply replace the others."""
    from .torch_objects import is_tensor

    pairs = [(each, each.traced.placement) for each in placed]
    pairs += [(each, each.traced.moved) for each in placed if not is_tensor(each.real)]
    return sorted(((each, how) for each, how in pairs if how), key=lambda pair: pair[1].order)


def _stays(found: Found) -> bool:
    """Whether it is a tensor that is sent, and that on the node would be apart from its copy."""
    from .torch_objects import is_tensor

    placement = found.traced.placement
    is_on_host = placement is None or placement.device.text == "'cpu'"
    is_sent = found.place.root != _NOWHERE
    return is_sent and is_on_host and is_tensor(found.real)


def _is_torch_device(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == ("torch", "device")


def _as_torch_device(formula: Formula) -> Formula:
    """Hugging Face writes the CPU as -1."""
    text = f"torch.device('cpu' if ({formula.text}) == -1 else ({formula.text}))"
    return replace(formula, text=text, is_device=True)


def _may_be_set(found: Found) -> bool:
    """False for a library's object that may have worked out more from the argument."""
    holder = found.built
    if holder is None or found.place.steps[-1].kind != places.ATTRIBUTE:
        return True
    is_record = isinstance(holder, SimpleNamespace | tuple) or hasattr(holder, "get_params")
    is_plain = dataclasses.is_dataclass(holder) and not hasattr(holder, "__post_init__")
    return is_record or is_plain or found.traced.as_operand().is_device
