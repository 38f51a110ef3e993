"""A result with many changed containers is stored in a compact form, which must mean the same."""

import math
import sys
from collections import OrderedDict, defaultdict

import pytest
import test_random_graphs as graphs

from jupyter_gpu_lab import ConflictError, TransferError
from jupyter_gpu_lab.state import pull
from jupyter_gpu_lab.state.analysis.needs import analyse
from jupyter_gpu_lab.state.capture import Request, capture
from jupyter_gpu_lab.state.collect import Ran, collect
from jupyter_gpu_lab.state.diff import writer
from jupyter_gpu_lab.state.diff.rows import DictWatch
from jupyter_gpu_lab.state.diff.tracker import Tracker
from jupyter_gpu_lab.state.load import load_inputs
from jupyter_gpu_lab.state.submitted import Submitted
from jupyter_gpu_lab.store.home import Home

COUNT = writer._FEWEST_TO_PACK + 20
CHANGE_ALL = "for row in rows: row['n'] += 1\n"


class Tagged(dict):
    pass


class Text(str):
    pass


class Named:
    def __init__(self, name):
        self.name = name

    def __hash__(self):
        return hash(self.name)


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


class Refusing(float):
    def __setstate__(self, state):
        if state["level"] == 2:
            raise ValueError("stuck")
        vars(self).update(state)


class Trip:
    """A cell that has run as a job, on COUNT dicts and on these variables."""

    def __init__(self, home, cell, **variables):
        self.rows = [{"n": n} for n in range(COUNT)]
        self.notebook = {"rows": list(self.rows), "here": sys.modules[__name__], **variables}
        self.blobs, cell = Home(home).create().blobs(), CHANGE_ALL + cell
        captured = capture(Request(self.notebook, analyse(cell, str)))
        inputs, self.submitted = captured.store(self.blobs), Submitted.of(captured)
        self.submitted.detach()
        loaded, originals = load_inputs(inputs, self.blobs, job := {})
        job |= loaded
        tracker = Tracker.start(job, inputs, loaded, originals)
        exec(cell, job)
        ran = Ran(cell, {}, None, {"aspects": {}, "environment": {}}, [])
        self.result = collect(tracker, ran, self.blobs)
        assert b"_unpacked" in b"".join(map(self.blobs.read, self.result["graph"]["stream"]))

    def pull(self):
        return pull.pull_in_place(self.submitted, self.result, self.blobs, force=False)

    def numbers(self):
        return [row["n"] for row in self.rows]


@pytest.mark.parametrize(
    ("start", "change"),
    [
        ("{'a': 1, 'b': 1.0, 'c': True}", "x.update(a=1.0, b=True, c=1)"),
        ("[1, 1.0, True, 0.0, -0.0]", "x[:] = True, 1, 1.0, -0.0, 0.0"),
        ("{1: 'a'}", "x[True] = x.pop(1)"),
        ("{1.0}", "x.clear(); x.add(1)"),
        ("{'a': 0.0}", "x['a'] = float('nan')"),
        ("{'a': 1, 'b': 2, 'c': 3}", "x['a'] = x.pop('a')"),
        ("{'a': 'b', 'c': 'd'}", "x.clear(); x.update(b='a', d='c')"),
        ("{'a': 1}", "x.clear()"),
        ("[[], {}, set()]", "x[0].append(None); x[1][()] = 2**80; x[2].add(-1)"),
        ("{'a': 'text'}", "x['a'] = here.Text('text')"),
        ("{}", "x['self'] = x"),
        ("bytearray(b'a')", "x.append(98)"),
        ("OrderedDict(a=1, b=2)", "x.move_to_end('a')"),
        ("defaultdict(list)", "x['a'].append(1); x.default_factory = set"),
        ("Tagged(a=1)", "x['a'] = 2"),
    ],
)
def test_each_change_comes_back_exactly(start, change, tmp_path):
    def described(value):
        items = value.values() if isinstance(value, dict) else value
        return type(value), repr(value), [*map(type, items)]

    kinds = {"OrderedDict": OrderedDict, "defaultdict": defaultdict, "Tagged": Tagged}
    sent, plain = eval(start, kinds), eval(start, kinds)
    exec(change, {"x": plain, "here": sys.modules[__name__]})
    trip = Trip(tmp_path, change, x=sent)
    trip.pull()
    assert described(sent) == described(plain)
    assert trip.numbers() == [*range(1, COUNT + 1)]


def test_only_the_dicts_that_differ_count_as_changed():
    dicts = [{}, {"a": 1}, {"a": 1, "b": 2}, {"a": 1}, {}, {"a": 1, "b": 2}, {"a": 1}, {"c": []}]
    watch = DictWatch([*range(len(dicts))], dicts)
    assert set(watch.changed()) == set()
    dicts[6]["a"] = True
    dicts[5]["a"] = dicts[5].pop("a")
    assert set(watch.changed()) == {5, 6}
    dicts[0]["a"] = dicts[1].pop("a")  # which leaves the row's items as they were
    dicts[2].pop("b")
    assert set(watch.changed()) == {0, 1, 2, 5, 6}


