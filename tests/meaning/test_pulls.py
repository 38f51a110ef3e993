"""Results come back whole or not at all, and never over the user's own work."""

import pytest
from support.harness import RESET

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def session(shared_local):
    shared_local.keep_warm()
    return shared_local.kernel()


@pytest.fixture
def kernel(session):
    session.ok(RESET + "import jupyter_gpu_lab as gpulab")
    return session


def background(kernel, cell, options=""):
    kernel.ok(f"%%submit --as run {options}\n{cell}")
    kernel.ok("run.wait()")


def test_nothing_changes_until_the_pull_and_twice_is_harmless(kernel):
    kernel.ok("items = [1]; n = 1")
    background(kernel, "items.append(2); n += 1")
    assert kernel.value("(items, n)") == ([1], 1)
    assert "items, n" in kernel.ok("run.pull()").said
    kernel.ok("items.append(3); run.pull()")
    assert kernel.value("(items, n)") == ([1, 2, 3], 2)


@pytest.mark.parametrize(
    ("meanwhile", "name"),
    [
        ("items.append(9)", "items"),
        ("items = [1]", "items"),
        ("del items", "items"),
        ("box['inner'] = [0]", "box"),
        ("n = 50", "n"),
        ("fresh = 'mine'", "fresh"),
        ("old.append(1)", "old"),
        ("grid[0] = 5", "grid"),
        ("doomed = 2", "doomed"),
    ],
)
def test_a_conflict_is_named_and_changes_nothing(kernel, meanwhile, name):
    kernel.ok("import numpy as np; items = [1]; n = 1; old = []; box = {'inner': []}")
    kernel.ok("grid = np.zeros(2); witness = []; doomed = 1")
    cell = "items.append(2); n += 1; fresh = old = 1; grid[1] = 1; box['inner'].append(1)"
    background(kernel, cell + "; witness.append(1); del doomed")
    kernel.ok(meanwhile)
    assert f"Nothing was pulled: '{name}' changed" in kernel.refused("run.pull()")
    assert kernel.value("(witness, grid[1].item())") == ([], 0)
    kernel.ok("run.pull(force=True)")
    assert kernel.value("(items, n, fresh, old, witness)") == ([1, 2], 2, 1, 1, [1])


def test_what_the_job_only_read_may_change(kernel):
    kernel.ok("rate = 1; table = [1]; out = []; import pandas as pd; df = pd.DataFrame({'a': [1]})")
    background(kernel, "out.append(rate + table[0]); df.iloc[0, 0] = 2")
    kernel.ok("rate = 2; table.append(5); unrelated = 1; before = df['a']; repr(df); df.describe()")
    kernel.ok("run.pull()")
    assert kernel.value("(rate, table, out)") == (2, [1, 5], [2])
    assert kernel.value("(before.tolist(), df['a'].tolist())") == ([1], [2])


def test_a_failure_while_applying_undoes_everything(kernel):
    kernel.ok("""
import numpy as np, os
class Touchy:
    def __setstate__(self, state):
        if state.get("v") and "GPULAB_JOB" not in os.environ and not allowed: raise OSError("no")
        vars(self).update(state)
allowed = False; a = Touchy(); a.v = 0; items = [1]; small = np.zeros(2); large = np.zeros(200_000)
""")
    background(kernel, "a.v = 1; items.append(2); small += 1; large += 1; new = 1")
    assert "Nothing was changed" in kernel.refused("run.pull()")
    state = "(a.v, items, float(small.sum() + large.sum()), 'new' in globals())"
    assert kernel.value(state) == (0, [1], 0, False)
    kernel.ok("allowed = True; run.pull()")
    assert kernel.value(state) == (1, [1, 2], 200_002, True)


def test_result_leaves_the_notebook_alone(kernel):
    kernel.ok("""
import numpy as np
class Box:
    def get(self): return scale
class Tally: n = 0
box = Box(); grid = np.zeros(2); scale = 1; method = Box.get
""")
    background(kernel, "box.v = 1; grid += scale; Tally.n += 1; scale = 3; f = lambda: scale")
    kernel.ok("r = run.result()")
    assert kernel.value("sorted(r)") == ["Tally", "box", "f", "grid", "scale"]
    assert kernel.value("(r['box'].v, r['grid'].tolist(), r['Tally'].n, r['f']())") == (
        1,
        [1, 1],
        1,
        3,
    )
    assert kernel.value("isinstance(r['box'], Box) and Box.get is method")
    assert kernel.value("(vars(box), grid.tolist(), Tally.n, scale)") == ({}, [0, 0], 0, 1)


