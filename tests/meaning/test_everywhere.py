"""`%%everywhere`, where a plain run is no measure. The rest is in cases/everywhere.txt."""

import json

import pytest
from support import second_device
from support.harness import RESET, TORCH, Driver

pytestmark = pytest.mark.slow

OPEN = """%%everywhere
import sqlite3
db = sqlite3.connect(":memory:")
db.executescript("create table t (x); insert into t values (1), (2);")
"""
COUNT = "db.execute('select count(*) from t').fetchone()[0]"


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + "import os, jupyter_gpu_lab as gpulab")
    return shared_kernel


def from_front_end(kernel, code, **metadata):
    kernel.client.session.metadata = metadata
    try:
        return kernel.ok(code)
    finally:
        kernel.client.session.metadata = {}


def listed(kernel):
    return kernel.ok("%everywhere").said.strip().splitlines()


def test_a_refusal_points_to_it_and_it_helps(kernel):
    kernel.ok(OPEN.removeprefix("%%everywhere\n") + f"def count(): return {COUNT}")
    message = kernel.refused("%%submit --wait\ncount()")
    assert "'db' (sqlite3.Connection, used by count)" in message and "put %%everywhere" in message
    kernel.ok(OPEN)
    ran = kernel.ok("%%submit --wait\nprint(count())")
    assert (ran.stdout, ran.stderr) == ("2\n", "")


def test_each_rank_makes_its_own(kernel):
    kernel.ok("import random; base = 10")
    kernel.ok(
        """%%everywhere
rank = int(os.environ.get("RANK", 0))
random.seed(base + rank)
os.environ["SHARD"] = f"{os.getpid()}"
process = {"id": os.getpid()}
if rank:
    helper = "yes"
print("set up", rank)
"""
    )
    kernel.ok("%%everywhere\nshard = (n for n in range(rank, 6, 2))")
    ran = kernel.ok(
        """%%submit --wait --nproc-per-node 2 --as job
mine, drawn, kept = list(shard), random.random(), process
is_own = process["id"] == os.getpid() == int(os.environ["SHARD"])
has_helper = "helper" in globals()
"""
    )
    assert ran.stdout == "" and "set up 0" in ran.stderr
    assert "changes to 'shard' (generator) cannot come back" in ran.stderr
    for rank in (0, 1):
        kernel.ok(f"result = job.result(rank={rank})")
        assert kernel.value("[result[n] for n in ('mine', 'is_own', 'has_helper')]") == [
            list(range(rank, 6, 2)),
            True,
            rank == 1,
        ]
        assert kernel.value(f"result['drawn'] == random.Random({10 + rank}).random()")
    assert kernel.value("process['id'] == os.getpid() == int(os.environ['SHARD']) != kept['id']")
    assert kernel.value("next(shard)") == 0


def test_running_it_again_replaces_it(kernel, shared_local):
    note = "%%everywhere\nwith open('runs', 'a') as file: file.write({!r})\n{}"
    kernel.ok(note.format("a", "first = 1"))
    kernel.ok("%%everywhere\nsecond = first + 1\nopen('runs', 'a').write('2')")
    assert kernel.ok(note.format("a", "first  =  1\n")).said.strip() == ""
    assert "This replaces" in kernel.ok(note.format("b", "first = 5")).said
    from_front_end(kernel, "%%everywhere\nopen('runs', 'a').write('x')", cellId="one")
    from_front_end(kernel, "%%everywhere\nopen('runs', 'a').write('y')", cellId="one")
    (shared_local.cwd / "runs").unlink()
    assert kernel.ok("%%submit --wait\nprint(first, second)").stdout == "5 2\n"
    assert (shared_local.cwd / "runs").read_text() == "b2y"


def test_cells_that_only_look_alike_are_both_kept(kernel):
    kernel.ok("%%everywhere\nimport socket\nleft = socket.socket()")
    kernel.ok("%%everywhere\nimport socket\nright = socket.socket()")
    kernel.ok("%%everywhere\nright = [right]")
    from_front_end(kernel, "%%everywhere\nvalue = 1", cellId="one")
    from_front_end(kernel, "%%everywhere\nvalue = 2", cellId="two")
    from_front_end(kernel, "value = 1", cellId="three")
    assert len(listed(kernel)) == 5


