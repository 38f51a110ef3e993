"""Judges a call of a library's function, or of a builtin, by its name. It is not entered."""

import inspect
import sys
from dataclasses import replace
from typing import Any

from ...debug import suppress
from ..libraries.devices import Reach
from ..libraries.devices import idioms as tensor_idioms
from . import idioms
from .expressions import UNKNOWN_KEY, Expressions, Frame
from .formulas import CPU, NONE, with_default
from .traced import Placement, Traced

Named = dict[str, Traced]


class LibraryCalls(Expressions):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.settings = Traced()  # what was passed to a library's setters, by their names

    def invoke(self, callee: Traced, values: list[Traced], named: Named) -> Traced:
        raise NotImplementedError

    def _super(self) -> Traced:
        raise NotImplementedError

    def _library_call(self, callee: Traced, values: list[Traced], named: Named) -> Traced:
        path = callee.path
        is_probe = bool(idioms.PROBE.fullmatch(path))
        if (result := self._builtin(path, values, named)) is not None:
            return result
        if is_probe or idioms.PURE.fullmatch(path):
            return self._pure_call(callee, "", values, named, is_probe)
        if path in tensor_idioms.SETTERS and values:
            self.store(self.settings, path, values[0])
            return Traced(NONE)
        if path in idioms.SEEDERS:
            self.settings.parts[path] = Traced(depends_on=self.derived(values).depends_on)
            return Traced()
        result = self._unknown_call(values, named)
        was_told = result.placement is not None and result.placement.reach is not Reach.NOWHERE
        if not was_told and path in tensor_idioms.ALWAYS_ON_THE_HOST:
            result.placement = None
        elif not was_told and tensor_idioms.FACTORY.fullmatch(path):
            result.placement = self._default()
        result.is_model = bool(tensor_idioms.LAYER.fullmatch(path))
        result.is_tensor = bool(tensor_idioms.TENSOR.fullmatch(path))
        self._keep_arguments(result, path, values, named)
        return result

    def _default(self) -> Placement | None:
        """Where a new tensor is made. None while the default device is the CPU, or is so again."""
        chosen = self.settings.parts.get(tensor_idioms.SET_DEFAULT_DEVICE)
        if not (chosen and chosen.formula) or str(self.known(chosen)) in ("None", "cpu"):
            return None
        return Placement(chosen.formula, in_job=self.in_job)

    def _builtin(self, path: str, values: list[Traced], named: Named) -> Traced | None:
        first = values[0] if values else Traced(is_literal=True)
        name = self.known(values[1]) if values[1:] else UNKNOWN_KEY
        match path:
            case "super":
                return self._super()
            case "dict" | "types.SimpleNamespace" | "argparse.Namespace" | "dataclasses.replace":
                parts = first.parts | named
                return replace(first, formula=None, parts=parts, origin=None, is_built=False)
            case "copy.copy" | "copy.deepcopy" | "vars" | "dataclasses.asdict" if values:
                return first if path == "vars" else _copy_of(first)
            case "dataclasses.field" if "default" in named:
                return named["default"]
            case "functools.partial" if values:
                arguments = Traced(parts=dict(enumerate(values[1:])))
                keywords = Traced(parts=dict(named))
                return Traced(parts={"func": first, "args": arguments, "keywords": keywords})
            case "getattr" if type(name) is str and name in first.parts:
                return first.parts[name]
            case "setattr" if type(name) is str and len(values) == 3:
                self.store(first, name, values[2])
                return Traced(NONE)
            case "list" | "tuple" | "iter" | "sorted" if values and not first.formula:
                return replace(first, parts=dict(first.parts), origin=None)
            case "collections.namedtuple" if isinstance(name, str | list | tuple):
                fields = name.replace(",", " ").split() if isinstance(name, str) else list(name)
                return Traced(bases=[], fields=fields)
            case "map" if len(values) == 2:
                items = [self.invoke(first, [each], {}) for each in self.items_of(values[1])]
                return Traced(parts=dict(enumerate(items)), each=items[-1])
            case "getattr" if type(name) is str and first.path:
                return self.attribute(first, name)
            case "next" if values:
                return self.items_of(first)[0]
            case "zip" | "enumerate":
                items = [self.items_of(each)[-1] for each in values]
                if path == "enumerate":
                    items.insert(0, Traced())
                return Traced(each=Traced(parts=dict(enumerate(items)), is_literal=True))
            case "print":
                return Traced(NONE)
        return None

    def _pure_call(
        self, head: Traced, method: str, values: list[Traced], named: Named, is_probe: bool = False
    ) -> Traced:
        def write(start: str, *texts: str) -> str:
            words = [*texts[: len(values)], *map("{}={}".format, named, texts[len(values) :])]
            return f"{start}{method}({', '.join(words)})"

        operands = [head, *values, *named.values()]
        if idioms.OFF_DEVICE.fullmatch(head.path):  # such as the length of a tensor
            operands = [_as_plain(each) for each in operands]
        converts = head.path == "str" or method in (".format", ".lower", ".strip")
        is_device = bool(idioms.GIVES_A_DEVICE.fullmatch(head.path)) or (
            converts and any(each.formula and each.formula.is_device for each in operands)
        )
        is_probe |= method in (".is_available", ".device_count")
        return self.operation(write, operands, is_device, is_probe)

    def _unknown_call(self, values: list[Traced], named: Named) -> Traced:
        """What it gives is on the device that it was told, or else where its operands are."""
        dtypes = [named[name] for name in tensor_idioms.DTYPE_ARGUMENTS if name in named]
        told = [named[name] for name in idioms.DEVICE_ARGUMENTS if name in named]
        others = [each for each in (*values, *named.values()) if each not in (*dtypes, *told)]
        told += [each for each in values if each.is_hardware and each.as_operand().is_device]
        result = self.derived(others)
        dtype = dtypes[0].as_operand() if dtypes and dtypes[0].is_hardware else NONE
        if told:
            result.placement = Placement(told[0].as_operand(), dtype, Reach.MODELS, self.in_job)
        elif dtype is not NONE:
            device = result.placement.device if result.placement else CPU
            result.placement = Placement(device, dtype, Reach.MODELS, self.in_job)
        return result

    def _keep_arguments(
        self, result: Traced, path: str, values: list[Traced], named: Named
    ) -> None:
        """A library's class usually keeps each argument as an attribute of the same name."""
        real = _imported(path)
        wraps_a_dict = len(values) == 1 and not named and values[0].is_literal
        if wraps_a_dict and any(isinstance(key, str) for key in values[0].parts):
            result.parts = dict(values[0].parts)  # a config, such as OmegaConf's
            return
        if path == tensor_idioms.RANDOM_SPLIT and values:
            result.each = Traced(parts={"dataset": values[0]})
        if not isinstance(real, type) and path != "dataclasses.field":
            return
        arguments = dict(named)
        with suppress(TypeError, ValueError):  # it has no signature, or the call failed
            arguments = _by_parameter(inspect.signature(real), values, named)
        result.is_built = True
        result.parts = {k: v for k, v in arguments.items() if not v.formula or v.is_hardware}
        result.depends_on = None  # its parts say that, and the plan sees which can be set


def _as_plain(value: Traced) -> Traced:
    return Traced(value.as_operand(), depends_on=value.depends_on)


def _copy_of(value: Traced, depth: int = 0) -> Traced:
    parts = value.parts if depth < 3 else {}
    copied = {key: _copy_of(each, depth + 1) for key, each in parts.items()}
    return replace(value, parts=copied, origin=None, was_copied=False)


def _by_parameter(signature: inspect.Signature, values: list[Traced], named: Named) -> Named:
    arguments: Named = {}
    for name, value in signature.bind_partial(*values, **named).arguments.items():
        if isinstance(value, dict):
            arguments |= value
        elif isinstance(value, tuple):
            arguments[name] = Traced(parts=dict(enumerate(value)))
        elif value.is_hardware:
            default = signature.parameters[name].default
            arguments[name] = replace(value, formula=with_default(value.formula, default))
        else:
            arguments[name] = value
    return arguments


def _imported(path: str) -> Any:
    """What a dotted name stands for, if its module is loaded. Nothing is imported for it."""
    module, _, name = path.rpartition(".")
    return vars(sys.modules[module]).get(name) if sys.modules.get(module) else None
