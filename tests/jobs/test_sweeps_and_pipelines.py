import pytest
from support.harness import eventually

pytestmark = pytest.mark.slow


def count_sbatch_calls(workspace):
    fake = workspace.write(
        "bin/sbatch", f'#!/bin/sh\necho >>{workspace.cwd}/calls; exec /usr/bin/sbatch "$@"'
    )
    fake.chmod(0o755)
    workspace.environment["PATH"] = f"{fake.parent}:{workspace.environment['PATH']}"
    return lambda: (workspace.cwd / "calls").read_text().count("\n")


def test_a_hundred_tasks_with_three_failures(slurm):
    calls, kernel = count_sbatch_calls(slurm), slurm.kernel()
    kernel.ok(
        "import os, random; random.seed(0); data = bytes(2_000_000); bad = {(0.1, 3), (0.1, 7), (4, 24)}"
    )
    kernel.ok("""%%submit --as run --sweep lr=0.1,0.01,3,4 --sweep seed=range(25) --max-parallel 8
assert (lr, seed) not in bad or os.path.exists("mended")
open("runs", "a").write("x")
score, draw, history = lr * seed + len(data), random.random(), [lr]
""")
    assert calls() == 1
    assert kernel.ok("print(run.wait())", timeout=600).stdout == "failed\n"
    assert sum(path.stat().st_size for path in slurm.home.glob("blobs/*")) < 4_000_000
    rows = kernel.value("run.table().fillna(-1).to_dict('records')")
    assert [(row["lr"], row["seed"]) for row in rows] == [
        (a, b) for a in (0.1, 0.01, 3, 4) for b in range(25)
    ]
    assert [n for n, row in enumerate(rows) if row["state"] != "completed"] == [3, 7, 99]
    done = [row for row in rows if row["state"] == "completed"]
    assert all(row["score"] == row["lr"] * row["seed"] + 2_000_000 for row in done)
    assert len({row["draw"] for row in done}) == 97 and "history" not in rows[0]
    assert "is a sweep" in kernel.refused("run.pull()")
    kernel.ok("run[26].pull()")
    assert kernel.value("(lr, seed, history)") == (0.01, 1, [0.01])

    slurm.write("mended", "")
    kernel.ok("again = run.rerun(failed=True)")
    assert kernel.value("again.wait().value") == "completed"
    assert len((slurm.cwd / "runs").read_text()) == 100
    kernel.ok("run.delete()")
    assert kernel.value("[r['history'] for r in again.results()][24::25]") == [
        [0.1],
        [0.01],
        [3],
        [4],
    ]


def test_a_sweep_is_split_at_the_largest_array(slurm):
    calls = count_sbatch_calls(slurm)
    slurm.write("bin/scontrol", "#!/bin/sh\necho 'MaxArraySize            = 2'").chmod(0o755)
    kernel = slurm.kernel()
    kernel.ok(
        "%%submit --as run --wait --sweep n=range(5) --max-parallel 1\nimport time\nat = time.time()"
    )
    assert calls() == 3
    table = kernel.value("run.table().to_dict('list')")
    assert (
        table["n"] == [0, 1, 2, 3, 4]
        and max(table["at"][:2]) < min(table["at"][2:4]) < table["at"][4]
    )


def test_a_sweep_that_the_queue_cannot_hold_is_refused_at_once(slurm):
    done = slurm.gpulab("submit", "--sweep", "n=range(10000)", "--", "true")
    assert done.returncode == 2 and "fewer than 10,000 jobs" in done.stderr
    assert not slurm.folders()


def test_max_parallel_and_cancelling_one_task(anywhere):
    kernel = anywhere.kernel()
    kernel.ok("import os, time")
    kernel.ok(
        "%%submit --as run --sweep f=[min, max, abs] --max-parallel 1\nprint(f.__name__)\nwhile not os.path.exists('go'): time.sleep(0.05)"
    )
    eventually(lambda: kernel.value("run[0].logs()") == "min\n")
    assert kernel.value("run.table().state.tolist()") == ["running", "pending", "pending"]
    kernel.ok("run[1].cancel()")
    anywhere.write("go", "")
    kernel.ok("run.wait()")
    assert kernel.value("run.table().values.tolist()") == [
        ["min", "completed"],
        ["max", "cancelled"],
        ["abs", "completed"],
    ]


GATE = "while not os.path.exists('go'): time.sleep(0.05)\n"
EARLIER = "import os, time, random, numpy as np; random.seed(0); w = np.zeros(3); log = []; holder = {'w': w[1:]}"


def submit_chain(kernel):
    kernel.ok(EARLIER)
    kernel.ok(
        f"%%submit --as a\n{GATE}w += 1; log.append('a'); x = random.random()\ndef twice(): return 2 * k"
    )
    kernel.ok("k = 4")
    kernel.ok(
        "%%submit --as b --after a -i k\nholder['w'] *= twice(); log.append('b'); y = x, random.random()"
    )
    kernel.ok("%%submit --as c --after $b\nlog.append('c'); total = float(w.sum())")


def check_chain(kernel):
    assert kernel.value("(total, w.tolist(), log)") == (17, [1, 8, 8], ["a", "b", "c"])
    assert kernel.value("y == ((r := random.Random(0)).random(), r.random())")


def test_a_pipeline_runs_with_no_kernel(anywhere):
    kernel = anywhere.kernel()
    submit_chain(kernel)
    last = kernel.value("c.id")
    assert kernel.value("c.state.value") == "pending"
    kernel.kill()
    anywhere.write("go", "")
    kernel = anywhere.kernel()
    kernel.ok(f"c = gpulab.get_job({last!r}); c.wait(); c.pull(); import random")
    check_chain(kernel)


@pytest.mark.parametrize("pulls", ["c.pull()", "a.pull(); b.pull(); c.pull()"])
def test_a_pipeline_is_pulled_in_place(local, pulls):
    kernel = local.kernel()
    submit_chain(kernel)
    local.write("go", "")
    kernel.ok(f"alias = w; c.wait(); {pulls}")
    check_chain(kernel)
    assert kernel.value("alias is w")


def test_after_a_job_from_another_kernel(local):
    kernel = local.kernel()
    kernel.ok("items = [1]\ndef size(): return len(items)")
    kernel.ok("%%submit --as a\nitems.append(size())")
    other = local.kernel()
    other.ok(f"%%submit --wait --after {kernel.value('a.id')}\nitems.append(size())")
    assert other.value("(items, size())") == ([1, 1, 2], 3)


def test_a_child_of_a_failed_parent_says_why(anywhere):
    kernel = anywhere.kernel()
    kernel.ok(f"%%submit --as a\nimport os, time\n{GATE}1 / 0")
    kernel.ok("%%submit --as b --after a\nopen('ran', 'w')")
    anywhere.write("go", "")
    assert kernel.value("b.wait(90).value") == "cancelled"
    message = kernel.refused("b.result()")
    assert kernel.value("a.id") in message and "ZeroDivisionError" in message
    assert "ended as failed" in kernel.refused("%%submit --after a\npass")
    assert not (anywhere.cwd / "ran").exists()


def test_a_child_that_undoes_its_parents_change(local):
    kernel = local.kernel()
    kernel.ok("import numpy as np; w = np.zeros(1); log = []; n = 0")
    kernel.ok("%%submit --as a\nw += 1; log.append(1); n = 1")
    kernel.ok("%%submit --as b --after a\nw -= 1; log.pop()\nif n: n = 0")
    kernel.ok("b.wait(); a.pull(); b.pull()")
    assert kernel.value("(w.tolist(), log, n)") == ([0], [], 0)
