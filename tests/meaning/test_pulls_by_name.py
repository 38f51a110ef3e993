"""A pull of some names, a second pull, and loop variables."""

import pytest
from support.harness import RESET

pytestmark = pytest.mark.slow

MODEL = """
import numpy as np
class Model:
    def __init__(self): self.w, self.seen = np.zeros(3), []
class Optimizer:
    def __init__(self, model): self.w, self.rate = model.w, 1
model = Model(); optimizer = Optimizer(model)
"""
TRAIN = "optimizer.w += rate; model.seen.append(rate); optimizer.rate = 2; acc = rate / 10"


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + "import jupyter_gpu_lab as gpulab")
    return shared_kernel


@pytest.fixture(scope="module")
def second_session(shared_local):
    return shared_local.kernel()


@pytest.fixture
def other(second_session):
    second_session.ok(RESET + "import jupyter_gpu_lab as gpulab")
    return second_session


def background(kernel, cell, options=""):
    kernel.ok(f"%%submit --as run {options}\n{cell}")
    kernel.ok("run.wait()")


def trained(kernel, options=""):
    kernel.ok(f"{MODEL}rate = 1")
    background(kernel, TRAIN, options)


def test_a_name_is_pulled_alone_and_the_rest_later(kernel):
    kernel.ok("import os; notes = ['mine']; doomed = 1; grid = __import__('numpy').zeros(2)")
    background(
        kernel,
        "acc, f1 = 0.9, 0.5; notes.append('job'); grid += 1; del doomed; os.environ['P'] = '1'",
    )
    kernel.ok("notes.append('edit')")
    assert ": acc" in kernel.ok("run.pull('acc')").said
    state = "(acc, notes, 'f1' in dir(), 'doomed' in dir(), grid.tolist(), os.environ.get('P'))"
    assert kernel.value(state) == (0.9, ["mine", "edit"], False, True, [0, 0], None)
    assert "'notes' changed" in kernel.refused("run.pull('f1', 'notes')")
    assert "'notes' changed" in kernel.refused("run.pull()")
    kernel.ok("run.pull('notes', force=True); notes.append('later'); acc = 1; run.pull()")
    assert kernel.value(state) == (1, ["mine", "job", "later"], True, False, [1, 1], "1")


def test_the_ways_to_give_names_and_force(kernel):
    background(kernel, "a = b = c = d = e = f = g = 1")
    kernel.ok("run.pull('a, b'); run.pull(['c'])\n%jobs pull run d, e")
    assert kernel.value("[name for name in 'abcdefg' if name in globals()]") == list("abcde")
    assert "Did you mean f?" in kernel.refused("run.pull('g', 'F')")
    assert "It has a, b, c" in kernel.refused("%jobs pull run accuracy")
    assert "in quotes" in kernel.refused("run.pull(0.5)")
    assert "no name" in kernel.refused("run.pull([])")
    assert "There is no job '12345'" in kernel.refused("%jobs pull run 12345")
    assert kernel.value("'g' not in globals()")
    kernel.ok("f = g = 2")
    assert "'f', 'g' changed" in kernel.refused("run.pull(False)")
    kernel.ok("%jobs pull run --force f")
    assert kernel.value("(f, g)") == (1, 2)
    kernel.ok("run.pull(True)")
    assert kernel.value("(f, g)") == (1, 1)


def test_the_magic_still_takes_several_jobs(kernel):
    kernel.ok("%%submit --as first\na = 1")
    background(kernel, "b = 2")
    kernel.ok("first.wait()\n%jobs pull first $run")
    assert kernel.value("(a, b)") == (1, 2)


def test_inputs_that_share_objects(kernel):
    trained(kernel)
    kernel.ok("alias = model")
    said = kernel.ok("run.pull('model')").said
    assert "share objects: optimizer" in said
    assert kernel.value("(alias.seen, optimizer.w.tolist(), optimizer.rate)") == ([1], [1, 1, 1], 1)
    kernel.ok("model.seen.append('mine'); run.pull()")
    assert kernel.value("(model.seen, optimizer.rate, acc)") == ([1, "mine"], 2, 0.1)


def test_an_edit_is_safe_from_a_name_that_leads_to_it(kernel):
    kernel.ok("items = [1]; box = {'items': items}")
    background(kernel, "items.append(2); best = {'of': items}")
    kernel.ok("items.append('mine')")
    assert "'items' changed" in kernel.refused("run.pull('best')")
    assert kernel.value("(items, 'best' in dir())") == ([1, "mine"], False)
    kernel.ok("items.pop(); run.pull('best')")
    assert kernel.value("(best['of'] is items, items)") == (True, [1, 2])


