"""The leader's part in a trial: its parameters before, its curve meanwhile, and its value after."""

import math
import os
import subprocess
import sys
import time
from dataclasses import replace

from ...debug import note_command, suppress
from ...errors import GpulabError, suggest
from ...store import nfs, requests, trials
from ...store.curves.reading import Curves, read_curves
from ...store.files import when_there_is_room
from ...store.records import End
from ...store.trials import Trial
from ..context import Context
from .stopping import MedianRule, OthersCurves, Stop, first_pass

_CHOOSING_SECONDS = 600  # on a busy shared disk, importing NumPy alone can take minutes
_WATCH_SECONDS, _REMOTE_WATCH_SECONDS = 0.25, 2
_KEPT_POINTS = 200  # of its curve, for the other trials
_MOST_WITHOUT_METRIC = 2  # trials, after which the rest are not run
_LISTED_CURVES = 8


class TrialLeader:
    def __init__(self, context: Context) -> None:
        self._context, self._folder, self._task = context, context.folder, context.task
        self._search = trials.search_of(context.spec)
        self._metric = self._search["metric"]
        self._others = OthersCurves(self._folder)
        self._pause = _REMOTE_WATCH_SECONDS if nfs.is_remote(self._folder.home) else _WATCH_SECONDS
        self._next_look = 0.0
        self._due: Stop | None = None  # what the last look found
        self._interrupted: Stop | None = None

    def begin(self) -> str | None:
        """See that it has parameters, or return why not. A later attempt keeps the first one's."""
        others = trials.read_trials(self._folder)
        if self._task.index in others:
            return None
        lacking = [task for task, trial in others.items() if trial.get("lacks_metric")]
        has_any = any("value" in trial for trial in others.values())
        if len(lacking) >= _MOST_WITHOUT_METRIC and not has_any:
            return (
                f"It was not run, since trials {lacking[0]} and {lacking[1]} never set "
                f"{self._metric}. Mend that, and submit it again."
            )
        fault = self._choose()
        return fault and f"Its parameters could not be chosen. {fault}"

    def _choose(self) -> str | None:
        argv = [sys.executable, "-P", "-m", f"{__package__}.choosing"]
        argv += [str(self._folder.path), str(self._task.index)]
        note_command(argv)
        # NumPy would start a thread for each of the node's cores, for arrays of a few dozen.
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        try:
            done = subprocess.run(
                argv, env=environment, capture_output=True, timeout=_CHOOSING_SECONDS
            )
        except subprocess.TimeoutExpired:
            return f"Optuna took over {_CHOOSING_SECONDS} s. Rerun it."
        if done.returncode == 0:
            return None
        last_line = "".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:])
        if last_line.startswith("ModuleNotFoundError"):
            return f"{last_line}. Install 'jupyter-gpu-lab[search]' for {sys.executable}."
        return last_line or "Its process was killed. Rerun it."

    def watch(self) -> None:
        """Interrupt a hopeless trial that its worker cannot stop: one with ranks, or a program.

        It acts one look after its verdict, by when a worker that can stop the code has done so.
        """
        if self._interrupted or time.monotonic() < self._next_look:
            return
        attempt = self._context.attempt
        with suppress(OSError, GpulabError):
            if not self._due:
                self._due = self._verdict()
            elif not attempt.names() & {"pruned.json", "measured.json"}:
                requests.send(attempt, requests.Request("interrupt", reason=self._due.reason))
                self._interrupted = self._due
        self._next_look = time.monotonic() + self._pause

    def _verdict(self) -> Stop | None:
        curve = self._curves().get(self._metric)
        if curve is None:
            return None
        rule = MedianRule(self._search, self._others)
        for step, value in curve:
            rule.add(step, value)
        return rule.verdict()

    def _curves(self) -> Curves:
        return read_curves(self._folder, self._task.index)

    def conclude(self, end: End) -> End:
        """Note its value for the others. One that was stopped early counts as completed."""
        try:
            stop = self._stop_behind(end)
            if stop is None and end.outcome != "completed":
                return end
            if fault := when_there_is_room(lambda: self._score(stop)):
                return replace(end, outcome="failed", message=fault)
        except (OSError, GpulabError) as error:
            return replace(end, outcome="failed", message=f"Its value could not be stored: {error}")
        return End("completed", end.time, stop.reason) if stop else end

    def tidy(self) -> None:
        trials.drop_claims(self._folder)

    def _stop_behind(self, end: End) -> Stop | None:
        if record := self._context.attempt.read("pruned"):
            return Stop(**record)
        return self._interrupted if end.outcome == "cancelled" else None  # else it came too late

    def _score(self, stop: Stop | None) -> str | None:
        """Returns why it has no value, if it has none."""
        before = trials.begun_trial(self._task)
        trial = Trial(picks=before["picks"], point=before["point"])
        curves, measured = self._curves(), self._context.attempt.read("measured") or {}
        curve = curves.get(self._metric)
        value = curve.last if curve and not measured.get("is_final") else measured.get("value")
        if value is None:
            trial["lacks_metric"] = True
            trials.write_trial(self._task, trial)
            return self._on_missing_metric(measured.get("hint", ""), curves)
        if not math.isfinite(value):
            return f"Its {self._metric} is {'NaN' if math.isnan(value) else value}."
        trial["value"] = float(value)
        if stop:
            trial["pruned_at"] = int(stop.step) if stop.step % 1 == 0 else stop.step
        elif curve:
            points = first_pass(curve.thinned(_KEPT_POINTS))
            trial["curve"] = [point for point in points if math.isfinite(point[1])]
        trials.write_trial(self._task, trial)
        return None

    def _on_missing_metric(self, hint: str, curves: Curves) -> str:
        hint = hint or suggest(self._metric, curves)
        if curves and not hint:
            hint = f" Its curves are {', '.join([*curves][:_LISTED_CURVES])}."
        remedies = {"cell": "Assign it in the cell, or call", "function": "Return it, or call"}
        remedy = remedies.get(self._context.spec.kind, "Have it call")
        return f"It set no number {self._metric}.{hint or f' {remedy} report() with it.'}"
