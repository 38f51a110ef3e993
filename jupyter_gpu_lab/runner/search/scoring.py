"""The worker's part in a trial: it stops the code at a hopeless point, and reads the metric."""

import ast
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ...errors import OptionError, Pruned, suggest
from ...state import fields
from ...store import trials
from ...store.files import when_there_is_room
from .. import reporting
from ..run import Run
from .stopping import MedianRule, OthersCurves, Stop

_VERDICTS_PER_TIME = 50  # so that a loop that reports very often is slowed by 2% at most
_ALWAYS_JUDGED = 1000  # points
_MOST_NAMES = 500


class Scoring:
    """One rank's. Only a trial with no other ranks can be stopped inside `report()`."""

    def __init__(self, run: Run) -> None:
        self._run, self._search = run, trials.search_of(run.folder.spec)
        self._metric = self._search["metric"]
        self._rule = MedianRule(self._search, OthersCurves(run.folder))
        self._place = os.getpid(), threading.get_ident()
        self._count, self._next_step, self._next_verdict = 0, 0.0, 0.0
        self._stop: Stop | None = None
        self._at_last_point: object = None  # the variable that has the curve's name

    def run(self, code: Callable[[], BaseException | None]) -> BaseException | None:
        """`code` returns what the user's code raised, and so does this."""
        reporting.listeners.append(self._on_point)
        try:
            error = code()
        finally:
            reporting.listeners.remove(self._on_point)
        if error is None and self._run.rank == 0 and self._place[0] == os.getpid():
            self._measure()
        return error

    def _on_point(self, step: float | None, values: dict[str, float]) -> None:
        """From another thread or process we cannot raise in the code: the leader stops it."""
        if self._metric not in values or self._place != (os.getpid(), threading.get_ident()):
            return
        self._at_last_point = self._run.shell.user_ns.get(self._metric)
        if self._run.folder.spec.launched_ranks > 1:
            return
        step = self._next_step if step is None else step
        self._count, self._next_step = self._count + 1, step + 1
        self._rule.add(step, values[self._metric])
        began = time.monotonic()
        if self._stop is None and (self._count <= _ALWAYS_JUDGED or began >= self._next_verdict):
            self._stop = self._rule.verdict()
            self._next_verdict = began + (time.monotonic() - began) * _VERDICTS_PER_TIME
            if self._stop:
                self._write("pruned", self._stop._asdict())
                print(self._stop.reason, file=sys.stderr)
        if self._stop:
            raise Pruned

    def _measure(self) -> None:
        """After code that ran to its end. The variable need not be among those that go back."""
        is_cell, shell = self._run.folder.spec.kind == "cell", self._run.shell
        try:
            found = self._in(shell.user_ns) if is_cell else self._in_returned(shell.last_value)
        except LookupError:
            scope = shell.user_ns if is_cell else shell.last_value
            names = [*scope][:_MOST_NAMES] if isinstance(scope, Mapping) else []
            self._write("measured", {"hint": suggest(self._metric, map(str, names))})
            return
        if (value := reporting.as_number(found)) is None:
            hint = f" It is a {type(found).__name__}, and not one number."
            self._write("measured", {"hint": hint})
        else:
            self._write("measured", {"value": value, "is_final": self._is_final(found)})

    def _is_final(self, found: object) -> bool:
        """Whether it was worked out after the curve of that name, and so takes its place.

        A loop's variable is not: `loss` is often the last batch's, beside `report(loss=val_loss)`.
        Nor is a bare return value, which may be any number.
        """
        spec, shell = self._run.folder.spec, self._run.shell
        if spec.kind != "cell":
            return found is not shell.last_value
        cell = ast.parse(shell.transform_cell(spec.source))
        places = list(_assignments(cell, self._metric))
        return found is not self._at_last_point and bool(places) and not places[-1]

    def _in(self, scope: Mapping[str, Any]) -> Any:
        if self._metric in scope:
            return scope[self._metric]
        field = fields.parse(self._metric)
        if field is None or field.root not in scope:
            raise LookupError(self._metric)
        return _read(scope[field.root], field)

    def _in_returned(self, returned: Any) -> Any:
        """A function returns the number itself, or something that has it under its name."""
        if reporting.as_number(returned) is not None:
            return returned
        if isinstance(returned, Mapping):
            return self._in(returned)
        field = fields.parse(f"result.{self._metric}")
        if field is None:
            raise LookupError(self._metric)
        return _read(returned, field)

    def _write(self, name: str, record: dict[str, Any]) -> None:
        when_there_is_room(lambda: self._run.attempt.write(name, record, sync=True))


def _assignments(node: ast.AST, name: str, in_loop: bool = False) -> Iterator[bool]:
    """For each place where a cell's own statements assign the name, whether that is in a loop."""
    if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store):
        yield in_loop
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        in_loop |= isinstance(node, ast.For | ast.AsyncFor | ast.While | ast.comprehension)
        for child in ast.iter_child_nodes(node):
            yield from _assignments(child, name, in_loop)


def _read(root: Any, field: fields.Field) -> Any:
    try:
        return fields.read(root, field)
    except OptionError:
        raise LookupError(field.root) from None
