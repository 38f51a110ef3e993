"""Checks a sweep's parameters against the code and the objects that they are for."""

import ast
import dis
import inspect
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from types import CodeType, SimpleNamespace
from typing import Any

from ...debug import suppress
from ...errors import OptionError, suggest
from ...state import fields
from ...state.analysis import variables
from ...state.analysis.code import nested_code
from ...state.analysis.needs import analyse
from ...state.analysis.reads import held_by, names_read
from ...state.analysis.statements import parse_cell
from ...state.capture import Capture
from ...state.fields import Call, Field, Key
from ...state.records import CALL, SWEEP
from .. import notebook

Points = list[dict[str, Any]]  # each task's parameters

_MOST_TRIED = 100  # of a field's values, before the queue
_MOST_WALKED = 5000  # objects in each input, in search of another holder of a swept object
_SAME_RUNS = "so the tasks differ only in their random numbers"


def check_fields(points: Points | None, call: Call | None, has_parent: bool) -> list[str]:
    """Refuse a swept field that does not exist. Returns the variables that the fields are in."""
    if not points:
        return []
    if call:
        _check_keywords(call, fields.variables_in(points[0]))
    namespace, roots = notebook.namespace(), []
    arguments = fields.arguments_of(call) if call else {}
    for name, field in fields.fields_in(points[0]).items():
        if field.root in points[0]:
            for point in points[:_MOST_TRIED]:
                fields.check(name, point[field.root], field, [point[name]])
            continue
        values = list({id(point[name]): point[name] for point in points}.values())[:_MOST_TRIED]
        if field.root in arguments:
            fields.check(name, arguments[field.root], field, values)
        elif call and fields.takes_any_keyword(call[0]):
            continue
        elif field.root in namespace:
            fields.check(name, namespace[field.root], field, values)
            roots.append(field.root)
        elif not has_parent:  # which may make it
            hint = suggest(field.root, [*arguments, *variables.user_names(namespace)])
            where = "Pass it to the function" if call else "Make it in an earlier cell"
            raise OptionError(
                f"Cannot sweep {name}: {field.root!r} is not defined.{hint or f' {where}.'}"
            )
    return roots


def _check_keywords(call: Call, keywords: Collection[str]) -> None:
    """Every task would fail on a keyword that the function does not take."""
    try:
        parameters = inspect.signature(call[0], follow_wrapped=False).parameters
    except (TypeError, ValueError):
        return
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    if unknown := [name for name in keywords if name not in parameters]:
        hint = suggest(unknown[0], parameters)
        raise OptionError(f"Cannot sweep {unknown[0]}: the function has no such parameter.{hint}")


def remarks_on(
    points: Points | None, source: str, captured: Capture, is_search: bool = False
) -> list[str]:
    """A warning for each parameter that cannot make a difference to the code."""
    if not points or captured.needs.everything:
        return []
    call, remarks = captured.values.get(CALL), []
    for name in points[0]:
        field = fields.parse(name)
        if field is None:
            continue
        with suppress(Exception):  # it looks into objects of any class, for a mere warning
            fault = (
                _fault_in_call(call, field, captured)
                if call
                else _fault_in_cell(source, field, captured)
            )
            if fault:
                remarks.append(f"{'--search' if is_search else '--sweep'} {name}: {fault}")
    return remarks


def _fault_in_cell(source: str, field: Field, captured: Capture) -> str:
    root = field.root
    if target := _overwritten(source, field, captured.namespace):
        return (
            f"the cell assigns {target} before it reads it, {_SAME_RUNS}. "
            "Move that assignment to an earlier cell."
        )
    if _is_read(field, captured):
        return ""
    if field.keys:
        return f"the cell never reads it, {_SAME_RUNS}. Make what depends on it in this cell."
    return f"the cell never reads it, {_SAME_RUNS}.{_nearest(root, captured)}"


def _fault_in_call(call: Call, field: Field, captured: Capture) -> str:
    function = call[0]
    while isinstance(function, partial):
        function = function.func
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if field.root in parameters:
        if _is_stored_first(field.root, code):
            return f"{function.__name__}() assigns {field.root} before it reads it, {_SAME_RUNS}."
        uses = list(_paths_from(field.root, code, ("LOAD_FAST", "LOAD_DEREF")))
        is_read = bool(uses) or not {"locals", "vars", "eval"}.isdisjoint(code.co_names)
    elif field.keys and field.root in captured.request.include:
        is_read = _is_read(field, captured)
    else:
        return ""
    return "" if is_read else f"{function.__name__}() never reads it, {_SAME_RUNS}."


def _is_stored_first(name: str, code: CodeType) -> bool:
    """Whether a function assigns its parameter before any use, and before any branch."""
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasjrel or (step.opcode in dis.haslocal and name in _names_of(step)):
            return step.opname == "STORE_FAST" and "locals" not in code.co_names
    return False