def test_a_later_cell_is_out_of_date_once_its_handle_is_made_again(kernel):
    cursor = "%%everywhere\ncursor = db.cursor()"
    for cell in (OPEN, cursor, OPEN):
        kernel.ok(cell)
    assert "Run it again here" in kernel.ok("%%submit --dry-run\ncursor").said
    kernel.ok(cursor)
    assert "Run it again here" not in kernel.ok("%%submit --dry-run\ncursor").said


def test_what_it_did_to_another_such_cells_object_stays_when_it_is_replaced(kernel):
    first, second = "%%everywhere\nitems = [0]", "%%everywhere\nitems.append(1)"
    for cell in (first, second, second):
        kernel.ok(cell)
    assert kernel.ok("%%submit --wait\nprint(items)").stdout == "[0, 1, 1]\n"
    for cell in (first, second, "%everywhere rm 2"):
        kernel.ok(cell)
    assert kernel.ok("%%submit --wait\nprint(items)").stdout == "[0, 1]\n"


def test_it_may_be_put_on_an_earlier_cell_afterwards(kernel):
    kernel.ok("letters = (each for each in 'abc')")
    reader = "%%everywhere\nupper = map(str.upper, letters)"
    assert "'letters' cannot be sent" in kernel.ok(reader).stderr
    assert "run both again" in kernel.refused("%%submit\n1")
    kernel.ok("%%everywhere\nletters = (each for each in 'abc')")
    kernel.ok(reader)
    assert kernel.ok("%%submit --wait\nprint(*upper)").stdout == "A B C\n"


def test_dropping(kernel):
    for name in "abcde":
        from_front_end(kernel, f"%%everywhere\n{name} = os.getpid()", cellId=name)
    assert "no longer run" in from_front_end(kernel, "a = 0", cellId="a").said
    assert "no longer run" in kernel.ok("b = os.getpid()").said
    assert "no longer run" in from_front_end(kernel, "pass", deletedCells=["c"]).said
    assert listed(kernel) == ["1  `d = os.getpid()`", "2  `e = os.getpid()`"]
    assert "2  `e = " in kernel.refused("%everywhere rm 3")
    kernel.ok("%everywhere  RM 1")
    ran = kernel.ok("%%submit --wait\nprint([each == os.getpid() for each in (b, c, d, e)])")
    assert ran.stdout == "[False, False, False, True]\n"
    kernel.ok("%reset -f")
    assert listed(kernel) == ["No cell has run with %%everywhere."]


def test_a_cell_that_fails(kernel):
    ran = kernel.run("%%everywhere\nvalue = 1\nvalue / 0")
    assert ran.error == "ZeroDivisionError" and "jobs will not run it" in ran.stderr
    assert "line 3" in ran.traceback and "jupyter_gpu_lab" not in ran.traceback
    assert kernel.run("%%everywhere\nvalue = (").error == "SyntaxError"
    assert listed(kernel) == ["No cell has run with %%everywhere."]

    kernel.ok("%%everywhere\nhome = os.environ.get('GPULAB_JOB', '1')\nvalue = int(home)")
    ran = kernel.run("%%submit --wait\nprint('ran')")
    assert ran.error == "JobError" and ran.stdout == ""
    assert "%%everywhere cell `home = " in ran.evalue and "ValueError" in ran.evalue
    assert "invalid literal" in ran.stderr


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("%%everywhere", "empty"),
        ("%%everywhere\n\n", "empty"),
        ("%%everywhere --gpus 1\nx = 1", "takes no options"),
        ("%%everywhere\n%%everywhere\nx = 1", "two %%everywhere"),
        ("%%everywhere\n%%submit\nx = 1", "would repeat"),
        ("%%everywhere\nx = 1\n%submit -- true", "would repeat"),
        ("%%submit\n%%everywhere\nx = 1", "either submitted"),
        ("%everywhere x = 1", "start it with %%everywhere"),
    ],
)
def test_mistakes(kernel, cell, words):
    assert words in kernel.refused(cell)
    assert kernel.value("'x' in globals()") is False


