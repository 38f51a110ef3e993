"""A search against random search with the same budget of steps, over ten seeds.

Each trial trains a small network on scikit-learn's digits, and a step is an epoch. The trials take
turns in one process, four at once, and go through the product's own sampling and stopping. No
cluster is needed, and nothing is timed, so the figures repeat.
"""

import math
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from jupyter_gpu_lab.jobs.options.parser import parse_words
from jupyter_gpu_lab.jobs.options.searches import plan_search
from jupyter_gpu_lab.runner.search.choosing import choose
from jupyter_gpu_lab.runner.search.stopping import MedianRule, full_curves
from jupyter_gpu_lab.store.trials import Trial, point_for, ran_to_its_end

LINE = (
    "--search lr=1e-5:1:log --search decay=1e-6:1e-1:log --search width=8:128:log "
    "--search batch=32,64,128,256 --search opt=adam,sgd --trials 40 --minimize loss"
)
EPOCHS, SEEDS = 20, 10
PLAN = plan_search(parse_words(LINE.split()), {})
IMAGES, LABELS = load_digits(return_X_y=True)
X, X_HELD, Y, Y_HELD = train_test_split(IMAGES / 16, LABELS, test_size=0.3, random_state=0)


def losses(lr: float, decay: float, width: int, batch: int, opt: str) -> Iterator[float]:
    """The held-out cross-entropy after each epoch."""
    random = np.random.default_rng(0)
    weights = [
        random.normal(0, math.sqrt(2 / 64), (64, width)),
        random.normal(0, math.sqrt(1 / width), (width, 10)),
    ]
    means, squares = ([np.zeros_like(each) for each in weights] for _ in range(2))

    def forward(images: Any) -> tuple[Any, Any]:
        hidden = np.maximum(images @ weights[0], 0)
        scores = hidden @ weights[1]
        scores -= scores.max(axis=1, keepdims=True)
        return hidden, scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))

    updates = 0
    for _ in range(EPOCHS):
        for rows in np.array_split(random.permutation(len(X)), len(X) // batch):
            hidden, log_chances = forward(X[rows])
            error = (np.exp(log_chances) - np.eye(10)[Y[rows]]) / len(rows)
            gradients = [X[rows].T @ (error @ weights[1].T * (hidden > 0)), hidden.T @ error]
            updates += 1
            for weight, gradient, mean, square in zip(
                weights, gradients, means, squares, strict=True
            ):
                gradient += decay * weight
                mean += 0.1 * (gradient - mean)
                change = mean / (1 - 0.9**updates)
                if opt == "adam":
                    square += 0.001 * (gradient**2 - square)
                    change /= np.sqrt(square / (1 - 0.999**updates)) + 1e-8
                weight -= lr * change
        yield float(-forward(X_HELD)[1][np.arange(len(Y_HELD)), Y_HELD].mean())


def run_trial(trial: Trial, others: list[Trial]) -> Iterator[None]:
    """Yields after each step, and leaves in the record what a trial's leader would."""
    rule, curve, stop = MedianRule(PLAN.record, lambda: full_curves(others)), [], None
    for step, loss in enumerate(losses(**trial["point"])):
        curve.append((step, loss))
        rule.add(step, loss)
        stop = rule.verdict()
        yield
        if stop:
            trial["pruned_at"] = stop.step
            break
    if math.isfinite(loss):
        trial["value"], trial["curve"] = loss, curve


def search(seed: int) -> tuple[float, int]:
    """Its best loss, and the steps that it took."""
    trials: list[Trial] = []
    running: list[Iterator[None]] = []
    steps = 0
    while running or len(trials) < PLAN.trials:
        while len(running) < PLAN.at_once and len(trials) < PLAN.trials:
            picks = choose(
                PLAN.record, PLAN.trials, trials, lambda _: True, seed * 100 + len(trials)
            )
            assert picks
            trials.append(Trial(picks=picks, point=point_for(PLAN.record, picks)))
            running.append(run_trial(trials[-1], trials))
        for each in list(running):
            if next(each, "ended") == "ended":
                running.remove(each)
            else:
                steps += 1
    return min(trial["value"] for trial in trials if ran_to_its_end(trial)), steps


def random_search(seed: int) -> list[float]:
    """The last loss of each of its trials. With no others to learn from, `choose` is random."""
    found = []
    for number in range(PLAN.trials):
        picks = choose(PLAN.record, PLAN.trials, [], lambda _: True, seed * 100 + number)
        assert picks
        *_, loss = losses(**point_for(PLAN.record, picks))
        found.append(loss if math.isfinite(loss) else math.inf)
    return found


def main() -> None:
    print("seed  steps  search  random, same steps  random, same trials")
    rows = []
    for seed in range(SEEDS):
        best, steps = search(seed)
        found = random_search(seed)
        same_steps = min(found[: math.ceil(steps / EPOCHS)])  # rounded in its favour
        rows.append((steps, best, same_steps, min(found)))
        print(
            f"{seed:4}  {steps:5}  {best:.4f}  {same_steps:18.4f}  {min(found):19.4f}", flush=True
        )
    medians = map(statistics.median, zip(*rows, strict=True))
    print("med.  {:5.0f}  {:.4f}  {:18.4f}  {:19.4f}".format(*medians))
    for column, title in ((2, "the same steps"), (3, f"all {PLAN.trials * EPOCHS} steps")):
        wins = sum(row[1] < row[column] for row in rows)
        ties = sum(row[1] == row[column] for row in rows)  # a seed's first trials are the same
        print(f"Against random search with {title}: {wins} wins and {ties} ties in {SEEDS} seeds.")


if __name__ == "__main__":
    with threadpool_limits(1), np.errstate(all="ignore"):
        main()
