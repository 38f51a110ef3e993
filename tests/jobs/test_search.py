"""`--search`: trials that choose their parameters, and are stopped early on their curves."""

import os
import signal

import pytest
from support.harness import RESET, eventually

pytestmark = pytest.mark.slow

EARLIER = """
import types, jupyter_gpu_lab as gpulab
from jupyter_gpu_lab import report
cfg = types.SimpleNamespace(lr=1.0)
weights = [0]
def double(x): return 2 * x
def square(x): return x * x
def train():
    error = cfg.lr
"""

# Whatever is chosen, trials 0 to 3 set the bar, 4 is hopeless, and 5 is the best.
LEVEL = "level = [3, 4, 5, 6, 9, 1][int(os.environ['GPULAB_TASK'])]"


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + EARLIER)
    return shared_kernel


def table_of(kernel, name="run"):
    return kernel.value(f"{name}.table().fillna('').to_dict('list')")


def test_a_hopeless_trial_is_stopped_and_the_best_is_pulled(kernel):
    line = "--search cfg.lr=1e-3:1:log --search depth=1:8 --search act=[double, square]"
    ran = kernel.ok(f"""%%submit --as run --wait {line} --trials 6 --max-parallel 1 --minimize loss
import os
{LEVEL}
for step in range(10):
    try:
        report(step=step, loss=level + 1 / (step + 1))
    except Exception:
        pass
    weights[0] += 1
seen = repr((cfg.lr, depth, act.__name__))
""")
    rows = table_of(kernel)
    assert rows["state"] == [*["completed"] * 4, "pruned", "completed"]
    assert rows["loss"] == [3.1, 4.1, 5.1, 6.1, 9 + 1 / 3, 1.1] and rows["pruned_at"][4] == 2
    points = list(zip(rows["cfg.lr"], rows["depth"], rows["act"], strict=True))
    assert [seen for seen in rows["seen"] if seen] == [repr(points[n]) for n in (0, 1, 2, 3, 5)]
    assert all(1e-3 <= lr <= 1 and type(depth) is int for lr, depth, _ in points)
    assert "The best trial is 5, with loss 1.1" in ran.said
    assert kernel.value("(cfg.lr, depth, act.__name__, weights)") == (*points[5], [10])
    assert kernel.value("run.result()['level']") == 1
    assert kernel.value("[each is None for each in run.results()].index(True)") == 4
    assert kernel.value("run[4].logs()").startswith("Stopped early at step 2")
    assert "Stopped early" in kernel.refused("run[4].result()")
    assert "stopped early" in kernel.ok("run[4].pull()").said and kernel.value("weights") == [2]
    kernel.ok("run.pull()")
    assert kernel.value("(weights, level)") == ([10], 1)


def test_a_function_whose_trials_raise_diverge_and_are_killed(shared_local, kernel):
    kernel.ok("""
def score(n):
    import os, time
    if not os.path.exists("mended"):
        assert n != 1
        if n == 2:
            open(f"pid-{os.getppid()}-{os.getpid()}", "w").close()
            time.sleep(600)
    return {"scores": {"acc": float("nan") if n == 3 else n}}
run = gpulab.submit(score, search={"n": "0:4"}, trials=9, maximize="scores.acc")
""")
    (mark,) = eventually(lambda: list(shared_local.cwd.glob("pid-*")))
    for pid in mark.name.split("-")[1:]:
        os.kill(int(pid), signal.SIGKILL)
    assert kernel.value("run.wait(120).value") == "completed"
    assert kernel.value("run.cancel() or run.state.value") == "completed"
    rows = table_of(kernel)
    states = dict(zip(rows["n"], rows["state"], strict=True))
    assert [states[n] == "completed" for n in range(5)] == [True, False, False, False, True]
    assert len(rows["n"]) == 5 and kernel.value("run.result()") == {"scores": {"acc": 4}}
    assert "scores.acc is NaN" in kernel.refused(f"run[{rows['n'].index(3)}].result()")
    shared_local.write("mended", "")
    kernel.ok("again = run.rerun(failed=True); again.wait(120)")
    again = table_of(kernel, "again")
    assert again["n"] == rows["n"] and again["scores.acc"] == [
        n if n != 3 else "" for n in rows["n"]
    ]


def test_a_metric_that_is_never_set_costs_only_two_trials(kernel):
    line = "--search n=1:99 --trials 4 --max-parallel 1 --minimize loss"
    ran = kernel.run(f"%%submit --as run --wait {line}\nif n < 0: loss = 1\nlosses = [n]")
    assert "no number loss. Did you mean losses?" in ran.evalue
    assert "It was not run" in kernel.refused("run[2].result()")
    assert "no number loss" in kernel.refused("run.pull()")


def test_a_requeued_trial_keeps_its_parameters_and_its_metric_need_not_come_back(kernel):
    kernel.ok("%%everywhere\nscaled = 10 * cfg.lr")
    line = "--search cfg.lr=0.0:1 --trials 1 --requeue 1 --minimize loss -o kept"
    kernel.ok(f"""%%submit --as run --wait {line}
print(cfg.lr)
if not gpulab.checkpoint.attempt(): gpulab.checkpoint.requeue()
loss = kept = scaled
""")
    rows = table_of(kernel)
    (lr,) = rows["cfg.lr"]
    assert kernel.value("run[0].logs()") == f"{lr}\n{lr}\n" and rows["loss"] == [10 * lr]


