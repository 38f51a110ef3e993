"""Decides, for each call that was traced, whether it is copied, made again, or lost."""

import ast
import copy
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ....debug import suppress
from ...context import MISSING
from .. import naming
from ..describing import describe
from ..effects import Call, Cause, Effects, Loss, Setting, Site
from ..naming import Grade
from ..places import Place, is_a
from . import values
from .values import Arguments, Deferred, Definition, Instance, Real, Value


def judge(site: Site, effects: Effects) -> None:
    if site.grade is Grade.SURE and "seed" in site.name.lower() and not site.targets:
        return  # a generator that was seeded again would repeat its numbers
    call = _as_call(site)
    # It patched classes that cannot be told, and with nothing of the user's to know them by.
    is_untraceable = site.grade is Grade.SURE and site.patches_unseen
    if call and is_untraceable and describe(call.arguments).is_data:
        effects.add_call(call)
    elif site.name.startswith("listen"):  # events keep their listeners in webs of weak references
        if call:
            effects.add_call(call)
        elif not _is_about_an_object(site):
            _read_or_lose(site, effects, may_be_found=False)
    elif site.is_compiled and (site.grade is Grade.SURE or site.name in ("define", "impl")):
        if call:
            effects.add_call(call)
        else:
            _read_or_lose(site, effects, may_be_found=False)
    else:
        _copy(site, call, effects)


def _copy(site: Site, call: Call | None, effects: Effects) -> None:
    effects.patches_unseen |= site.patches_unseen
    for target, removes in site.targets.items():
        is_meant = removes and naming.takes_away(site.name)  # else it only makes room
        effects.add_target(target, Cause(site.label, site.grade, is_meant, tuple(site.clears)))
    if site.targets:
        effects.add_spare_call(site.label, call)
    if site.grade is not Grade.SURE or site.targets or site.is_carried or site.patches_unseen:
        return
    if modules := _modules_given(site):  # it only makes sure that they have been imported
        for name in modules:
            effects.imports.setdefault(name, set()).add(site.package)
    elif not _is_about_an_object(site):
        _read_or_lose(site, effects, may_be_found=True)
    else:
        _read_by_getter(site, effects)


def _is_about_an_object(site: Site) -> bool:
    """As `set_weights(model, weights)` is, which changes the model and not its library."""
    for first in site.arguments[0].positional[:1]:
        if not first or any(isinstance(each, Instance | Deferred) for each in first):
            return True
        objects = [each.object for each in first if isinstance(each, Real) and not each.is_fixed]
        return any(type(each).__module__ != "builtins" and not is_a(each, type) for each in objects)
    return False


def _as_call(site: Site) -> Call | None:
    """None unless it is beyond doubt that it ran, and with what."""
    arguments = [_fixed_arguments(each) for each in site.arguments]
    if not (site.place and site.is_certain and all(arguments)):
        return None
    return Call(site.label, site.package, site.place, tuple(filter(None, arguments)))


def _read_or_lose(site: Site, effects: Effects, may_be_found: bool) -> None:
    if not _read_by_getter(site, effects) and not naming.is_harmless(site.label):
        effects.losses[site.label] = Loss(site.label, site.package, may_be_found)


def _read_by_getter(site: Site, effects: Effects) -> bool:
    """A count of threads that was worked out here would not suit the job's node."""
    name = naming.getter_name(site.name)
    if not (name and site.place and site.place.steps) or "thread" in name.lower():
        return False
    (first, *others), getter = site.arguments, Place(site.place.module, site.place.steps[:-1])
    is_by_keyword = not first.positional
    if others or not (is_by_keyword or (len(first.positional) == 1 and not first.named)):
        return False
    with suppress(Exception):
        found = getter.then(name).find()()
        if isinstance(found, dict) or not is_by_keyword:
            setting = Setting(site.label, site.place, getter.then(name), is_by_keyword)
            effects.settings[site.place] = setting
            return True
    return False


def _modules_given(site: Site) -> list[str]:
    given = [each for value in site.arguments[0].positional for each in value]
    found = [each.object for each in given if isinstance(each, Real)]
    return [each.__name__ for each in found if is_a(each, ModuleType)]


def _fixed_arguments(arguments: Arguments) -> tuple[tuple, dict[str, Any]] | None:
    positional = tuple(map(_fixed, arguments.positional))
    named = {name: _fixed(value) for name, value in arguments.named.items()}
    is_known = all(each is not MISSING for each in (*positional, *named.values()))
    return (positional, named) if is_known and arguments.is_whole else None


def _fixed(value: Value) -> Any:
    match value:
        case [Definition() as definition]:
            return _function_of(definition)
    return values.fixed_value(value)


def _function_of(definition: Definition) -> Any:
    """The notebook's function, or an equal one if that has no name. MISSING if it has a closure."""
    node, scope = definition.node, definition.scope
    found = scope.globals.get(getattr(node, "name", ""))
    if not scope.is_function and type(found) is FunctionType:
        return found
    if node.args.defaults or any(node.args.kw_defaults):
        return MISSING
    used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    outer: values.Scope | None = scope
    while outer and outer.is_function:
        if not used.isdisjoint(outer.names):
            return MISSING
        outer = outer.outer
    if isinstance(node, ast.Lambda):
        statement: ast.stmt = ast.copy_location(ast.Expr(node), node)
    else:
        statement = bare = copy.copy(node)
        bare.decorator_list = []
    compiled = compile(ast.Module([statement], []), "<set-up>", "exec", dont_inherit=True)
    codes = [each for each in compiled.co_consts if isinstance(each, CodeType)]
    return FunctionType(codes[-1], scope.globals)
