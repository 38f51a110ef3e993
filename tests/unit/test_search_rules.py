"""A search's options, its sampler's promise not to repeat, and the median rule."""

import math
import random
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest
from support.harness import REPO

from jupyter_gpu_lab.errors import OptionError
from jupyter_gpu_lab.jobs.options.parser import from_keywords, parse_words
from jupyter_gpu_lab.jobs.options.searches import plan_search
from jupyter_gpu_lab.jobs.options.tokenizer import split_line
from jupyter_gpu_lab.jobs.stored import find_job
from jupyter_gpu_lab.runner.search.choosing import choose
from jupyter_gpu_lab.runner.search.stopping import MedianRule
from jupyter_gpu_lab.store import trials
from jupyter_gpu_lab.store.folder import JobFolder

NAMESPACE = {"top": 8, "sizes": [16, 32]}


def plan(line, metric="--minimize loss"):
    return plan_search(parse_words(split_line(f"{metric} {line}", NAMESPACE)), NAMESPACE)


def ranging(low, high, log=False):
    return {"low": low, "high": high, "log": log}


@pytest.mark.parametrize(
    ("text", "axis"),
    [
        ("1e-5:1e-1:log", ranging(1e-5, 0.1, True)),
        ("1:8", ranging(1, 8)),
        ("0:1.0", ranging(0.0, 1.0)),
        ("-3:1_000", ranging(-3, 1000)),
        ("16:256:LOG", ranging(16, 256, True)),
        ("'1 : 8 : log'", ranging(1, 8, True)),
        ("1：8", ranging(1, 8)),
        ("1:$top", ranging(1, 8)),
        ("{top / 4}:{2 * top}", ranging(2.0, 16.0)),
        ("adam, sgd,adam", {"choices": ["adam", "sgd"]}),
        ("1,2", {"choices": [1, 2]}),
        ("True,None", {"choices": [True, None]}),
        ("llama:7b,llama:13b", {"choices": ["llama:7b", "llama:13b"]}),
        ("['16:9', '4:3']", {"choices": ["16:9", "4:3"]}),
        ("sizes", {"choices": [16, 32]}),
        ("sizes[::-1]", {"choices": [32, 16]}),
        ("[(1, 2), (3,)]", {"choices": ["(1, 2)", "(3,)"]}),
    ],
)
def test_ranges_and_choices(text, axis):
    assert repr(plan(f"--search x={text}").record["axes"]) == repr({"x": axis})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x=0.1:0.01:log", "Write x=0.01:0.1:log"),
        ("x=0:1:log", "above 0"),
        ("x=1:1", "only one value"),
        ("x=0:1:0.1", "only `log` may follow"),
        ("x=1:", "ends are numbers"),
        ("x=a:b", "ends are numbers"),
        ("x=1:top", "write $top"),
        ("x=0:inf", "too large"),
        (f"x=0:{10**400}", "too large"),
        ("x=nan:1", "NaN"),
        ("x=0,1:0,5", "not clear"),
        ("x=.001,.1,log", "not clear"),
        ("x=0.1-0.5", "only the value"),
        ("x=(0.1, 0.5)", "a range or two choices"),
        ("x=", "no values"),
        ("x=range(10**9)", "more than 1,000 choices"),
        ("x", "--search takes NAME=VALUES"),
        ("x=1:9 --search x=1,2", "twice"),
        ("loss=1:9", "is a parameter"),
        ("x=1:9 --sweep y=1,2", "not both"),
        ("x=1:9 --maximize acc", "one metric"),
        ("x=1:9 --trials 1001", "at most 1,000"),
        ("x=1:9 --trials 0", "--trials"),
    ],
    ids=lambda text: text[:24],
)
def test_refusals(line, message):
    with pytest.raises(OptionError, match=re.escape(message)):
        plan(f"--search {line}")


def test_a_search_and_its_metric_need_each_other():
    with pytest.raises(OptionError, match="add --minimize NAME"):
        plan("--search x=1:9", metric="")
    with pytest.raises(OptionError, match="--minimize belongs to a search"):
        plan("")


def test_keywords():
    search = {"a": "1:8", "b": (1e-3, 1, "log"), "c": [min, max]}
    found = plan_search(from_keywords({"search": search, "maximize": "acc"})[0], {})
    axes = {"a": ranging(1, 8), "b": ranging(1e-3, 1, True), "c": {"choices": ["min", "max"]}}
    assert found.record == {"axes": axes, "metric": "acc", "maximize": True}


def test_a_small_space_is_tried_once_over():
    found = plan("--search a=1:12:log --search b=x,y --trials 40")
    assert found.trials == 24 and "only 24 different" in found.remarks[0]
    ended = []
    for number in range(24):
        picks = choose(found.record, 24, ended, lambda _: True, number)
        ended.append({"picks": picks, "value": picks["a"]} if number % 5 else {"picks": picks})
    assert len({repr(trial["picks"]) for trial in ended}) == 24
    assert choose(found.record, 24, ended, lambda _: True) is None


def test_trials_that_start_together_with_one_mind_get_different_parameters(tmp_path):
    search, folder = plan("--search a=1:6").record, JobFolder(tmp_path)

    def start(_):
        return choose(search, 6, [], lambda picks: trials.claim(folder, picks), seed=0)["a"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(start, range(6))) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_the_median_rule_agrees_with_optunas(direction):
    pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=2)
    study = optuna.create_study(direction=direction, pruner=pruner)
    search, chance, full = plan("--search x=1:9", f"--{direction} m").record, random.Random(0), []
    for _ in range(30):
        trial, rule, level = study.ask(), MedianRule(search, lambda: full), chance.random()
        curve = [(step, level + chance.random() / 5) for step in range(10)]
        for step, value in curve:
            trial.report(value, step)
            rule.add(step, value)
            assert bool(rule.verdict()) == (trial.should_prune() and step < 9)
            if rule.verdict():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, value)
            full.append(curve)
    assert 4 < len(full) < 25


@pytest.mark.parametrize(
    ("points", "stops"),
    [
        ([(55, 2)], True),  # between the others' steps
        ([(55, math.nan)], True),
        ([(0, 0.5), (55, math.nan)], False),
        ([(100, 2), (55, 2)], False),  # a second fold
        ([(100, 2)], False),
    ],
)
def test_curves_that_are_not_like_the_others(points, stops):
    rule = MedianRule(plan("--search x=1:9").record, lambda: [[(0, 3), (50, 1), (100, 0)]] * 4)
    for point in points:
        rule.add(*point)
    assert bool(rule.verdict()) == stops


def test_a_stored_search_opens(home):
    shutil.copytree(REPO / "tests/fixtures/search-5", home)
    job = find_job("j2ve00fyh8v0")
    assert job.rows() == [
        {"n": 3, "state": "completed", "loss": 0.5},
        {"n": 7, "state": "pruned", "loss": 2.0, "pruned_at": 4},
    ]
    assert job.or_best().task == 0