HOPELESS = f"""
import os, time
from jupyter_gpu_lab import report
{LEVEL}
for step in range(10):
    if os.environ.get("RANK", "0") == "0":
        report(step=step, acc=-level)
    while level == 9 and step == 5:
        time.sleep(0.05)
"""


def test_a_script_is_interrupted(shared_local, kernel):
    shared_local.write("train.py", f"import sys; print(sys.argv[1]){HOPELESS}")
    line = "--search n=1:99 --trials 5 --maximize acc"
    kernel.ok(f"%submit --as run --wait {line} train.py")
    rows = table_of(kernel)
    assert rows["state"] == [*["completed"] * 4, "pruned"] and rows["pruned_at"][4] == 5
    assert kernel.value("run[0].logs()") == f"--n={rows['n'][0]}\n"


@pytest.mark.long
def test_all_ranks_of_a_trial_stop(kernel):
    line = "--nproc-per-node 2 --search n=1:99 --trials 5 --maximize acc"
    kernel.ok(f"%%submit --as run --wait {line}\nprint(n){HOPELESS}")
    rows = table_of(kernel)
    assert rows["state"] == [*["completed"] * 4, "pruned"]
    assert kernel.value("run[0].logs(1)") == f"{rows['n'][0]}\n"
    kernel.ok("run[4].pull()")
    assert kernel.value("step") == 5


@pytest.mark.parametrize(
    ("line", "cell", "message"),
    [
        ("--minimize los", "loss = n", "never sets it. Did you mean loss?"),
        ("--minimize error", "train(); n", "local to a function"),
        ("--maximize acc", "report(step=1, loss=n)", "never sets it"),
        ("--minimize weights", "print(weights, n)", "never sets it"),
        ("--minimize loss --search cfg.rl=0:1", "loss = n", "cfg has no 'rl'"),
        ("--minimize loss --live", "loss = n", "--live does not go with"),
    ],
)
def test_refused_before_the_queue(shared_local, kernel, line, cell, message):
    before = shared_local.folders()
    assert message in kernel.refused(f"%%submit --search n=1:9 {line}\n{cell}")
    assert shared_local.folders() == before


@pytest.mark.parametrize(
    ("metric", "cell"),
    [
        ("val", "report(step=1, val=n)"),
        ("val", "report(**{'v' + 'al': n})"),
        ("cfg.loss", "cfg.loss = n"),
        ("loss", "def fit():\n    global loss\n    loss = n\nfit()"),
        ("Loss/val --tensorboard", "print(n)"),
    ],
)
def test_ways_to_set_a_metric_that_are_let_through(kernel, metric, cell):
    ran = kernel.ok(f"%%submit --dry-run --search n=1:99 --minimize {metric}\n{cell}")
    assert "Would run 20 trials, 4 at once" in ran.stdout + ran.said


def test_a_function_that_gives_no_metric_is_refused(kernel):
    call = "gpulab.submit(train, search={'cfg.lr': '0:1'}, minimize='error')"
    assert "returns nothing" in kernel.refused(call)


def test_a_cancelled_search_is_cancelled_though_a_trial_completed(kernel):
    cell = "import os, time\ntime.sleep(600 * int(os.environ['GPULAB_TASK']))\nloss = n"
    kernel.ok(f"%%submit --as run --search n=1:9 --trials 2 --minimize loss\n{cell}")
    kernel.ok("run[0].wait(120)")
    assert "Trial 0 is its best so far" in kernel.ok("run.pull()").said
    kernel.ok("run.cancel()")
    assert kernel.value("(run.wait(60).value, run.result()['loss'] == loss)") == ("cancelled", True)


@pytest.mark.parametrize(
    ("before", "inside", "after", "value"),
    [("loss = 7", "pass", "", 1), ("", "loss = 7", "", 1), ("", "loss = 7", "loss = 8", 8)],
)
def test_a_curve_and_a_variable_of_one_name(kernel, before, inside, after, value):
    cell = f"{before}\nfor step in range(2):\n    report(loss=step)\n    {inside}\n{after}"
    kernel.ok(f"%%submit --as run --wait --search n=1:9 --trials 1 --minimize loss\n{cell}")
    assert table_of(kernel)["loss"] == [value]


@pytest.mark.parametrize(
    "earlier",
    [
        "%%everywhere\ndef fit(n): report(val=n)",
        "%%everywhere\ndef fit(n):\n    global val\n    val = n",
        "class Fit:\n    def __call__(self, n): gpulab.report(val=n)\nfit = Fit()",
        "import functools\nfit = functools.partial(lambda log, n: log(val=n), report)",
        "open('fitting.py', 'w').write('from jupyter_gpu_lab import report\\ndef fit(n): report(val=n)')\nfrom fitting import fit",
    ],
)
def test_a_helper_may_set_the_metric(shared_local, earlier):
    kernel = shared_local.kernel(load=True)
    kernel.ok("from jupyter_gpu_lab import report")
    kernel.ok(earlier)
    kernel.ok("%%submit --dry-run --search n=1:99 --minimize val\nfit(n)")
    kernel.kill()
