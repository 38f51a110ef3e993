"""Random object graphs, mutated at random: plainly, and through a stored round trip."""

import random
from collections import Counter, OrderedDict, deque

import numpy as np
import pytest

from jupyter_gpu_lab.state import load, pull
from jupyter_gpu_lab.state.analysis.needs import Needs
from jupyter_gpu_lab.state.capture import Request, capture
from jupyter_gpu_lab.state.collect import Ran, collect
from jupyter_gpu_lab.state.diff.tracker import Tracker
from jupyter_gpu_lab.state.submitted import Submitted, keys_changed_by
from jupyter_gpu_lab.store.home import Home

NAMES = ["a", "b", "c", "d"]


class Plain:
    pass


class Slotted:
    __slots__ = ("x", "y")


class Stateful:
    def __getstate__(self):
        return {"all": list(vars(self).items())}

    def __setstate__(self, state):
        vars(self).update(state["all"])


class Listy(list):
    pass


def never(*_):
    raise AssertionError("the user's own code was run")


class Guarded(list):
    append = extend = never


class Keyed(dict):
    __setitem__ = never


class Hashed(Plain):
    def __hash__(self):
        return 1


class HashedSlots(Slotted):
    __slots__ = ()
    __hash__ = Hashed.__hash__


def parts(value):
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return list(enumerate(value))
    if isinstance(value, Slotted):
        return [(name, getattr(value, name)) for name in "xy" if hasattr(value, name)]
    return sorted(vars(value).items()) if isinstance(value, Plain | Stateful) else []


def reachable(roots):
    found, todo = {}, list(roots)
    while todo:
        if id(value := todo.pop()) not in found and not isinstance(value, int | str):
            found[id(value)] = value
            todo += [child for _, child in parts(value)]
    return list(found.values())


def shape_of(namespace):
    """Equal for graphs with the same values, the same sharing and the same shared memory."""
    named = sorted(namespace.items())
    nodes = reachable(value for _, value in named)
    number = {id(node): n for n, node in enumerate(nodes)}
    arrays = [node for node in nodes if isinstance(node, np.ndarray)]

    def link(value):
        return ("node", number[id(value)]) if id(value) in number else value

    def own(node):
        if isinstance(node, np.ndarray):
            return node.tolist(), [np.shares_memory(node, other) for other in arrays]
        return sorted(node) if isinstance(node, set | bytearray) else None

    described = [(type(n), own(n), [(key, link(child)) for key, child in parts(n)]) for n in nodes]
    return [(name, link(value)) for name, value in named], described


def new_value(dice, pool):
    makers = [list, dict, set, deque, OrderedDict, Counter, bytearray]
    makers += [Plain, Slotted, Stateful, Listy, Guarded, Keyed, Hashed, HashedSlots]
    roll = dice.random()
    if roll < 0.35 and pool:
        return dice.choice(pool)
    if roll < 0.45:
        return dice.choice([dice.randrange(1000), f"text{dice.randrange(9)}"])
    if roll < 0.52 and pool:
        return (dice.choice(pool), dice.randrange(9))
    if roll < 0.7:
        arrays = [each for each in pool if isinstance(each, np.ndarray) and len(each) > 2]
        if arrays and roll < 0.63:
            return dice.choice(arrays)[dice.randrange(2) :: dice.choice([1, 2, -1])]
        return np.arange(dice.randrange(3, 9))
    return dice.choice(makers)()


def mutate(dice, namespace):
    pool = reachable(namespace[name] for name in NAMES if name in namespace)
    value, key, remove = new_value(dice, pool), dice.choice("xy"), dice.random() < 0.2
    if not pool or dice.random() < 0.12:
        name = dice.choice(NAMES)
        namespace.pop(name, None) if remove else namespace.update({name: value})
        return
    match target := dice.choice(pool):
        case Counter():
            target[key] += 1
        case dict():
            target.pop(key, None) if remove else target.update({key: value})
        case list() | deque():
            target.pop() if remove and target else target.insert(dice.randrange(3), value)
        case set():
            target ^= {dice.randrange(5)}
        case bytearray():
            target.append(dice.randrange(256))
        case np.ndarray():
            target[dice.randrange(len(target))] += 1
        case Plain() | Slotted() | Stateful():
            delattr(target, key) if remove and hasattr(target, key) else setattr(target, key, value)