def test_what_is_shared_stays_so(tmp_path):
    cell = "new = []\nfor row in rows: row.update(old=old, new=new, nan=math.nan, path=sys.path)"
    trip = Trip(tmp_path, cell, old=(old := []), math=math, sys=sys)
    trip.pull()
    wanted = old, trip.notebook["new"], math.nan, sys.path
    assert {tuple(map(id, row.values()))[1:] for row in trip.rows} == {tuple(map(id, wanted))}


def test_nan_is_itself_among_plain_numbers(tmp_path):
    trip = Trip(tmp_path, "rows[0]['n'] = math.nan; rows[1]['n'] = -0.0", math=math)
    trip.pull()
    assert trip.rows[0]["n"] is math.nan and repr(trip.rows[1]) == "{'n': -0.0}"


def test_runs_of_dicts_between_other_changes_get_their_own_items(tmp_path):
    def make():
        dicts = [[{key: key for key in range(n % 4)} for n in range(COUNT)] for _ in range(2)]
        return [{}, *dicts[0], [1], {"a": 1}, {2}, *dicts[1], OrderedDict(), {}]

    cell = "for n, each in enumerate(x): each.append(n) if n == %d else each.update({-1 - n: n})"
    exec(cell := cell % (COUNT + 1), {"x": (plain := make())})
    Trip(tmp_path, cell, x=(sent := make())).pull()
    assert repr(sent) == repr(plain)


class AsDict(dict):
    def __reduce__(self):
        return dict, (), None, None, iter(self.items())

    def update(self, *_):
        raise AssertionError("the user's own code was run")


def test_an_object_that_only_pickles_as_a_dict(tmp_path):
    dicts = [AsDict(n=n) for n in range(COUNT)]
    Trip(tmp_path, "for each in x: each['n'] = -1", x=list(dicts)).pull()
    assert dicts == [{"n": -1}] * COUNT


def test_a_key_is_hashed_once_it_has_its_own_changes(tmp_path):
    table = {"first": (key := Named("old"))}
    Trip(tmp_path, "key = table.pop('first'); key.name = 'new'; table[key] = 1", table=table).pull()
    assert table[key] == 1


def test_an_instances_own_dict_keeps_the_fields_that_the_job_left(tmp_path):
    item = Named("old")
    trip = Trip(tmp_path, "vars(item)['name'] = 'new'", item=item)
    item.added_here = 1
    pull.pull_in_place(trip.submitted, trip.result, trip.blobs, force=True)
    assert vars(item) == {"name": "new", "added_here": 1}


def test_an_entry_that_cannot_be_pickled_costs_only_itself(tmp_path):
    trip = Trip(tmp_path, "rows[3]['bad'] = (n for n in [1])")
    assert list(trip.pull().lost) == ["a dict in rows['bad']"]
    assert trip.rows == [{"n": n + 1} for n in range(COUNT)]


def test_one_that_cannot_be_loaded_costs_only_its_dict(tmp_path):
    trip = Trip(tmp_path, "rows[3]['bad'] = [here.Unloadable()]")
    assert list(trip.pull().lost) == ["the changes to a dict"]
    assert trip.rows == [{"n": n + (n != 3)} for n in range(COUNT)]


def test_an_edit_in_the_notebook_is_a_conflict(tmp_path):
    trip = Trip(tmp_path, "")
    trip.rows[1]["n"] = 1.0
    with pytest.raises(ConflictError, match="rows"):
        trip.pull()
    assert trip.numbers() == [*range(COUNT)]


def test_a_failed_pull_puts_all_back(tmp_path):
    dial, mixed = Refusing(), [[1], {2}, {"b": 1, "a": 2}]
    dial.level = 1
    cell = "dial.level = 2; mixed[0].pop(); mixed[1].add(3); mixed[2]['b'] = mixed[2].pop('b')"
    trip = Trip(tmp_path, cell, dial=dial, mixed=mixed)
    with pytest.raises(TransferError, match="Nothing was changed"):
        trip.pull()
    assert (trip.numbers(), repr(mixed)) == ([*range(COUNT)], "[[1], {2}, {'b': 1, 'a': 2}]")


@pytest.mark.parametrize("seed", range(1, 31))
@pytest.mark.parametrize(
    "check",
    [
        graphs.test_a_round_trip_equals_a_plain_run,
        graphs.test_so_do_pulls_of_one_name_at_a_time,
        graphs.test_so_does_one_task_pulled_over_another,
    ],
)
def test_random_graphs_when_all_are_packed(check, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_FEWEST_TO_PACK", 0)
    check(seed, tmp_path)
