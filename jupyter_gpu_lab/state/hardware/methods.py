"""Judges a call of a method by its name, where we do not know the object's class."""

from dataclasses import replace

from ..libraries.devices import Reach
from ..libraries.devices import idioms as tensor_idioms
from . import idioms
from .formulas import CPU, NONE, Formula
from .library_calls import LibraryCalls, Named
from .traced import Placement, Traced, merged, placed_if


class Methods(LibraryCalls):
    def _method(
        self, receiver: Traced, name: str, values: list[Traced], named: Named, is_discarded: bool
    ) -> Traced:
        if (placement := self._placement_by(receiver, name, values, named)) is not None:
            return self._move(receiver, placement, is_discarded)
        if receiver.formula and not receiver.is_literal and idioms.PURE_METHOD.fullmatch(name):
            return self._pure_call(receiver, f".{name}", values, named)
        if (result := self._container_method(receiver, name, values, named)) is not None:
            return result
        if name in ("train", "eval", "requires_grad_", "apply"):  # they return it
            return receiver
        if idioms.OFF_DEVICE.fullmatch(name):
            return Traced(depends_on=None if name == "item" else receiver.depends_on)  # a result
        result = self._unknown_call([receiver, *values], named)
        result.is_tensor = receiver.is_tensor
        return result

    def _container_method(
        self, holder: Traced, name: str, values: list[Traced], named: Named
    ) -> Traced | None:
        key = self.known(values[0]) if values else None
        if name in ("append", "add", "extend") and len(values) == 1:
            item = self.items_of(values[0])[-1] if name == "extend" else values[0]
            holder.each = merged(None, item, holder.each) if holder.each else item
            holder.formula = None
        elif name == "setdefault" and type(key) is str and len(values) == 2:
            if key not in holder.parts:
                self.store(holder, key, values[1])
            return holder.parts[key]
        elif name == "update":
            for part, value in ((values[0].parts if values else {}) | named).items():
                self.store(holder, part, value)
        elif name in ("register_buffer", "register_parameter") and len(values) > 1:
            self.store(holder, key, values[1])
        elif name == "add_argument" and values and "default" in named:  # argparse's
            flag = named.get("dest") or max(values, key=lambda each: len(str(self.known(each))))
            holder.keep(str(self.known(flag)).lstrip("-").replace("-", "_"), named["default"])
        elif name in ("parse_args", "parse_known_args"):
            # Only the hardware's defaults: any other may have been overridden by an argument.
            parsed = Traced(parts={k: each for k, each in holder.parts.items() if each.is_hardware})
            return parsed if name == "parse_args" else Traced(parts={0: parsed}, is_literal=True)
        elif name == "get" and type(key) is str and key in holder.parts:
            return holder.parts[key]
        elif name in ("values", "items") and not values:
            return self._view(holder, with_keys=name == "items")
        elif name == "copy" and holder.is_literal:
            return replace(holder, parts=dict(holder.parts), origin=None)
        else:
            return None
        return Traced(NONE)

    def _view(self, holder: Traced, with_keys: bool) -> Traced:
        def item(key: Traced, value: Traced) -> Traced:
            return Traced(parts={0: key, 1: value}, is_literal=True) if with_keys else value

        if holder.is_literal and holder.parts and holder.each is None:
            items = [item(Traced(Formula(repr(k))), value) for k, value in holder.parts.items()]
            return Traced(parts=dict(enumerate(items)), is_literal=True)
        holder.each = holder.each or self.derived([holder])
        return Traced(each=item(Traced(), holder.each))

    def _placement_by(
        self, receiver: Traced, name: str, values: list[Traced], named: Named
    ) -> Placement | None:
        """Where a method puts its object. None if it is not one that moves or casts."""
        if name not in ("to", *tensor_idioms.MOVING_METHODS, *tensor_idioms.CASTING_METHODS):
            return None
        before = receiver.where or Placement(CPU)
        device, dtype = before.device, before.dtype
        if name in tensor_idioms.MOVING_METHODS:
            device = Formula(repr(tensor_idioms.MOVING_METHODS[name]), is_device=True)
        elif name in tensor_idioms.CASTING_METHODS:
            dtype = Formula(tensor_idioms.CASTING_METHODS[name])
        arguments = [*enumerate(values), *named.items()] if name == "to" else []
        for key, each in arguments:
            formula = each.formula
            if each.where:  # `x.to(other)`
                device = each.where.device
            elif key == "dtype" or (formula and _is_dtype(formula)):
                dtype = each.as_operand()
            elif key in (0, "device"):
                device = each.as_operand()
        in_job = self.in_job or (before.in_job and device is before.device)
        return Placement(device, dtype, Reach.TENSORS, in_job)

    def _move(self, receiver: Traced, placement: Placement, is_discarded: bool) -> Traced:
        """A model is moved in place, and a tensor is copied. Often the code cannot tell which."""
        if receiver.is_model or (is_discarded and not receiver.is_tensor):
            guard = self.guard()
            if guard is not None and guard.is_hardware:
                receiver.moved = placed_if(guard, placement, receiver.where)
            else:
                receiver.moved = placement
            return receiver
        receiver.was_copied = True
        return replace(
            receiver, formula=None, placement=placement, moved=None, was_copied=False, origin=None
        )


def _is_dtype(formula: Formula) -> bool:
    return not formula.is_device and bool(tensor_idioms.DTYPE.search(formula.text))