def test_what_cannot_come_back_is_named_and_costs_nothing_else(kernel):
    kernel.ok("class Box: pass\nbox = Box(); d = {}; items = []; gen = 'old'")
    ran = kernel.ok("""%%submit --wait
import threading
gen = (n for n in [1]); good = 1
d["lock"] = box.lock = threading.Lock(); box.lock.acquire(); d["n"] = box.n = 2; items.append(gen)
""")
    for name in ("'gen' (generator)", "d['lock']", "box.lock", "the changes to items"):
        assert name in ran.stderr
    assert kernel.value("(good, d, vars(box), 'gen' in globals())") == (
        1,
        {"n": 2},
        {"n": 2},
        False,
    )
    assert "could not come back from an earlier job" in kernel.refused("%%submit\nnext(gen)")


def test_a_value_that_cannot_be_loaded_here_costs_nothing_else(kernel):
    ran = kernel.ok("""%%submit --wait
class Fussy:
    def __setstate__(self, state): raise ImportError("No module named 'cuda_only'")
bad = Fussy(); bad.x = 1; holder = {"deep": [bad]}; fine = ["x"]; zeta = [fine]
""")
    assert "'bad' (ImportError" in ran.stderr and "'holder'" in ran.stderr
    assert kernel.value("(zeta, zeta[0] is fine, 'bad' in globals())") == ([["x"]], True, False)


def test_the_user_is_told_of_a_holder_of_a_replaced_object(kernel):
    kernel.ok("it = iter([1]); unsent = [it]")
    assert "still holds the old one" in kernel.ok("%%submit --wait\nlist(it)").stderr


def test_only_the_named_outputs(kernel):
    kernel.ok("import numpy as np; a, b = np.zeros(1), np.zeros(1); kept, other = [], []")
    ran = kernel.ok(
        "%%submit --wait -o kept, x, typo\na += 1; b += 1; kept.append(a); other.append(1); x = y = 1"
    )
    assert kernel.value("(a[0].item(), b[0].item(), kept[0] is a, other, x)") == (1, 0, True, [], 1)
    assert kernel.value("'y' not in globals()") and "'typo'" in ran.stderr


def test_a_hidden_name_is_explained_and_can_be_sent(kernel):
    kernel.ok("secret = 5; import sys")
    cell = "\nprint(sys.modules['builtins'].eval(''.join(['sec', 'ret']), getattr(sys._getframe(), 'f_globals')))"
    assert "add -i secret" in kernel.run("%%submit --wait" + cell).stderr
    assert kernel.ok("%%submit --wait -i secret" + cell).stdout == "5\n"


def test_an_unsendable_variable_is_named_with_what_needs_it(kernel, shared_local):
    before = shared_local.folders()
    kernel.ok(
        "import sqlite3\ndb = sqlite3.connect(':memory:'); conf = {'db': db}\ndef load_rows(): return db"
    )
    message = kernel.refused("%%submit\nload_rows()")
    assert message.startswith("Cannot send 'db' (sqlite3.Connection, used by load_rows)")
    assert "'conf' (it holds a sqlite3.Connection)" in kernel.refused("%%submit\nconf")
    assert shared_local.folders() == before


def test_what_ends_with_the_job_or_would_be_misread_is_named(kernel):
    kernel.ok("import functools, gzip, tempfile; packed = gzip.open('a.gz', 'wt')")
    assert "Cannot send 'packed'" in kernel.refused("%%submit\npacked.write('a')")
    kernel.ok("@functools.cache\ndef load(): return []\nload()")
    said = kernel.ok("%%submit --wait\nscratch = tempfile.TemporaryDirectory(); load()").stderr
    assert "'scratch' (TemporaryDirectory)" in said and "The cache of load() stays here" in said


def test_an_object_made_for_other_hardware_is_named(local):
    (kernel := local.kernel()).ok("import accelerate; state = accelerate.PartialState()")
    assert "for one process on cpu" in kernel.ok("%%submit --gpus 1\nstate").stderr
    assert not kernel.ok("%%submit\nstate").stderr


def test_unrelated_variables_cost_nothing(kernel):
    kernel.ok(
        "class Trap:\n    def __reduce__(self): raise SystemExit('pickled')\ntrap = Trap(); x = 1"
    )
    assert kernel.ok("%%submit --wait\nprint('trap', x)").stdout == "trap 1\n"


def test_unchanged_data_is_stored_once_and_does_not_come_back(kernel, shared_local):
    def stored():
        return sum(path.stat().st_size for path in shared_local.home.rglob("*") if path.is_file())

    kernel.ok("""
import numpy as np, pandas as pd, torch
a = np.random.rand(1_000_000); t = torch.rand(2_000_000); df = pd.DataFrame({"x": a * 2})
raw = a.tobytes()[1:]
""")
    start = stored()
    kernel.ok("%%submit --wait\nn = len(a) + len(t) + len(df) + len(raw)")
    first = stored()
    kernel.ok("%%submit --wait\nviews = a[1:], t[1:], df['x'], raw")
    assert 32e6 < first - start < 33e6
    assert stored() - first < 300e3


