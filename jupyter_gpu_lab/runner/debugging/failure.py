"""Stores a failure's frames: where each was, the text of its file, and its variables."""

import faulthandler
import json
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from ...debug import suppress
from ...state.analysis.cell_numbers import cell_name
from ...state.analysis.user_modules import is_own_path
from ...state.records import inputs_of
from ...store.files import touch
from ...store.frames import (
    Failure,
    Frame,
    FramesRecord,
    Raised,
    Scope,
    bytes_per_rank,
    write_frames,
)
from ..ends import storing_mark
from ..own_code import first_users_frame, is_our_code, is_own_code

if TYPE_CHECKING:
    from ...state.postmortem.writing import Variable
    from .postmortem import Rank

_SECONDS = 60  # for it all. The job holds its GPUs meanwhile
_MAX_EXCEPTIONS = 5  # of a chain
_OUTER_FRAMES, _INNER_FRAMES = 40, 60  # of a deep recursion
_MAX_TEXT = 2000
_MAX_INT_BITS = 512
_DEBUGGERS = ("bdb", "pdb", "ipdb.__main__", "IPython.core.debugger", "IPython.terminal.debugger")
_STAR_ARGUMENTS = 0x04 | 0x08  # a code object's flags for *args and **kwargs


class _Bindings(NamedTuple):
    title: str
    values: dict[str, Any]
    is_own: bool
    is_global: bool


