"""Follows calls: into the user's own functions and classes, and past those of libraries."""

import ast
import inspect
import sys
from dataclasses import replace
from typing import Any

from ...debug import suppress
from ..libraries.devices import Reach
from ..libraries.devices import idioms as tensor_idioms
from . import idioms
from .expressions import UNKNOWN_KEY, Expressions, Frame
from .formulas import CPU, NONE, Formula, with_default
from .traced import Function, Placement, Traced, merged, placed_if

_DEEPEST = 8

Named = dict[str, Traced]


class Calls(Expressions):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self.settings = Traced()  # what was passed to a library's setters, by their names
        self.submitted: Traced | None = None  # the function and arguments of the latest submit()
        self.device_names = {"device", ".device"}  # as code has named a device where one is due
        self._running: list[Function] = []

    def block(self, statements: list[ast.stmt]) -> None:
        raise NotImplementedError

    def call(self, node: ast.Call, is_discarded: bool = False) -> Traced:
        receiver, name = None, getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if isinstance(node.func, ast.Attribute):
            receiver = self.value(node.func.value)
        values, named = self._arguments(node)
        self._note_device_names(name, node)
        if name == "submit" and values:
            arguments = Traced(parts=dict(enumerate(values[1:])))
            self.submitted = Traced(parts={0: values[0], 1: arguments})
        if receiver is None:
            return self.invoke(self.value(node.func), values, named)
        if receiver.path or receiver.namespace is not None or _defines(receiver, name):
            return self.invoke(self.attribute(receiver, name), values, named)
        return self._method(receiver, name, values, named, is_discarded)

    def _arguments(self, node: ast.Call) -> tuple[list[Traced], Named]:
        values: list[Traced] = []
        named: Named = {}
        for each in node.args:
            value = self.value(each)
            values += self.items_of(value) if isinstance(each, ast.Starred) else [value]
        for keyword in node.keywords:
            value = self.value(keyword.value)
            spread = {key: part for key, part in value.parts.items() if isinstance(key, str)}
            named |= {keyword.arg: value} if keyword.arg else spread
        return values, named

    def _note_device_names(self, called: str, node: ast.Call) -> None:
        given = [each.value for each in node.keywords if each.arg in idioms.DEVICE_ARGUMENTS]
        if called == "to":
            given += node.args[:1]
        for each in given:
            match each:
                case ast.Name(name):
                    self.device_names.add(name)
                case ast.Attribute(_, name):
                    self.device_names.add(f".{name}")
                case ast.Subscript(_, ast.Constant(key)):
                    self.device_names.add(f"[{key!r}]")

    def invoke(self, callee: Traced, values: list[Traced], named: Named) -> Traced:
        if callee.function:
            return self.run_function(callee, values, named)
        if callee.bases is not None:
            return self._instance(callee, values, named)
        if callee.path:
            return self._library_call(callee, values, named)
        return self._unknown_call([callee, *values], named)

    # The user's own code

    def run_function(self, callee: Traced, values: list[Traced], named: Named) -> Traced:
        function = callee.function
        assert function is not None
        values = [callee.bound_to, *values] if callee.bound_to else values
        if function in self._running or len(self._running) >= _DEEPEST:
            return self._unknown_call(values, named)
        scope = Traced(parts=_bound_arguments(function, values, named))
        scope.first_guard = len(self.guards)
        outer = self.frame
        self.frame = frame = Frame([scope, *function.scopes], function)
        self._running.append(function)
        try:
            if isinstance(function.node, ast.Lambda):
                return self.value(function.node.body)
            self.block(function.node.body)
        finally:
            self.frame = outer
            self._running.pop()
        if not frame.returns:
            return self.derived([*values, *named.values()])  # it may be a generator
        result = frame.returns[-1][1]
        for guard, value in reversed(frame.returns[:-1]):
            result = merged(guard, value, result)
        return result

    def _instance(self, kind: Traced, values: list[Traced], named: Named) -> Traced:
        line = kind.lineage()
        is_model = any(each.path.endswith("Module") for each in line)
        instance = Traced(kind=kind, is_model=is_model, in_job=self.in_job)
        start = self.attribute(instance, "__init__") if _defines(instance, "__init__") else None
        if start and start.bound_to and not (start.function and start.function.is_generated):
            instance.first_guard = len(self.guards)
            self.run_function(start, values, named)
            instance.first_guard = 0
            return instance
        # A dataclass, a named tuple or the like.
        names = list(dict.fromkeys(name for each in reversed(line) for name in each.fields))
        given = dict(zip(names, values, strict=False)) | named
        if values and not names:  # a subclass of dict
            given = values[0].parts | given
        for name in names:
            default = next((each.parts[name] for each in line if name in each.parts), Traced())
            factory = default.parts.get("default_factory") if default.is_built else None
            if name not in given:
                given[name] = self.invoke(factory, [], {}) if factory else default
        for name, value in given.items():
            instance.keep(name, value)
        if _defines(instance, "__post_init__"):
            self.invoke(self.attribute(instance, "__post_init__"), [], {})
        return instance

    def _super(self) -> Traced:
        function = self.frame.function
        if function is None or function.owner is None or not function.node.args.args:
            return Traced()
        instance = self.variable(function.node.args.args[0].arg)
        proxy = Traced()
        for base in reversed(function.owner.lineage()[1:]):
            methods = {name: each for name, each in base.parts.items() if each.function}
            proxy.parts |= {n: replace(each, bound_to=instance) for n, each in methods.items()}
        return proxy

    # Methods of objects whose class we do not know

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

    # Libraries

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


def _defines(value: Traced, name: str) -> bool:
    """Whether calling this attribute runs code that we have seen."""
    holders = [value, *(value.kind or value).lineage()]
    found = next((each.parts[name] for each in holders if name in each.parts), None)
    return found is not None and (found.function is not None or found.bases is not None)


def _is_dtype(formula: Formula) -> bool:
    return not formula.is_device and bool(tensor_idioms.DTYPE.search(formula.text))


def _as_plain(value: Traced) -> Traced:
    return Traced(value.as_operand(), depends_on=value.depends_on)


def _copy_of(value: Traced, depth: int = 0) -> Traced:
    parts = value.parts if depth < 3 else {}
    copied = {key: _copy_of(each, depth + 1) for key, each in parts.items()}
    return replace(value, parts=copied, origin=None, was_copied=False)


def _bound_arguments(function: Function, values: list[Traced], named: Named) -> dict[Any, Traced]:
    signature = function.node.args
    positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    names = positional + [each.arg for each in signature.kwonlyargs]
    bound = {name: Traced() for name in names} | function.defaults
    bound |= dict(zip(positional, values, strict=False))
    bound |= {name: value for name, value in named.items() if name in names}
    if signature.vararg:
        rest = dict(enumerate(values[len(positional) :]))
        bound[signature.vararg.arg] = Traced(parts=rest, is_literal=True)
    if signature.kwarg:
        others = {name: value for name, value in named.items() if name not in names}
        bound[signature.kwarg.arg] = Traced(parts=others, is_literal=True)
    return bound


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