def _names_of(step: dis.Instruction) -> tuple:
    """From Python 3.13, one instruction may load two locals."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _overwritten(source: str, field: Field, namespace: dict[str, Any]) -> str | None:
    """The target of a statement that always replaces the task's value, with nothing read so far."""
    so_far, name = "", field.root
    for statement in parse_cell(source, notebook.as_python):
        text = ast.unparse(statement)
        if name in text and (target := _always_assigned(statement, field)):
            first = getattr(statement, "iter", None) or getattr(statement, "value", None)
            so_far += ast.unparse(first) if first else text
            return None if name in names_read(so_far, notebook.as_python, namespace) else target
        if not _sets_a_field_of(statement, name):
            so_far += f"{text}\n"
    return None


def _always_assigned(statement: ast.stmt, field: Field) -> str | None:
    """The variable, or a field on the way to the swept one, if the statement assigns it."""
    if isinstance(statement, ast.For):
        names = {node.id for node in ast.walk(statement.target) if isinstance(node, ast.Name)}
        return field.root if field.root in names else None
    if isinstance(statement, ast.AugAssign):
        return None
    for target in map(ast.unparse, getattr(statement, "targets", ())):
        other = fields.parse(target)
        is_on_the_way = other and other == (field.root, field.keys[: len(other.keys)])
        if is_on_the_way and isinstance(statement, ast.Assign):
            return target
    return field.root if field.root in analyse(ast.unparse(statement), str).certain else None


def _sets_a_field_of(statement: ast.stmt, name: str) -> bool:
    """As `cfg.epochs = 3` does, which reads no other field."""
    match statement:
        case ast.Assign([target], ast.Constant()):
            return ast.unparse(target).startswith((f"{name}.", f"{name}["))
    return False


def _is_read(field: Field, captured: Capture) -> bool:
    """False only if no code that travels can come by the value."""
    needs, root = captured.needs, field.root
    if not field.keys:
        return root in {*needs.required, *needs.optional, *captured.graph.context.names}
    if root not in captured.values or root in needs.optional - needs.assigned:
        return True
    value = captured.values[root]
    for code in needs.code:
        for path in _paths_from(root, code, ("LOAD_NAME", "LOAD_GLOBAL")):
            if _may_lead_to(value, path, field.keys):
                return True
    return _has_other_holder(field, captured)


def _paths_from(name: str, code: CodeType, loads: tuple[str, ...]) -> Iterator[list[Key]]:
    """For each place where the code loads the name, the attributes and keys that it then takes."""
    for inner in nested_code(code):
        steps = list(dis.get_instructions(inner))
        for at, step in enumerate(steps):
            is_load = any(load in step.opname for load in loads)
            if is_load and name in _names_of(step):
                yield _path_at(steps, at + 1)


def _path_at(steps: list[dis.Instruction], at: int) -> list[Key]:
    path: list[Key] = []
    while True:
        if steps[at].opname == "LOAD_ATTR":
            path.append(steps[at].argval)
            at += 1
        elif steps[at].opname == "LOAD_CONST" and steps[at + 1].opname == "BINARY_SUBSCR":
            path.append(steps[at].argval)
            at += 2
        else:
            return path


def _may_lead_to(value: Any, path: list[Key], keys: tuple[Key, ...]) -> bool:
    """False if the path turns off the way to the field, to plain data that cannot depend on it."""
    for taken, key in zip(path, keys, strict=False):
        if type(value) in (dict, list):
            parts = value if type(value) is dict else dict(enumerate(value))
        elif _is_plain_record(value):
            parts = vars(value)
        else:
            return True
        if taken != key:
            return taken not in parts or callable(parts[taken]) or isinstance(taken, int)
        value = parts[key]
    return True


def _is_plain_record(value: Any) -> bool:
    """Whether assigning one of its attributes leaves the others alone."""
    is_plain = type(value).__setattr__ is object.__setattr__ or type(value) is SimpleNamespace
    return is_plain and hasattr(value, "__dict__") and not isinstance(value, Mapping)


def _has_other_holder(field: Field, captured: Capture) -> bool:
    """Such as a trainer that was given the config, or a function's default."""
    root = captured.values[field.root]
    owner = fields.owner_of(root, field)
    if inspect.ismodule(owner) or inspect.isclass(owner):
        return True
    if not fields.is_set_in_place(root, field) and owner is root:
        return False
    others = [value for key, value in captured.values.items() if key not in (field.root, SWEEP)]
    wanted = {id(root), id(owner)}
    return any(id(each) in wanted for value in others for each in held_by(value, _MOST_WALKED))


def _nearest(name: str, captured: Capture) -> str:
    """The name that was meant: a field that is called so, or a variable that is spelt alike."""
    for key in captured.needs.required:
        value = captured.values.get(key)
        parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", ())
        if not inspect.ismodule(value) and name in parts:
            return f" Did you mean {key}.{name}?"
    return suggest(name, captured.needs.required) or " Make what depends on it in this cell."