@pytest.mark.parametrize("where", ["kernel", "other"])
def test_new_objects_pulled_one_by_one_still_share(kernel, where, request):
    kernel.ok("offset = 5; unused = 1")
    background(
        kernel,
        f"{MODEL}\nbase = np.arange(4); view = base[1:]; unused + offset\n"
        "def helper(): return offset\ndef predict(): return helper()",
    )
    here = request.getfixturevalue(where)
    here.ok(f"run = gpulab.get_job({kernel.value('run.id')!r})")
    here.ok("run.pull('view'); run.pull('model'); run.pull('predict')")
    assert here.value("(predict(), 'optimizer' in dir())") == (5, False)
    assert here.value("'unused' in dir()") == (where == "kernel")
    here.ok("run.pull('optimizer'); run.pull(); base[1] = 7")
    assert here.value("(optimizer.w is model.w, type(model) is Model, int(view[0]))") == (1, 1, 7)


def test_a_new_kernel_pulls_inputs_one_by_one(kernel, other):
    trained(kernel)
    other.ok(f"{MODEL}\nrun = gpulab.get_job({kernel.value('run.id')!r})")
    other.ok("run.pull('acc'); run.pull('model')")
    assert other.value("(model.w.tolist(), optimizer.rate)") == ([1, 1, 1], 1)
    other.ok("run.pull('optimizer')")
    assert other.value("(optimizer.w is model.w, optimizer.rate)") == (True, 2)


def test_what_is_not_pulled_is_not_kept_in_memory(kernel):
    kernel.ok("import gc\nclass Large: pass")
    background(kernel, "history = [1.0]; large = Large()")
    kernel.ok("run.pull('history'); gc.collect()")
    assert kernel.value("[each for each in gc.get_objects() if type(each) is Large]") == []


def test_inputs_are_let_go_once_only_numbers_are_left(kernel):
    trained(kernel)
    kernel.ok("import gc, weakref; run.pull('model', 'optimizer'); gone = weakref.ref(model)")
    kernel.ok("model = optimizer = 'mine'")
    assert kernel.value("(gc.collect(), gone())[1]") is None
    kernel.ok("run.pull()")
    assert kernel.value("(acc, model)") == (0.1, "mine")


@pytest.mark.long
def test_a_job_comes_after_one_that_is_partly_pulled(kernel):
    trained(kernel)
    kernel.ok("run.pull('model')")
    kernel.ok(
        "%%submit --wait --after run\nseen = (model.seen[:], model.w.tolist(), optimizer.rate)"
    )
    assert kernel.value("(seen, optimizer.rate)") == (([1], [1, 1, 1], 2), 2)


@pytest.mark.parametrize("where", ["kernel", pytest.param("other", marks=pytest.mark.long)])
def test_a_sweeps_tasks_take_each_others_place(kernel, where, request):
    kernel.ok(f"{MODEL}extra = []; alias = model")
    background(kernel, f"{TRAIN}\nif rate == 3: extra.append(3); late = 1", "--sweep rate=1,2,3")
    here = request.getfixturevalue(where)
    here.ok(f"run = gpulab.get_job({kernel.value('run.id')!r})")
    for task in (0, 2, 0):
        # The second is what the Lab's card runs.
        here.ok(f"gpulab.get_job(f'{{run.id}}_{task}').pull(force=False)")
        rate = task + 1
        assert here.value("(model.seen, model.w.tolist(), acc)") == ([rate], [rate] * 3, rate / 10)
    if where == "kernel":
        assert kernel.value("(alias is model, extra, 'late' in dir())") == (True, [], False)
    assert "pulled already" in here.ok("run[0].pull()").said
    here.ok("run[1].pull('acc')")
    assert here.value("(acc, model.seen)") == (0.2, [1])
    here.ok("%jobs pull {run[0]}")
    assert here.value("acc") == 0.1
    here.ok("model.w += 100")
    assert "'model'" in here.refused("run[2].pull()")
    here.ok("run[2].pull(force=True)")
    assert here.value("(model.w.tolist(), optimizer.w is model.w)") == ([3] * 3, True)
    here.ok("%%submit --wait --after {run[0]} -o got\ngot = model.seen[:]")
    assert here.value("got") == [1]


