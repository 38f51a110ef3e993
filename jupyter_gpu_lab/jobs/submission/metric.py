"""Refuses a search whose code can never set its metric. When in doubt, the trials find out."""

import dis
import inspect
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from types import CodeType
from typing import Any

from ...errors import OptionError, suggest
from ...state import fields
from ...state.capture import Capture
from ...state.records import CALL
from ..options.request import Options

# They write TensorBoard's scalars under names that are nowhere in the user's code.
_LOGGING_PACKAGES = {
    *("tensorboard", "tensorboardX", "tensorflow", "keras", "lightning", "pytorch_lightning"),
    *("transformers", "trl", "accelerate", "stable_baselines3", "ultralytics", "fastai", "ignite"),
}
_WRITER_WORDS = {"SummaryWriter", "add_scalar", "add_scalars"}
_OTHER_CODE_WORDS = {"get_ipython", "subprocess", "system", "runpy"}
_LOGGING_SOURCE = re.compile(
    "|".join(["report", *_WRITER_WORDS, *_LOGGING_PACKAGES, *_OTHER_CODE_WORDS]).encode()
)


def check_metric(options: Options, captured: Capture) -> None:
    metric, code = options.minimize or options.maximize or "", captured.needs.code
    if captured.needs.everything or options.tensorboard is not None or _may_log(captured):
        return
    reported = _reported_names(captured)
    if reported is None or metric.partition(".")[0] in reported or metric in reported:
        return
    flag = f"--{'minimize' if options.minimize else 'maximize'} {metric}"
    elsewhere = "If a library logs it to TensorBoard, add --tensorboard."
    if call := captured.values.get(CALL):
        if _returns_nothing(call[0]):
            hint = suggest(metric, reported) or f" Return it, or report() it. {elsewhere}"
            raise OptionError(f"{flag}: the function returns nothing, and never reports it.{hint}")
        return
    assigned = captured.needs.assigned | set(_names_of(code, "STORE_GLOBAL"))
    field = fields.parse(metric)
    if field and (field.root in assigned or (field.keys and _may_change(field.root, captured))):
        return
    if metric in set(_names_of(code, "STORE_FAST", "STORE_DEREF")):
        hint = f" It is local to a function: return it, as in {metric} = train(), or report() it."
    else:
        near = suggest(metric, sorted(assigned | reported))
        hint = near or f" Assign it there, or report() it. {elsewhere}"
    raise OptionError(f"{flag}: the cell never sets it.{hint}")


def check_named(options: Options, sources: list[bytes]) -> None:
    """For a whole notebook and its modules, of which only the text is known."""
    metric, text = options.minimize or options.maximize or "", b"\n".join(sources)
    is_named = re.split(r"[.\[]", metric)[0].encode() in re.findall(rb"[\w\x80-\xff]+", text)
    if not (is_named or options.tensorboard is not None or _LOGGING_SOURCE.search(text)):
        raise OptionError(f"The notebook never sets {metric}. Assign it, or report() it.")


def _may_change(name: str, captured: Capture) -> bool:
    """With --after, the object may be the parent's, and so not among the inputs."""
    return name in captured.values or name in captured.needs.words


def _may_log(captured: Capture) -> bool:
    """Whether code that we cannot read may write curves."""
    needs = captured.needs
    packages = {*captured.packages(), *(name.partition(".")[0] for name in needs.imports)}
    if packages & _LOGGING_PACKAGES or needs.words & (_WRITER_WORDS | _OTHER_CODE_WORDS):
        return True
    return any(_LOGGING_SOURCE.search(source) for _, source in captured.snapshot.values())


def _reported_names(captured: Capture) -> set[str] | None:
    """The keywords of all calls, as any may be of `report()`. None if that is given `**values`."""
    code, values = captured.needs.code, captured.values.values()
    has_alias = any(inspect.isfunction(each) and each.__name__ == "report" for each in values)
    steps = (step.opname for each in code for step in dis.get_instructions(each))
    if ("report" in captured.needs.words or has_alias) and "DICT_MERGE" in steps:
        return None
    keywords = (constant for each in code for constant in each.co_consts if type(constant) is tuple)
    return {name for names in keywords for name in names if isinstance(name, str)} - {"step"}


def _names_of(code: list[CodeType], *operations: str) -> Iterator[str]:
    for each in code:
        yield from (step.argval for step in dis.get_instructions(each) if step.opname in operations)


def _returns_nothing(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    if not inspect.isfunction(function):
        return False
    for before, step in pairwise(dis.get_instructions(function)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return False
        is_none = before.opname == "LOAD_CONST" and before.argval is None
        if step.opname == "RETURN_VALUE" and (step.is_jump_target or not is_none):
            return False
    return True