@pytest.mark.parametrize(
    "cell",
    [
        "\n\n%%everywhere  # for the job too\r\nx = 1\r\n",
        "  %%everywhere\n  x = 1",
        "%%everywhere\n\n    x = 1\n    x",
        "%%time\n%%everywhere\nx = 1",
        "get_ipython().run_cell_magic('everywhere', '', 'x = 1')",
    ],
)
def test_ways_of_typing_it(kernel, cell):
    kernel.ok(cell)
    assert listed(kernel) == ["1  `x = 1`"] and kernel.value("x") == 1


@pytest.mark.parametrize("line", ["%%everywhere --help", "%everywhere -h", "%%everywhere -h\nx"])
def test_help(kernel, line):
    assert "%everywhere rm" in kernel.ok(line).said


def test_a_dry_run_lists_it(kernel):
    kernel.ok("path, rows = ':memory:', [1]")
    kernel.ok(OPEN.replace('":memory:"', "path"))
    cells, _, sent = kernel.ok("%%submit --dry-run\ndb, rows").said.partition("Would send")
    assert "%%everywhere" in cells and "`db = sqlite3.connect(path)` makes db from path" in cells
    assert "rows (list)" in sent and "db" not in sent


def test_a_generator_that_has_moved_on_is_refused_where_it_is_needed(kernel):
    cell = "%%everywhere\nnumbers = (n for n in range(5))\ndef take(): return next(numbers)"
    kernel.ok(cell)
    kernel.ok("take(); holder = [numbers]")
    for code in ("next(numbers)", "take()"):
        message = kernel.refused(f"%%submit\n{code}")
        assert "'numbers'" in message and "has changed since" in message
    assert "'holder'" in kernel.refused("%%submit\nholder")
    assert kernel.ok("%%submit --wait\nprint('numbers' in dir(os))").stderr == ""
    kernel.ok(cell)
    assert kernel.ok("%%submit --wait\nprint(take())").stdout == "0\n"


def test_another_kind_of_iterator_that_has_moved_on_is_named(kernel):
    kernel.ok("open('lines', 'w').write('a\\nb\\n')")
    kernel.ok(
        "%%everywhere\nimport csv, fileinput\nrows = csv.reader(fileinput.FileInput('lines'))"
    )
    kernel.ok("next(rows)")
    assert "'rows' changed after" in kernel.ok("%%submit --dry-run\nnext(rows)").said


def test_a_changed_connection_is_named_to_the_jobs_that_use_it(kernel):
    kernel.ok(OPEN)
    kernel.ok(COUNT)
    assert "changed after" not in kernel.ok("%%submit --dry-run\ndb").said
    kernel.ok("db.execute('insert into t values (3)'); db.commit(); holder = [db]")
    for code in ("db", "holder"):
        assert "'db' changed after" in kernel.ok(f"%%submit --dry-run\n{code}").said
    assert "changed after" not in kernel.ok("%%submit --dry-run\n1").said
    kernel.ok("db = sqlite3.connect(':memory:')")
    assert "has changed since" in kernel.refused("%%submit\ndb")


@pytest.mark.long
def test_large_inputs_that_have_changed_are_named_and_are_not_kept_alive(kernel):
    kernel.ok("import numpy as np, weakref; data, table = np.ones(2**18), np.empty(2**23 + 9)")
    kernel.ok("%%everywhere\nmean, size = data.mean(), len(table)")
    kernel.ok("data += 1")
    assert "'data' changed after" in kernel.ok("%%submit --dry-run\nmean").said
    kernel.ok("alive = weakref.ref(table); del table")
    assert kernel.value("alive() is None")
    assert "'table', which has been deleted" in kernel.refused("%%submit\nmean")

    kernel.ok("%everywhere rm")
    kernel.ok("%%everywhere\ndata *= 2; copy = data.copy()")
    assert "a second time" in kernel.ok("%%submit --dry-run\ndata").said
    kernel.ok("alive = weakref.ref(copy); del copy")
    assert kernel.value("alive() is None")


def test_a_pull_sees_a_conflict_over_its_names(kernel):
    kernel.ok("%%everywhere\nhistory = []")
    kernel.ok("%%submit --as job\nhistory.append('job')")
    kernel.ok("history.append('here'); job.wait()")
    assert "'history'" in kernel.refused("job.pull()")
    kernel.ok("job.pull(force=True)")
    assert kernel.value("history") == ["job"]


