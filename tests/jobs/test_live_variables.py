"""What `%%submit --live` sends, what `%alloc pull` brings back, and when either refuses."""

import pytest
from support.harness import RESET

pytestmark = pytest.mark.slow

LIVE = "%%submit --live\n"
RANK = "import os\nrank = int(os.environ['RANK'])\n"


@pytest.fixture(scope="module")
def two(shared_kernel):
    shared_kernel.ok("%alloc --nproc-per-node 2 --time 30")
    return shared_kernel


@pytest.fixture
def kernel(two):
    """With two live workers, and no variables on either side."""
    two.ok(RESET)
    two.ok(LIVE + "%reset -f")
    two.ok(LIVE + RANK)
    return two


def live(kernel, code, options=""):
    """What each rank printed, or one of them if all printed the same."""
    return kernel.ok(f"%%submit --live {options}\n{code}").stdout.splitlines()


def test_a_name_is_sent_when_lacking_rebound_or_changed(kernel):
    kernel.ok("import numpy as np\nlr, config, data = 1, {'sizes': [1]}, np.zeros(2**20)")
    live(
        kernel, "class Trainer: pass\ntrainer = Trainer(); trainer.config = config; view = data[:2]"
    )
    kernel.ok("lr = 2; alias = config['sizes']; part = data[1:3]")
    assert live(kernel, "print(lr)") == ["2"]
    kernel.ok("alias.append(5); part += 7; del part")
    assert live(kernel, "print(trainer.config, view)") == ["{'sizes': [1, 5]} [0. 7.]"]
    live(kernel, "lr += rank")
    assert live(kernel, "print(lr)") == ["2", "3"]
    assert kernel.value("lr") == 2
    live(kernel, "del lr")
    assert live(kernel, "print(lr)") == ["2"]
    kernel.ok("del lr")
    assert "notebook has deleted lr" in kernel.ok(LIVE + "lr").stderr
    kernel.ok("%alloc pull")
    assert kernel.run("lr").error == "NameError"


def test_a_slice_that_went_first_shares_memory_with_its_array(kernel):
    kernel.ok("import numpy as np\ndata = np.zeros(2**20); batch = {'x': data[:2]}")
    live(kernel, "print(batch)")
    assert live(kernel, "data[1] = 7; print(batch['x'])") == ["[0. 7.]"]


def test_functions_see_the_notebooks_later_globals(kernel):
    kernel.ok("scale = 2\ndef sent(x): return x * scale\nshift = 0")
    live(kernel, "def own(x): return sent(x) + shift")
    kernel.ok("scale, shift = 3, 100")
    assert live(kernel, "print(own(1))") == ["103"]
    kernel.ok("def sent(x): return -x")
    assert live(kernel, "print(own(1))") == ["99"]
    live(kernel, "shift = 5")
    kernel.ok("shift = 6")
    assert live(kernel, "print('no use for it')") == ["no use for it"]
    assert "shift changed both" in kernel.refused(LIVE + "print(own(1))")


@pytest.mark.parametrize("here", ["items.append('here')", "items = ['first', 'here']"])
@pytest.mark.parametrize("there", ["if rank: items.append('there')", "items = ['there']"])
def test_a_change_on_both_sides_runs_nothing(kernel, here, there):
    kernel.ok("items = ['first']")
    live(kernel, "print(items)")
    live(kernel, there)
    kernel.ok(here)
    message = kernel.refused(LIVE + "has_run = True; print(items)")
    assert "`%alloc pull --force items`" in message and "`-i items`" in message
    assert "--force items" in kernel.refused("%alloc pull items")
    assert live(kernel, "print(items)", "-i items") == ["['first', 'here']"]
    assert live(kernel, "print('has_run' in vars(__import__('__main__')))") == ["False"]


def test_a_forced_pull_undoes_the_notebooks_changes(kernel):
    kernel.ok("class Box: pass\nbox = Box(); box.a = box.b = 0; same = box")
    live(kernel, "box.a = 1")
    kernel.ok("box.b = box.c = 2")
    kernel.ok("%alloc pull --force box")
    assert kernel.value("vars(same)") == {"a": 1, "b": 0}
    assert live(kernel, "print(vars(box))") == ["{'a': 1, 'b': 0}"]


def test_an_assignment_that_leaves_no_trace_counts(kernel):
    kernel.ok("step = 0; loss = None")
    live(kernel, "step += 1; loss = 0.5")
    assert live(kernel, "print(loss)") == ["0.5"]
    kernel.ok("step = 0")
    assert "step changed both" in kernel.refused(LIVE + "print(step)")


def test_pulls_are_in_place_and_by_name(kernel):
    live(kernel, "import math\nclass Log(list):\n def top(self): return math.floor(max(self))")
    live(kernel, "log = Log([1.5]); state = {'log': log}; mine = [rank]")
    kernel.ok("%alloc pull log\nheld = log")
    assert kernel.value("(log.top(), 'state' in globals())") == (1, False)
    live(kernel, "log.append(2.5)")
    ran = kernel.ok("%alloc pull state, mine")
    assert "rank 0's mine" in ran.stderr and "state" not in ran.stderr
    assert kernel.value("(held, state['log'] is held, mine)") == ([1.5, 2.5], True, [0])
    kernel.ok("held.append(3.5); wrapper = [held]")
    assert live(kernel, "print(state, wrapper[0] is log)") == ["{'log': [1.5, 2.5, 3.5]} True"]
    assert live(kernel, "print(mine)") == ["[0]", "[1]"]
    assert "Did you mean state" in kernel.refused("%alloc pull stat")


