"""Opens IPython's debugger on a job's stored frames.

The debugger needs real frames, and Python makes those only by running code. So for each stored
frame we run a stub with the same name, file and arguments, which raises at the same line.
"""

import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, TracebackType
from typing import Any

from IPython.core import debugger
from IPython.core.display_trap import DisplayTrap

from ..jobs import notebook
from ..jobs.postmortem import PostMortem, load_post_mortem
from ..jobs.stored import StoredJob
from ..store.frames import Frame, Raised

_RAISE = "1 / 0"  # it needs no name, which the job's variables could hide


def debug_job(job: StoredJob, rank: int | None = None) -> None:
    """Returns when the user quits the debugger."""
    post_mortem = load_post_mortem(job, rank)
    notebook.say("\n".join(post_mortem.notes))
    error = None
    for raised in post_mortem.failure["exceptions"]:
        error = _exception(raised, post_mortem, cause=error)
    assert error and error.__traceback__
    shell = notebook.shell()
    pdb = shell.debugger_cls() if shell else debugger.Pdb()
    with _with_sources(post_mortem.sources), DisplayTrap(hook=sys.__displayhook__):
        pdb.reset()
        pdb.botframe = error.__traceback__.tb_frame
        pdb.interaction(None, error)


def _exception(
    raised: Raised, post_mortem: PostMortem, cause: BaseException | None
) -> BaseException:
    """A stand-in, with the name, the text and the frames of the job's."""
    traceback = None
    for frame in reversed(raised["frames"]):
        step = _run_stub(frame, post_mortem.scopes)
        traceback = TracebackType(traceback, step.tb_frame, step.tb_lasti, frame["line"])
    error = type(raised["name"], (Exception,), {})(raised["text"])
    error.__cause__ = cause
    return error.with_traceback(traceback)


def _run_stub(frame: Frame, scopes: list[dict[str, Any]]) -> TracebackType:
    """The traceback's entry for the stub's own frame."""
    variables = scopes[frame["locals"]]
    if frame["globals"] is None:  # a library's are not kept, so the kernel's must do
        module_globals = dict(getattr(sys.modules.get(frame["module"]), "__dict__", {}))
    else:
        module_globals = scopes[frame["globals"]]
    arguments = [name for name in frame["arguments"] if name in variables]
    try:
        if variables is module_globals:
            exec(compile("\n" * (frame["line"] - 1) + _RAISE, frame["file"], "exec"), variables)
        else:
            stub = FunctionType(_function_code(frame, arguments), module_globals)
            stub(*(variables[name] for name in arguments))
    except ZeroDivisionError as error:
        step = error.__traceback__ and error.__traceback__.tb_next
    assert step
    step.tb_frame.f_locals.update(variables)
    return step


def _function_code(frame: Frame, arguments: list[str]) -> CodeType:
    """The arguments are named afterwards, since a comprehension's is no identifier."""
    first_line = min(frame["first_line"], frame["line"])
    heading = f"def stub({', '.join(f'_{number}' for number in range(len(arguments)))}):"
    source = "\n" * (first_line - 1) + heading + "\n" * (frame["line"] - first_line) + f" {_RAISE}"
    constants = compile(source, frame["file"], "exec").co_consts
    code = next(each for each in constants if isinstance(each, CodeType))
    name = frame["function"]
    return code.replace(co_name=name, co_qualname=name, co_varnames=tuple(arguments))


@contextmanager
def _with_sources(sources: dict[str, str]) -> Iterator[None]:
    """The text that the job ran, though a file may have been edited since."""
    before = {file: linecache.cache[file] for file in sources if file in linecache.cache}
    for file, text in sources.items():
        lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
        linecache.cache[file] = (len(text), None, lines, file)
    try:
        yield
    finally:
        for file in sources:
            linecache.cache.pop(file, None)
        linecache.cache.update(before)