def test_a_holder_that_a_pull_leaves_behind_is_named(kernel):
    kernel.ok("%%everywhere\nstate = {'seen': []}")
    kernel.ok("kept = [state['seen']]")
    assert (
        "kept still holds the old one" in kernel.ok("%%submit --wait\nstate['seen'] += [1]").stderr
    )


def test_functions_sweeps_and_reruns(kernel):
    kernel.ok("import types; step, config = 1, types.SimpleNamespace(stop=4)")
    kernel.ok("%%everywhere\nnumbers = (n for n in range(0, config.stop, step))")
    kernel.ok("job = gpulab.submit(sum, numbers, wait=True)")
    assert kernel.value("job.result()") == 6
    ran = kernel.ok(
        "%%submit --wait --as sweep --sweep step=2,3 --sweep config.stop=7\ntotal = sum(numbers)"
    )
    assert "never" not in ran.stderr
    assert kernel.value("[each.result()['total'] for each in sweep]") == [12, 9]
    kernel.ok("%everywhere rm\nagain = job.rerun(); again.wait()")
    assert kernel.value("again.result()") == 6


def test_a_job_after_another(kernel):
    kernel.ok("table = 't'")
    kernel.ok(OPEN + "log, name, spare, ids = [], table, 0, (n for n in [1, 2])\nclass Row: pass")
    kernel.ok("holder = {'db': db}")
    kernel.ok(
        "%%submit --as first\nlog.append(next(ids)); row = Row(); table = 'u'\n"
        "holder['n'] = 1; del spare"
    )
    ran = kernel.ok(
        f"%%submit --wait --after first\nlog.append({COUNT})\n"
        "print(log, name, table, isinstance(row, Row), holder['db'] is db, 'spare' in globals())"
    )
    assert ran.stdout == "[1, 2] t u True True False\n"
    assert "before this one changed 'ids'" in ran.stderr
    assert kernel.value("(log, holder['n'], holder['db'] is db, type(row) is Row)") == (
        [1, 2],
        1,
        True,
        True,
    )


@pytest.mark.long
def test_in_an_allocation(anywhere):
    kernel = anywhere.kernel()
    kernel.ok(OPEN)
    kernel.ok("%alloc --time 5m")
    assert kernel.ok(f"%%submit --wait\nprint({COUNT})").stdout == "2\n"
    kernel.ok("%alloc release")


def test_another_kernel_pulls_without_running_it_and_an_older_release_refuses(local):
    kernel = local.kernel()
    cell = OPEN + "open('runs', 'a').write('x')\nclass Row:\n    def twice(self): return self.n * 2"
    kernel.ok("%%submit --wait\npass")
    kernel.ok(cell)
    kernel.ok("row = Row(); holder = [db]")
    kernel.ok(f"%%submit --wait --as job\nrow.n = {COUNT}; holder.append(0)")
    formats = [json.loads((each / "job.json").read_text())["format"] for each in local.folders()]
    assert sorted(formats) == [1, 3]

    fresh, pull = local.kernel(), f"%jobs pull {kernel.value('job.id')}"
    fresh.ok(pull)
    assert fresh.value("row.twice()") == 4
    assert (local.cwd / "runs").read_text() == "xx"
    assert "%%everywhere" in fresh.refused("holder[0].execute('select 1')")
    fresh.ok(cell)
    fresh.ok(pull + " --force")
    assert fresh.value("(holder[0] is db, type(row) is Row)") == (True, True)


def test_set_up_in_it_is_done_once_and_not_warned_of(local):
    local.write("helpers.py", "HOOKS, PATH, LEVEL = [], 'default', 0")
    kernel = local.kernel()
    kernel.ok("import helpers, mimetypes; helpers.PATH = 'given'")
    kernel.ok(
        """%%everywhere
helpers.HOOKS.append(len); helpers.LEVEL = 1; helpers.source = (c for c in helpers.PATH)
mimetypes.add_type("text/x-notes", ".notes")
class Box: pass
"""
    )
    kernel.ok("helpers.LEVEL = 2; box = Box()")
    shown = "len(helpers.HOOKS), helpers.LEVEL, mimetypes.guess_type('a.notes')[0]"
    for extra in ("", "box"):  # for which the cell runs while the inputs load
        ran = kernel.ok(f"%%submit --wait\n{extra}\nprint({shown}, type(helpers.source).__name__)")
        assert (ran.stdout, ran.stderr) == ("1 2 text/x-notes generator\n", "")
        assert kernel.value(f"({shown})") == (1, 2, "text/x-notes")
    assert kernel.ok("%%submit --wait\nbox; print(*helpers.source)").stdout == "g i v e n\n"