def test_what_cannot_come_back_stays_in_the_workers(kernel):
    kernel.ok("rows = 'old'")
    live(kernel, "rows = (n for n in range(3)); count = 3")
    assert "generator" in kernel.ok("%alloc pull rows count").stderr
    assert kernel.value("(rows, count)") == ("old", 3)
    assert live(kernel, "print(list(rows))") == ["[0, 1, 2]"]


def test_a_plain_cell_and_a_submit_are_told_of_newer_names(kernel):
    kernel.ok("weights, table = [0], [1]; alias = weights\ndef show(): print(weights)")
    live(kernel, "weights[0] += table[0]; loss = 1")
    assert not kernel.ok("table").stderr
    assert not kernel.ok("%%time\n" + LIVE + "weights;").stderr
    assert not kernel.ok("get_ipython().run_cell_magic('submit', '--live', 'weights;')").stderr
    assert "%alloc pull weights" in kernel.ok("show()").stderr
    assert "%alloc pull weights" in kernel.ok("alias").stderr
    assert "%alloc pull loss" in kernel.run("loss").stderr
    live(kernel, "weights[0] += 1")
    assert "%alloc pull weights" in kernel.ok("%%submit --dry-run\nprint(weights)").stderr
    assert not kernel.ok("%alloc pull weights\nprint(weights)").stderr
    live(kernel, "print(weights)")
    assert not kernel.ok("weights").stderr


def test_settings_and_seeds_follow_the_notebook(kernel):
    kernel.ok("import decimal, random\nrandom.seed(1); expected = random.Random(1).random()")
    assert live(kernel, "print(random.random() == expected)") == ["True"]
    assert kernel.value("random.random() != expected")
    kernel.ok("decimal.getcontext().prec = 3")
    assert live(kernel, "print(decimal.Decimal(1) / 3); random.seed(rank)") == ["0.333"]
    kernel.ok("random.random(); decimal.getcontext().prec = 28")
    assert live(kernel, "print(random.random() == random.Random(rank).random())") == ["True"]
    kernel.ok("random.seed(1)")
    assert live(kernel, "print(random.random() == expected)") == ["True"]


def test_a_librarys_set_up_follows_the_notebook(kernel):
    for kind in ("text/first", "text/second"):
        kernel.ok(f"import mimetypes\nmimetypes.add_type({kind!r}, '.live')")
        assert live(kernel, "print(mimetypes.guess_type('a.live')[0])") == [kind]


def test_an_edited_module_is_loaded_again(kernel, shared_local):
    source = "CONFIG = {'n': 1}\nclass Tool:\n    def use(self): return 'old', CONFIG['n']\n"
    shared_local.write("live_tools.py", source)
    kernel.ok("import importlib, live_tools")
    live(kernel, "tool = live_tools.Tool()")
    kernel.ok("live_tools.CONFIG['n'] = 2")
    assert live(kernel, "print(*tool.use())") == ["old 2"]
    shared_local.write("live_tools.py", source.replace("old", "newer"))
    kernel.ok("importlib.reload(live_tools); live_tools.CONFIG['n'] = 3")
    assert live(kernel, "print(*tool.use())") == ["newer 3"]


def test_an_everywhere_cell_runs_once_for_each_run_here(kernel):
    cell = "%%everywhere\nimport sqlite3\ndb = sqlite3.connect(':memory:')\ndb.execute('create table t (n)')"
    count = "db.execute('insert into t values (?)', [n]); print(db.total_changes)"
    kernel.ok(cell)
    for n in (1, 2):
        kernel.ok(f"n = {n}")
        assert live(kernel, count) == [str(n)]
    kernel.ok(cell)
    assert live(kernel, count) == ["1"]


def test_values_that_were_replaced_are_freed_on_both_sides(kernel):
    kernel.ok("import numpy as np, weakref\ndata = np.ones(2**20); here = weakref.ref(data)")
    live(kernel, "there = weakref.ref(data)")
    kernel.ok("data = np.zeros(2**20)")
    assert kernel.value("here() is None")
    live(kernel, "data.sum()")
    assert live(kernel, "print(there())") == ["None"]


def test_what_ended_workers_held_can_be_pulled(local):
    local.environment["JPY_SESSION_NAME"] = str(local.write("train.ipynb", "{}"))
    kernel = local.kernel()
    kernel.ok("%alloc --time 30\nlog, other = [0], [0]; alias = log")
    live(kernel, "log.append(1); other.append(1); count = 1")
    kernel.ok("%alloc restart")
    assert "%alloc pull log" in kernel.ok("log").stderr
    kernel.ok("%alloc pull log count")
    assert kernel.value("(alias, count, other)") == ([0, 1], 1, [0])
    assert "had a newer other" in kernel.ok(LIVE + "log.append(2); size = len(other)").stderr
    kernel.ok("%alloc pull log")

    kernel.kill()
    kernel = local.kernel()
    kernel.ok("log = []; size = 1")
    assert "log changed both" in kernel.refused(LIVE + "print(log, size)")
    kernel.ok("%alloc pull --force log\nalias = log")
    live(kernel, "log.append(3); count = 2")
    kernel.ok("%alloc release")
    kernel.ok("%alloc pull log")
    assert kernel.value("alias") == [0, 1, 2, 3]

    kernel.kill()
    kernel = local.kernel()
    kernel.ok("log = [0, 1]")  # as it was sent, so nothing is lost
    assert "log was replaced" in kernel.ok("%alloc pull").stderr
    assert kernel.value("(log, count)") == ([0, 1, 2, 3], 2)