def test_background_submits_draw_different_numbers_but_follow_the_seed(kernel):
    draw = "v = random.random(), np.random.rand()"
    seed = "import random, numpy as np; random.seed(1); np.random.seed(1)"
    kernel.ok(f"{seed}\n{draw}\nplain = v; {draw}; following = v\n{seed}")
    kernel.ok(f"%%submit --as a\n{draw}")
    kernel.ok(f"%%submit --as b\n{draw}")
    kernel.ok(seed)
    kernel.ok(f"%%submit --as c\n{draw}")
    a, b, c = kernel.value("[(job.wait(), job.result()['v'])[1] for job in (a, b, c)]")
    assert a == c == kernel.value("plain")
    assert a[0] != b[0] and a[1] != b[1]
    kernel.ok(f"c.pull(); {draw}")
    assert kernel.value("v == following")


def test_own_modules_are_as_they_were_at_the_submit(kernel, shared_local):
    shared_local.write("pack/__init__.py", "from .core import value")
    shared_local.write("pack/core.py", "def value():\n    import lazy\n    return 1 + lazy.N")
    shared_local.write("lazy.py", "N = 10")
    kernel.ok("import importlib; importlib.invalidate_caches(); import pack, os, time")
    kernel.ok("%%submit --as gate\nwhile not os.path.exists('edited'): time.sleep(0.05)")
    kernel.ok("%%submit --as run --after gate\nprint(pack.value(), pack.core.__file__)")
    core = shared_local.write("pack/core.py", "def value():\n    return 2")
    (shared_local.cwd / "lazy.py").unlink()
    shared_local.write("edited", "")
    kernel.ok("run.wait()")
    assert kernel.value("run.logs()") == f"11 {core}\n"
    assert "core.py has changed since it was imported" in kernel.ok("%%submit\npack.value()").stderr


def test_spawned_workers_find_notebook_definitions(kernel):
    kernel.ok("""
import multiprocessing, torch
from dataclasses import dataclass
offset = 10
@dataclass
class Item: n: int
def work(n): return Item(n + offset)
class Data(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, n): return work(n).n
""")
    kernel.ok("""%%submit --wait
with multiprocessing.get_context("spawn").Pool(1) as pool: items = pool.map(work, [1, 2])
loader = torch.utils.data.DataLoader(Data(), 2, num_workers=1, multiprocessing_context="spawn")
batch = next(iter(loader)).tolist()
""")
    assert kernel.value("(items == [Item(11), Item(12)], batch)") == (True, [10, 11])


def test_input_fails_at_once_with_a_reason(kernel):
    assert "no keyboard" in kernel.run("%%submit --wait\ninput('name?')").evalue


def test_a_traceback_shows_the_cells_own_lines(kernel):
    kernel.ok("def divide(n):\n    return n / 0  # in an earlier cell")
    ran = kernel.run("%%submit --wait\nx = 1\ndivide(x)  # in this cell")
    assert ran.error == "ZeroDivisionError" and len(ran.of_kind("error")) == 1
    assert "# in an earlier cell" in ran.traceback and "# in this cell" in ran.traceback
    assert "jupyter_gpu_lab" not in ran.traceback


def test_a_new_kernel_that_ran_the_same_cells_keeps_its_classes(kernel, shared_local):
    earlier = "import random\nclass Box:\n    def get(self): return 1\nbox = Box(); dice = [random.random()]"
    kernel.ok(earlier)
    background(kernel, "box.v = 2; dice.append(1)")
    other = shared_local.kernel()
    other.ok(f"{earlier}\nrun = gpulab.get_job({kernel.value('run.id')!r})")
    assert "Nothing was pulled: 'dice' in this kernel" in other.refused("run.pull()")
    other.ok("del dice; run.pull()")
    assert other.value("(box.v, isinstance(box, Box), len(dice))") == (2, True, 2)


def test_tensors_from_a_gpu_load_without_one(kernel):
    kernel.ok("import torch; model = torch.nn.Linear(2, 1); weight = model.weight")
    kernel.ok("""%%submit --wait
model.double(); torch.nn.init.ones_(model.weight); made = torch.arange(3)
# There is no GPU here, so label every storage as a GPU's when it is stored.
exec("from jupyter_gpu_lab.state.libraries.torch import tensors; tensors._device_name = lambda _: 'cuda:3'", {})
""")
    if not kernel.value("torch.cuda.is_available()"):
        assert kernel.value("(str(weight.device), str(made.device))") == ("cpu", "cpu")
    assert kernel.value("(weight.tolist(), made.tolist())") == ([[1, 1]], [0, 1, 2])
