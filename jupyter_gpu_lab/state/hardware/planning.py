"""Lays what was traced over the real objects, and keeps what they bear out."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any

from ..context import MISSING
from ..libraries import devices
from ..libraries.devices import Reach
from ..libraries.devices import idioms as tensor_idioms
from . import places
from .finding import NOT_SENT, Finder, Found, Numbers, placements_in, worked_out
from .formulas import Formula
from .places import Step
from .plan import SETTINGS, Choice, Dependency, Move, Place, Plan, description
from .traced import Placement, Traced


class Planner:
    """`numbers` gives those of the inputs, which is costly for many. `keys` are their keys."""

    def __init__(self, numbers: Callable[[], Numbers], keys: Collection[str]) -> None:
        self._numbers, self._keys = cache(numbers), keys
        self._finder = Finder(self._numbers)
        self._plan, self._recipe = Plan(), list[str]()
        self._placed: list[Found] = []
        self._depending: set[tuple[str, str]] = set()

    def add(self, key: str, traced: Traced, real: Any) -> None:
        """A variable, whether or not it is sent: another may hold its objects."""
        root = key if key in self._keys else NOT_SENT
        label = "the call" if key.startswith("<") else key.replace(":", ".")
        for found in self._finder.walk(Found(traced, real, Place(root, [], label))):
            is_sent = found.place.root != NOT_SENT
            if found.traced.placement or found.traced.moved or found.traced.was_copied:
                self._placed.append(found)
                self._choose_its_device(found)
            if found.traced.is_hardware and not found.traced.is_literal:
                self._choose(found)
            if is_sent and found.traced.depends_on and found.real is not MISSING:
                self._depend(found, found.traced.depends_on)

    def add_setting(self, setter: str, traced: Traced) -> None:
        step = Step(places.SETTING, setter)
        place = Place(SETTINGS, [step], f"{setter}()")
        if traced.is_hardware:
            self._choose(Found(traced, places.read(None, step), place))
        elif traced.depends_on:
            self._depend(Found(traced, None, place), traced.depends_on)

    def _choose(self, found: Found) -> None:
        formula, place = found.traced.as_operand(), found.place
        if place.root == NOT_SENT:
            return
        text, here = worked_out(formula) or ("", MISSING)
        if text and tensor_idioms.is_device(found.real) and not tensor_idioms.is_device(here):
            formula = _as_device_object(formula)  # a library has converted its argument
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
        placement, step = found.traced.placement, places.step_into(found.real, "device")
        is_told = placement and placement.reach is Reach.MODELS and placement.device.is_hardware
        if placement and is_told and "device" not in found.traced.parts:
            noted, old = places.read(found.real, step), found.place
            place = Place(old.root, [*old.steps, step], f"{old.label}{step}")
            if tensor_idioms.is_device(noted) or type(noted) is str:
                self._choose(Found(Traced(placement.device), noted, place))

    def _depend(self, found: Found, formula: Formula) -> None:
        """A job's own answer, such as the name of its GPU, is a result and stays one."""
        label = found.place.name
        if found.traced.in_job or (label, formula.text) in self._depending:
            return
        self._depending.add((label, formula.text))
        if not (worked := worked_out(formula) or worked_out(formula.cause or formula)):
            return
        text, here = worked
        said = [each.label for each in self._plan.dependencies if each.formula == text]
        if not any(label == each or label.startswith((f"{each}.", f"{each}[")) for each in said):
            self._plan.dependencies.append(Dependency(label, text, description(here)))

    def finish(self) -> Plan:
        if self._placed and devices.in_use():
            self._add_moves()
        self._plan.recipe = "\n".join(self._recipe)
        return self._plan

    def _add_moves(self) -> None:

        names: dict[int, list[Found]] = {}
        for found in self._placed:
            names.setdefault(id(found.real), []).append(found)
        moves: dict[tuple[int, str], tuple[Move, Any] | None] = {}
        for address, (placement, found) in self._latest_placements().items():
            if (key := (placement.order, found.place.name)) not in moves:
                moves[key] = self._move_for(found, placement)
            if planned := moves[key]:
                (move, device), (number, real) = planned, self._numbers()[address]
                if devices.is_as_placed(real, device, placement.in_job):
                    _add_to(move, number, names.get(address, []))
        every = [move for move, _ in filter(None, moves.values())]
        self._plan.moves = [move for move in every if move.numbers or move.copies]

    def _latest_placements(self) -> dict[int, tuple[Placement, Found]]:
        """By the id of each tensor and model that is sent."""

        latest: dict[int, tuple[Placement, Found]] = {}
        for found, placement in placements_in(self._placed):
            if not _stays(found):
                covered = map(id, devices.movable_in(found.real, placement.reach))
                sent = [address for address in covered if address in self._numbers()]
                latest |= dict.fromkeys(sent, (placement, found))
        return latest

    def _move_for(self, found: Found, placement: Placement) -> tuple[Move, Any] | None:
        """An empty move, and the device that it names here."""
        if not placement.may_differ:
            return None
        device, dtype = worked_out(placement.device), worked_out(placement.dtype)
        if not (device and dtype):
            return None
        label = found.place.name
        self._recipe.append(f"{label} = {label}.to({device[0]})")
        chosen_dtype = dtype[0] if placement.dtype.is_hardware else "None"
        return Move(label, device[0], chosen_dtype, [], [], []), device[1]


def _add_to(move: Move, number: int, names: list[Found]) -> None:
    """Holders that we cannot see go with the original: the source of a `.to()` or of a `.cpu()`."""
    staying = [each for each in names if _stays(each)]
    if any(each.traced.placement is None for each in staying):
        sent = [each for each in names if each.place.root != NOT_SENT]
        move.copies += [each.place for each in sent if not _stays(each)]
    else:
        move.numbers.append(number)
        move.kept += [each.place for each in staying]


def _stays(found: Found) -> bool:
    """Whether it is a tensor that is sent, and that on the node would be apart from its copy."""

    placement = found.traced.placement
    is_on_host = placement is None or placement.device.text == "'cpu'"
    is_sent = found.place.root != NOT_SENT
    return is_sent and is_on_host and devices.is_tensor(found.real)


def _as_device_object(formula: Formula) -> Formula:
    """Hugging Face writes the CPU as -1."""
    text = f"{tensor_idioms.DEVICE}('cpu' if ({formula.text}) == -1 else ({formula.text}))"
    return replace(formula, text=text, is_device=True)


def _may_be_set(found: Found) -> bool:
    """False for a library's object that may have worked out more from the argument."""
    holder = found.built
    if holder is None or found.place.steps[-1].kind != places.ATTRIBUTE:
        return True
    is_record = isinstance(holder, SimpleNamespace | tuple) or hasattr(holder, "get_params")
    is_plain = dataclasses.is_dataclass(holder) and not hasattr(holder, "__post_init__")
    return is_record or is_plain or found.traced.as_operand().is_device
