"""The median rule: stop a trial whose best value so far is worse than the others' at that step.

It is the rule of Optuna's `MedianPruner`. That is not called here, since the rule runs inside
`report()`, where an image may lack Optuna. It also compares only reports at the very same step.
"""

import math
import statistics
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import NamedTuple

from ...debug import suppress
from ...errors import GpulabError
from ...store import nfs, trials
from ...store.folder import JobFolder
from ...store.trials import Curve, Search, Trial

FEWEST_CURVES = 4  # that a median is taken of
WARM_UP = 0.2  # of a usual trial's steps, in which none is stopped
_LOOK_SECONDS, _REMOTE_LOOK_SECONDS = 0.5, 5
_LOOKS_PER_TIME = 50  # so that reading the others' records costs a trial 2% at most


class Stop(NamedTuple):
    step: float
    reason: str


def first_pass(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Steps that go back begin another fold or seed, and no longer say how far a trial is."""
    kept: list[tuple[float, float]] = []
    for step, value in points:
        if kept and step < kept[-1][0]:
            break
        kept.append((step, value))
    return kept


class MedianRule:
    """Follows one trial's curve. `others` gives those of the trials that ran to their end."""

    def __init__(self, search: Search, others: Callable[[], list[Curve]]) -> None:
        self._metric, self._others = search["metric"], others
        self._sign = -1 if search["maximize"] else 1
        self._step = -math.inf
        self._lowest = math.inf  # of the values, times the sign
        self._went_back = False

    def add(self, step: float, value: float) -> None:
        self._went_back |= step < self._step
        self._step = step
        if not math.isnan(value):
            self._lowest = min(self._lowest, self._sign * value)

    def verdict(self) -> Stop | None:
        """None from a usual trial's last step on: a stop would save nothing, and lose the rest."""
        step, curves = self._step, [] if self._went_back else self._others()
        if len(curves) < FEWEST_CURVES:
            return None
        first = statistics.median(curve[0][0] for curve in curves)
        last = statistics.median(curve[-1][0] for curve in curves)
        if not first + WARM_UP * (last - first) <= step < last:
            return None
        values = [_at(curve, step) for curve in curves if curve[0][0] <= step <= curve[-1][0]]
        if len(values) < FEWEST_CURVES:
            return None
        median = statistics.median(values)
        if not self._lowest > self._sign * median:
            return None
        best = self._sign * self._lowest
        return Stop(
            step,
            f"Stopped early at step {step:.10g}: its best {self._metric} was {best:.4g}, "
            f"and the median of {len(values)} full trials {median:.4g}.",
        )


def _at(curve: Curve, step: float) -> float:
    return curve[bisect_right(curve, step, key=itemgetter(0)) - 1][1]


def full_curves(others: Iterable[Trial]) -> list[Curve]:
    return [each["curve"] for each in others if trials.ran_to_its_end(each) and each.get("curve")]


class OthersCurves:
    """Those of a search's folder, looked for again now and then."""

    def __init__(self, folder: JobFolder) -> None:
        self._folder = folder
        self._pause = _REMOTE_LOOK_SECONDS if nfs.is_remote(folder.home) else _LOOK_SECONDS
        self._next_look = 0.0
        self._settled: dict[int, Trial] = {}
        self._curves: list[Curve] = []

    def __call__(self) -> list[Curve]:
        began = time.monotonic()
        if began >= self._next_look:
            with suppress(OSError, GpulabError):  # it is tried again, and never costs the trial
                self._look()
            took = time.monotonic() - began
            self._next_look = began + max(self._pause, took * _LOOKS_PER_TIME)
        return self._curves

    def _look(self) -> None:
        unsettled = self._folder.begun_tasks() - self._settled.keys()
        found = trials.read_trials(self._folder, unsettled)
        self._settled |= {task: trial for task, trial in found.items() if "value" in trial}
        self._curves = full_curves(self._settled.values())