def test_a_task_that_fails_to_load_leaves_the_one_before(kernel):
    kernel.ok("""
import numpy as np, os
class Touchy:
    def __setstate__(self, state):
        if state["v"] == 2 and "GPULAB_JOB" not in os.environ: raise OSError("no")
        vars(self).update(state)
a = Touchy(); a.v = 0; w = np.zeros(200_000); items = []
""")
    background(kernel, "a.v = n; w += n; items.append(n)", "--sweep n=1,2")
    kernel.ok("run[0].pull()")
    assert "Nothing was changed" in kernel.refused("run[1].pull()")
    assert kernel.value("(a.v, float(w.max()), items, n)") == (1, 1, [1], 1)


def test_a_pulled_sweep_keeps_nothing_alive(kernel):
    trained(kernel, "--sweep rate=1,2")
    kernel.ok("import gc, weakref; run[0].pull(); gone = weakref.ref(model)")
    kernel.ok("del model, optimizer")
    assert kernel.value("(gc.collect(), gone())[1]") is None
    kernel.ok("run[1].pull()")
    assert kernel.value("model.seen") == [2]


@pytest.mark.parametrize(
    "options", ["", "--wait", pytest.param("--sweep rate=1", marks=pytest.mark.long)]
)
def test_a_result_is_loaded_again_after_its_model_is_remade(kernel, options):
    trained(kernel, options)
    kernel.ok("run = run[0]; run.pull()")
    assert "pulled already" in kernel.ok("run.pull()").said
    kernel.ok(MODEL)
    kernel.ok("run.pull()")
    assert kernel.value("(model.seen, optimizer.w is model.w)") == ([1], True)
    kernel.ok("model = Model(); model.w += 9")
    assert "Nothing was pulled: 'model'" in kernel.refused("run.pull()")
    kernel.ok("run.pull(force=True); same = model; del acc; run.pull()")
    assert kernel.value("(acc, same is model, model.w.tolist())") == (0.1, True, [1, 1, 1])


def test_a_second_pull_names_an_edit_and_undoes_a_reset(kernel):
    kernel.ok("import numpy as np; w = np.zeros(2)")
    background(kernel, "w += 1")
    kernel.ok("run.pull(); w += 1")
    assert "you have changed w since" in kernel.ok("run.pull()").said
    kernel.ok("w[:] = 0; run.pull()")
    assert kernel.value("w.tolist()") == [1, 1]
    kernel.ok("w.resize(3)")  # nothing of ours refers to it


def test_a_modules_variable_is_pulled_by_name_and_only_once(kernel, shared_local):
    shared_local.write("tally.py", "count = 0")
    kernel.ok("import importlib; importlib.invalidate_caches(); import tally")
    background(kernel, "tally.count = 1; n = 1")
    kernel.ok("run.pull('tally.count')")
    assert kernel.value("(tally.count, 'n' in dir())") == (1, False)
    kernel.ok("run.pull(); tally.count = 5; run.pull()")
    assert kernel.value("(tally.count, n)") == (5, 1)


def test_a_parent_is_not_loaded_again_over_its_child(kernel):
    kernel.ok("log = []")
    kernel.ok("%%submit --as first\nlog.append(1); n = 1")
    background(kernel, "log.append(2); n += 1", "--after first")
    kernel.ok("first.pull(); run.pull(); first.pull(); run.pull()")
    assert kernel.value("(log, n)") == ([1, 2], 2)


LOOPS = """%%time
for i, (x, y) in enumerate([(1, 2), (3, 4)]):
    x = x * 2; total = x + y
with open(__import__("os").devnull) as file: _ = 1
step = 0
while step < 3: step += 1
"""


def test_loop_variables_block_no_pull(kernel, other):
    background(kernel, LOOPS)
    meanwhile = "for i in range(9): pass\nfor step in 'ab': pass\nx = file = _ = 'mine'"
    other.ok(f"run = gpulab.get_job({kernel.value('run.id')!r})")
    for here in (kernel, other):
        here.ok(meanwhile)
        assert "'x'" in here.refused("run.pull('x')")
        assert "keep this notebook's values: _, file, i, x" in here.ok("run.pull()").said
        assert here.value("(i, x, y, total, step)") == (8, "mine", 4, 10, 3)
        assert "pulled already" in here.ok("y = 0; run.pull()").said


def test_a_result_that_is_assigned_in_or_after_a_loop_still_conflicts(kernel):
    background(kernel, "for i in range(3): loss = i\nfor best in [1]: pass\nbest = 5")
    kernel.ok("for loss in [1]: pass")
    kernel.ok("loss = best = 'mine'")
    assert "'best', 'loss' changed" in kernel.refused("run.pull()")
