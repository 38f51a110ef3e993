"""Finds the real value for each traced one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...debug import suppress
from ..context import MISSING
from ..libraries import devices
from . import places
from .formulas import Formula, completed, evaluate
from .places import Step
from .plan import Place
from .traced import Placement, Traced

_DEEPEST = 8
_LONG_LIST = 64
NOT_SENT = ""  # the root of a place that is not sent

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
                step = Step(places.ARGUMENT, key)
                if places.read(real, step) is MISSING:
                    step = places.step_into(real, key)
                yield step, part
        if traced.each and self.matters(traced.each):
            for key in _keys_of(real):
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


def _keys_of(container: Any) -> Iterable[Any]:
    """Of a long list of numbers, the first stands for all."""
    if not isinstance(container, list | tuple):
        return list(container) if isinstance(container, dict) else ()
    is_numbers = len(container) > _LONG_LIST and isinstance(container[0], int | float)
    return range(1 if is_numbers else len(container))


def _kept_by_function(traced: Traced) -> Iterator[tuple[Step, Traced]]:
    if function := traced.function:
        yield from ((Step(places.DEFAULT, k), each) for k, each in function.defaults.items())
        for scope in function.scopes[:-1]:
            yield from ((Step(places.CLOSURE, k), each) for k, each in list(scope.parts.items()))


def real_of(traced: Traced) -> Any:
    """Raises LookupError if nothing that we can reach holds it any longer."""
    if traced.namespace is not None:
        return traced.namespace
    if traced.path:
        return evaluate(traced.path)
    if traced.origin:
        holder, key = traced.origin
        if holder.parts.get(key) is traced or traced.is_unseen:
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


def placements_in(placed: list[Found]) -> list[tuple[Found, Placement]]:
    """Oldest first, so that the latest for an object can simply replace the others."""

    pairs = [(each, each.traced.placement) for each in placed]
    pairs += [(each, each.traced.moved) for each in placed if not devices.is_tensor(each.real)]
    return sorted(((each, how) for each, how in pairs if how), key=lambda pair: pair[1].order)