@pytest.mark.long
def test_it_sees_the_jobs_device(local):
    second_device.add_to(local)
    Driver(local).use(0)
    kernel = local.kernel()
    kernel.ok('import torch; device = "npu" if torch.npu.is_available() else "cpu"')
    kernel.ok(
        "%%everywhere\nclass Net(torch.nn.Linear): pass\nmade = Net(2, 1).to(device); early = device"
    )
    kernel.ok("sent, plain = Net(2, 1).to(device), torch.nn.Linear(2, 1); weight = plain.weight")
    kernel.ok("%%everywhere\nlate = sent.weight.device.type\nplain.to(device);")
    for count in (1, 2):
        ran = kernel.ok(
            """%%submit --wait --gpus 1
print(early, late, *(each.weight.device.type for each in (made, sent, plain)))
for each in (made, sent, plain): each.bias.data.fill_(count)
""".replace("count", str(count))
        )
        assert ran.stdout.split() == ["npu"] * 5 and "still holds" not in ran.stderr
        assert kernel.value("[each.bias.item() for each in (made, sent, plain)]") == [count] * 3
        assert kernel.value("(early, late, plain.weight is weight)") == ("cpu", "cpu", True)

    kernel.ok("%%everywhere\nclass Step: pass\nplain.to(device);")
    kernel.ok("%%submit --as first\nplain.bias.data.fill_(3)")
    kernel.ok("step = Step()")
    ran = kernel.run("%%submit --wait --gpus 1 --after first\nstep; print(plain.bias.item())")
    assert ran.stdout == "" and "submit this one without --after" in ran.evalue


@pytest.mark.long
def test_a_data_loaders_iterator_that_has_moved_on_is_named(local):
    kernel = local.kernel(imported=TORCH)
    kernel.ok("%%everywhere\nimport torch\nbatches = iter(torch.utils.data.DataLoader(range(8)))")
    assert "changed" not in kernel.ok("%%submit --dry-run\nnext(batches)").said
    kernel.ok("next(batches)")
    assert "'batches' changed after" in kernel.ok("%%submit --dry-run\nnext(batches)").said


TRAINER = """%%everywhere
arguments = TrainingArguments(
    "out", max_steps=2, per_device_train_batch_size=4, report_to=[], save_strategy="no",
    use_cpu=True, disable_tqdm=True, ddp_backend="gloo" if "RANK" in os.environ else None,
)
trainer = Trainer(model, arguments, train_dataset=rows)
"""


@pytest.mark.long
def test_a_trainer_is_made_for_the_jobs_ranks_each_time(local):
    kernel = local.kernel(imported=TORCH)
    kernel.ok(
        """import os, torch
from transformers import Trainer, TrainingArguments
class Net(torch.nn.Linear):
    def forward(self, x, labels): return {"loss": (super().forward(x) - labels).square().mean()}
model, rows = Net(2, 1), [{"x": torch.randn(2), "labels": torch.ones(1)} for _ in range(32)]
weight = model.weight
"""
    )
    kernel.ok(TRAINER)
    for _ in range(2):
        before = kernel.value("weight.tolist()")
        ran = kernel.ok(
            "%%submit --wait --nproc-per-node 2\ntrainer.train(); n = arguments.world_size"
        )
        assert "one process" not in ran.stderr and "Could not" not in ran.stderr
        assert kernel.value("(n, trainer.state.global_step)") == (2, 2)
        assert kernel.value("trainer.model is model and model.weight is weight")
        assert kernel.value("weight.tolist()") != before
    assert "makes it anew" in ran.stderr
    assert kernel.value("len(trainer.predict(rows).label_ids)") == 32
