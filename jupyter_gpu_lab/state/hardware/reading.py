"""Uses what was traced in the notebook's cells: to plan a job, and to settle a pull."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from ...debug import suppress
from ..analysis import variables
from ..context import Namespace
from ..libraries import devices
from ..libraries.devices import idioms as tensor_idioms
from ..records import CALL
from . import places
from .finding import Finder, Found, Numbers, placements_in, worked_out
from .plan import Place, Plan, description
from .planning import Planner
from .traced import Traced
from .tracing import Tracer


class Reading:
    """Hand each cell to its `tracer` first."""

    def __init__(self, namespace: Namespace) -> None:
        self.namespace, self.tracer = namespace, Tracer(namespace)

    def plan(
        self,
        values: Mapping[str, Any],
        absent: Collection[str],
        numbers: Callable[[], Numbers],
        modules: Collection[str],
    ) -> Plan:
        """See `History.plan`."""
        planner = Planner(numbers, {*values, *absent})
        for key, traced in self._variables(values):
            real = values[key] if key in values else variables.lookup(self.namespace, key)
            planner.add(key, traced, real)
        if devices.in_use() and any(name.startswith(tensor_idioms.MODULE) for name in modules):
            for setter, traced in self.tracer.settings.parts.items():
                planner.add_setting(setter, traced)
        return planner.finish()

    def _variables(self, keys: Collection[str]) -> Iterator[tuple[str, Traced]]:
        """Those that are sent come first, so that an object is known by a name that is."""
        tracer = self.tracer
        if CALL in keys and tracer.submitted:
            yield CALL, tracer.submitted
        for key in keys:
            module, _, path = key.partition(":")
            traced = tracer.module(module) if path and module in sys.modules else None
            for name in path.split("."):
                traced = traced and traced.parts.get(name)
            if traced:
                yield key, traced
        for name, each in sorted(
            tracer.notebook.parts.items(), key=lambda pair: pair[0] not in keys
        ):
            if not each.path and each.namespace is None:  # not a module, or one of its names
                yield name, each

    def settle(self, names: Collection[str]) -> None:
        """Make the devices that a job has named, and its tensors, agree with this kernel."""
        finder, traced = Finder(dict), self.tracer.notebook.parts
        for name in names:
            if name not in traced or name not in self.namespace:
                continue
            start = Found(traced[name], self.namespace[name], Place(name, [], name))
            found = list(finder.walk(start))
            for each in found:
                if self._is_used_as_device(each):
                    self._choose_here(each)
            _move_here(found)

    def _is_used_as_device(self, found: Found) -> bool:
        """Any other, such as `ran_on = str(device)`, is one of the job's results."""
        formula, place = found.traced.formula, found.place
        if not (formula and formula.is_hardware and formula.is_device):
            return False
        last = place.steps[-1] if place.steps else None
        is_kept_by_function = last is not None and last.kind in (places.DEFAULT, places.CLOSURE)
        return is_kept_by_function or str(last or place.root) in self.tracer.device_names

    def _choose_here(self, found: Found) -> None:
        worked = worked_out(found.traced.as_operand())
        is_same_kind = worked and type(worked[1]) is type(found.real)
        if worked and is_same_kind and description(worked[1]) != description(found.real):
            name = str(found.place.root)
            with suppress(AttributeError, TypeError):
                root = places.write_at(self.namespace[name], found.place.steps, worked[1])
                self.namespace[name] = root


def _move_here(found: list[Found]) -> None:
    """Tensors from a job with no GPU go to the kernel's, if the code put them on `device`."""

    targets: dict[int, tuple[Any, Any]] = {}
    for each, placement in placements_in(found):
        worked = worked_out(placement.device)
        device = devices.as_device(worked[1]) if worked else None
        if device is None:
            continue
        for value in devices.movable_in(each.real, placement.reach):
            targets[id(value)] = value, device if placement.may_differ else None
    for value, device in targets.values():
        if device is not None:
            devices.settle(value, device)
    if targets:
        devices.settle_optimizers(value for value, _ in targets.values())