def build(seed):
    dice, namespace = random.Random(seed), {name: [] for name in NAMES}
    for _ in range(80):
        mutate(dice, namespace)
    pool = reachable(namespace.values())
    # Names that are not sent must see the changes too.
    return namespace | {f"unsent{n}": dice.choice(pool) for n in range(4) if pool}


def run_cell(seed, namespace):
    dice = random.Random(-seed)
    for _ in range(dice.choice([1, 5, 40])):
        mutate(dice, namespace)


class Submit:
    """A notebook whose names have been sent off."""

    def __init__(self, seed, tmp_path):
        self.notebook, self.blobs = build(seed), Home(tmp_path).create().blobs()
        captured = capture(Request(self.notebook, Needs(optional=set(NAMES))))
        self.inputs, self.submitted = captured.store(self.blobs), Submitted.of(captured)
        self.submitted.detach()

    def result_of(self, seed):
        loaded, originals = load.load_inputs(self.inputs, self.blobs, job := {})
        job |= {name: value for name, value in loaded.items() if name in NAMES}
        tracker = Tracker.start(job, self.inputs, loaded, originals)
        run_cell(seed, job)
        ran = Ran("", {}, None, {"aspects": {}, "environment": {}}, [])
        return collect(tracker, ran, self.blobs)


def only(names, namespace):
    return {name: namespace[name] for name in sorted(names) if name in namespace}


@pytest.mark.parametrize("seed", range(1, 151))
def test_a_round_trip_equals_a_plain_run(seed, tmp_path):
    run_cell(seed, plain := build(seed))
    sent = Submit(seed, tmp_path)
    result = sent.result_of(seed)

    restarted = {}
    pull.pull_as_new(sent.inputs, result, sent.blobs, restarted, force=False)
    assert shape_of(restarted) == shape_of(only(NAMES, plain))
    pull.pull_in_place(sent.submitted, result, sent.blobs, force=False)
    assert shape_of(sent.notebook) == shape_of(plain)


@pytest.mark.parametrize("seed", range(1, 61))
def test_so_do_pulls_of_one_name_at_a_time(seed, tmp_path):
    run_cell(seed, plain := build(seed))
    sent, piecemeal = Submit(seed, tmp_path), pull.Piecemeal()
    result = sent.result_of(seed)
    names = sorted(keys_changed_by(result))
    random.Random(seed).shuffle(names)

    def pull_only(keys):
        scope = pull.Scope(keys, piecemeal=piecemeal)
        pull.pull_in_place(sent.submitted, result, sent.blobs, True, scope)

    for name in names[:3]:
        if name not in piecemeal.progress.keys:
            pull_only({name})
        done = piecemeal.progress.keys
        assert shape_of(only(done, sent.notebook)) == shape_of(only(done, plain))
    pull_only(None)
    assert shape_of(sent.notebook) == shape_of(plain)


@pytest.mark.parametrize("seed", range(1, 61))
def test_so_does_one_task_pulled_over_another(seed, tmp_path):
    run_cell(seed, plain := build(seed))
    sent = Submit(seed, tmp_path)
    first = pull.pull_in_place(sent.submitted, sent.result_of(seed + 1), sent.blobs, False)
    scope = pull.Scope(earlier=first.rewind)
    pull.pull_in_place(sent.submitted, sent.result_of(seed), sent.blobs, True, scope)
    if not first.replaced:  # after which the submitted objects are not kept
        assert shape_of(sent.notebook) == shape_of(plain)