class NotedFailure:
    """Made as the code ends, since storing its result may bind its variables anew."""

    def __init__(self, rank: "Rank", error: BaseException, namespace: dict[str, Any]) -> None:
        self._rank, self._namespace = rank, namespace
        self._inputs = inputs_of(rank.folder.spec)
        self._scopes: dict[int, _Bindings] = {}  # by the id of a frame, or of a module's globals
        self._files: dict[str, str] = {}  # each file's name for the debugger
        last, *earlier = (self._raised(each) for each in _chain(error))
        with_frames = [each for each in earlier if each["frames"]]
        self._exceptions = [*reversed(with_frames), last] if last["frames"] else []

    def _raised(self, error: BaseException) -> Raised:
        steps = self._users_steps(error)
        omitted = max(len(steps) - _OUTER_FRAMES - _INNER_FRAMES, 0)
        del steps[_OUTER_FRAMES : _OUTER_FRAMES + omitted]
        frames = [self._frame(*step) for step in reversed(steps)]  # the innermost matter most
        text = ""
        with suppress(Exception):
            text = str(error)[:_MAX_TEXT]
        return Raised(name=type(error).__name__, text=text, frames=frames[::-1], omitted=omitted)

    def _users_steps(self, error: BaseException) -> list[tuple[FrameType, int]]:
        """Without the frames that lead to the user's code, our own, and those of a breakpoint."""
        steps = list(traceback.walk_tb(error.__traceback__))
        files = [frame.f_code.co_filename for frame, _ in steps]
        if files and not any(is_own_code(self._inputs, file) for file in files):
            is_ipythons = "/IPython/" in files[0]  # the cell did not compile
            steps = [] if is_ipythons else steps
        return [
            (frame, line)
            for frame, line in steps[first_users_frame(self._inputs, files) :]
            if not is_our_code(frame.f_code.co_filename)
            and frame.f_globals.get("__name__") not in _DEBUGGERS
        ]

    def _frame(self, frame: FrameType, line: int | None) -> Frame:
        """Its scopes are known by their ids for now."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__", ""))
        is_own = is_own_code(self._inputs, code.co_filename)
        locals_id = globals_id = id(frame.f_globals)
        if frame.f_locals is not frame.f_globals:
            locals_id = id(frame)
            own = _Bindings(code.co_name, dict(frame.f_locals), is_own, is_global=False)
            self._scopes.setdefault(locals_id, own)
        has_globals = is_own or locals_id == globals_id or frame.f_globals is self._namespace
        if has_globals and globals_id not in self._scopes:
            self._scopes[globals_id] = _Bindings(module, _globals_of(frame), is_own, is_global=True)
        count = code.co_argcount + code.co_kwonlyargcount
        count += (code.co_flags & _STAR_ARGUMENTS).bit_count()
        return Frame(
            file=self._name_of(code.co_filename),
            function=code.co_name,
            first_line=code.co_firstlineno,
            line=line or code.co_firstlineno,
            arguments=list(code.co_varnames[:count]),
            module=module,
            locals=locals_id,
            globals=globals_id if has_globals else None,
        )

    def _name_of(self, file: str) -> str:
        """Two cells can have one number, if they are from different kernels."""
        if file not in self._files:
            cell = cell_name(self._inputs, file)
            name = f"<{cell}>" if cell else file
            while name in self._files.values():
                name = f"{name[:-1]}'>"
            self._files[file] = name
        return self._files[file]

    def store(self) -> None:
        from ...state.postmortem.writing import store_variables

        if not self._exceptions:
            return
        folder, attempt, rank = self._rank.folder, self._rank.attempt, self._rank.number
        if folder.spec.launched_ranks > 1:
            touch(attempt.path / storing_mark(rank))
        blobs = folder.blobs()
        with _exit_after(_SECONDS):
            failure, variables = self._describe()
            sources = {
                name: "".join(linecache.getlines(file)) for file, name in self._files.items()
            }
            record = FramesRecord(
                failure=blobs.put([json.dumps(failure).encode()]),
                sources=blobs.put([json.dumps(sources).encode()]),
            )
            write_frames(attempt, rank, record)
            limit = bytes_per_rank(folder.spec)
            record["variables"] = store_variables(variables, self._namespace, limit, blobs)
            write_frames(attempt, rank, record)

    def _describe(self) -> tuple[Failure, list["Variable"]]:
        """The user's locals come first, then libraries', and then globals."""
        from ...state.postmortem.sizes import describe
        from ...state.postmortem.writing import Variable

        ordered = sorted(self._scopes.items(), key=lambda s: (s[1].is_global, not s[1].is_own))
        numbers = {key: number for number, (key, _) in enumerate(ordered)}
        for frame in (frame for each in self._exceptions for frame in each["frames"]):
            frame["locals"] = numbers[frame["locals"]]
            frame["globals"] = numbers.get(frame["globals"] or 0)
        scopes: list[Scope] = []
        variables: list[Variable] = []
        places: dict[int, int] = {}  # among the variables, by id
        for _, bindings in ordered:
            scopes.append(scope := Scope(title=bindings.title, scalars={}, objects={}))
            for name, value in bindings.values.items():
                if _is_scalar(value):
                    scope["scalars"][str(name)] = value
                    continue
                if id(value) not in places:
                    places[id(value)] = len(variables)
                    variables.append(Variable(value, bindings.is_global))
                scope["objects"][str(name)] = places[id(value)]
        failure = Failure(
            exceptions=self._exceptions,
            scopes=scopes,
            objects=[describe(each.value) for each in variables],
            python=list(sys.version_info[:2]),
            path=[path for path in map(os.path.abspath, sys.path) if is_own_path(f"{path}/")],
        )
        return failure, variables


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """From the last to its causes, as a traceback follows them."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen and len(seen) < _MAX_EXCEPTIONS:
        seen.add(id(error))
        yield error
        has_context = error.__cause__ is None and not error.__suppress_context__
        error = error.__context__ if has_context else error.__cause__


def _globals_of(frame: FrameType) -> dict[str, Any]:
    """Without Python's and IPython's own."""
    shell = getattr(frame.f_globals.get("get_ipython"), "__self__", None)
    hidden = getattr(shell, "user_ns_hidden", {})
    return {
        name: value
        for name, value in list(frame.f_globals.items())
        if not (name in hidden and hidden[name] is value)
        and (name in ("__name__", "__file__") or not str(name).startswith("__"))
    }


def _is_scalar(value: Any) -> bool:
    if type(value) is int:
        return value.bit_length() < _MAX_INT_BITS
    if type(value) is str:
        return len(value) <= _MAX_TEXT
    return value is None or type(value) in (bool, float)


@contextmanager
def _exit_after(seconds: int) -> Iterator[None]:
    """faulthandler's timer needs no GIL, so it also ends a process that is stuck in C."""
    with open(os.devnull, "w") as void:
        faulthandler.dump_traceback_later(seconds, file=void, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
