"""Chooses a trial's parameters with Optuna: `python -m ...search.choosing FOLDER TASK`.

It has a process of its own. The worker is forked from the leader, and must find neither Optuna nor
NumPy imported. And it runs outside the job's image, which therefore needs no Optuna.
"""

import itertools
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from ...store import trials
from ...store.folder import JobFolder
from ...store.trials import Axis, Picks, Search, Trial

_FEWEST_RANDOM, _MOST_RANDOM = 4, 10  # trials that must end before the sampler learns from them
_LEARNED_TRIES, _RANDOM_TRIES = 8, 200
_MOST_LISTED = 100_000  # points of a finite space

_Space = dict[str, BaseDistribution]


def choose(
    search: Search,
    count: int,
    others: Sequence[Trial],
    claim: Callable[[Picks], bool],
    seed: int | None = None,
) -> Picks | None:
    """For one of `count` trials, the first proposal that it can claim. None if all are taken."""
    taken = [trial["picks"] for trial in others]
    proposals = _proposals(search, count, others, seed)
    return next((picks for picks in proposals if picks not in taken and claim(picks)), None)


def _proposals(
    search: Search, count: int, others: Sequence[Trial], seed: int | None
) -> Iterator[Picks]:
    """Optuna's best first. Among whole numbers and choices it often repeats itself."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {name: _distribution(axis) for name, axis in search["axes"].items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=min(max(count // 4, _FEWEST_RANDOM), _MOST_RANDOM),
        multivariate=True,
        constant_liar=True,
        seed=seed,
    )
    direction = StudyDirection.MAXIMIZE if search["maximize"] else StudyDirection.MINIMIZE
    study = optuna.create_study(direction=direction, sampler=sampler)
    study.add_trials(_for_optuna(trial, space) for trial in others)
    for _ in range(_LEARNED_TRIES):
        yield study.ask(space).params
    study.sampler = optuna.samplers.RandomSampler(seed)
    for _ in range(_RANDOM_TRIES):
        yield study.ask(space).params
    if trials.size_of(search) <= _MOST_LISTED:
        every = [trials.picks_on(axis) or () for axis in search["axes"].values()]
        points: list[tuple[float, ...]] = list(itertools.product(*every))
        random.Random(seed).shuffle(points)
        yield from (dict(zip(space, point, strict=True)) for point in points)


def _distribution(axis: Axis) -> BaseDistribution:
    picks = trials.picks_on(axis)
    if picks is None:
        return FloatDistribution(axis["low"], axis["high"], log=axis["log"])
    if "choices" in axis:
        return CategoricalDistribution(picks)
    return IntDistribution(picks[0], picks[-1], log=axis["log"])


def _for_optuna(trial: Trial, space: _Space) -> FrozenTrial:
    """One with no value counts as running, and the sampler keeps away from those.

    That is also right for one that raised, diverged or was killed. So nobody has to know which.
    """
    state, value, steps = TrialState.RUNNING, None, {}
    if trials.ran_to_its_end(trial):
        state, value = TrialState.COMPLETE, trial["value"]
    elif "value" in trial:
        state, steps = TrialState.PRUNED, {max(round(trial["pruned_at"]), 0): trial["value"]}
    return optuna.trial.create_trial(
        state=state,
        value=value,
        params=trial["picks"],
        distributions=space,
        intermediate_values=steps,
    )


def _choose_for(folder: JobFolder, task: int) -> None:
    search, others = trials.search_of(folder.spec), list(trials.read_trials(folder).values())
    picks = choose(search, len(folder.spec.tasks), others, lambda each: trials.claim(folder, each))
    if picks is None:
        sys.exit("Every combination of its values has been tried.")
    trials.write_trial(folder.task(task), Trial(picks=picks, point=trials.point_for(search, picks)))


if __name__ == "__main__":
    _choose_for(JobFolder(Path(sys.argv[1])), int(sys.argv[2]))
