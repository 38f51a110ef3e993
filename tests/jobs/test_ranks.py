"""Each rank's own results and random numbers. These need no torch, and are quick."""

import pytest
from support.harness import RESET
from support.heavy import add_heavy_libraries

pytestmark = pytest.mark.slow

TWO = "%%submit --nproc-per-node 2 --wait --as run\n"
UNSEEDED = "import os, random, numpy as np; random.seed(); np.random.seed()\n"
RANK = "rank = int(os.environ['RANK'])\n"
DRAW = "v = [random.random(), np.random.rand(), *(each.random() for each in made)]\n"
BY_RANK = "[run.result(rank=n)['v'] for n in (0, 1)]"


@pytest.fixture(scope="module")
def shared_kernel(shared_local):
    return shared_local.kernel(imported=("numpy.random",))


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + "import jupyter_gpu_lab as gpulab")
    shared_kernel.ok(UNSEEDED + "made = []")
    return shared_kernel


def same_places(first, second):
    return [a == b for a, b in zip(first, second, strict=True)]


def test_each_ranks_result(anywhere):
    kernel = anywhere.kernel()
    kernel.ok("import os; seen = []")
    kernel.ok(TWO + RANK + "seen.append(rank)\nif rank: extra = 'x'")
    assert kernel.value("(seen, rank, 'extra' in dir())") == ([0], 0, False)
    other = kernel.value("{k: v for k, v in run.result(rank=1).items()}")
    assert other == {"seen": [1], "rank": 1, "extra": "x"}
    assert kernel.value("seen") == [0]
    for wrong in ("2", "-1", "'1'", "True", "1.0"):
        assert "it has ranks 0 to 1" in kernel.refused(f"run.result(rank={wrong})")
    kernel.ok("job = gpulab.submit(os.getenv, 'RANK', nproc_per_node=2); job.wait()")
    assert kernel.value("(job.result(), job.result(rank=1))") == ("0", "1")


def test_what_all_ranks_hold_is_stored_once(kernel, shared_local):
    def stored():
        return sum(path.stat().st_size for path in shared_local.home.glob("blobs/*"))

    before = stored()
    kernel.ok(f"""%%submit --nproc-per-node 4 --wait --as run
{RANK}same = np.random.default_rng(0)
large, layers = same.random(500_000), [(same.random(8_000), np.full(3, rank)) for _ in range(125)]
batch = np.full(8_000, rank + 0.5)
""")
    assert 12e6 < stored() - before < 15e6
    kernel.ok("third = run.result(rank=3)")
    assert kernel.value("all((a == b).all() for (a, _), (b, _) in zip(layers, third['layers']))")
    assert kernel.value("[float(third['batch'][0]), int(third['layers'][-1][1][0])]") == [3.5, 3]


def test_another_ranks_trouble_in_storing_costs_the_job_nothing(kernel):
    kernel.ok(f"""{TWO}{RANK}done = True
if rank:
    from jupyter_gpu_lab.store import blobs
    def full(*_): raise OSError(28, "No space left on device")
    blobs.write_file = full
""")
    assert kernel.value("(done, run.state.value)") == (True, "completed")
    assert "Rank 1 could not store its variables" in kernel.refused("run.result(rank=1)")


@pytest.mark.long
def test_other_ranks_leave_room_for_the_first(kernel):
    kernel.ok(f"""{TWO}{RANK}own = np.full(3_000_000, rank + 0.25)
from jupyter_gpu_lab.store import quota, rank_blobs
rank_blobs.room_in = lambda folder: quota.Room(40e6, 1000)
""")
    assert kernel.value("float(own[-1])") == 0.25
    assert "more than its share of the free room" in kernel.refused("run.result(rank=1)")


@pytest.mark.long
def test_a_failure_on_another_rank_waits_for_the_first_to_store(kernel):
    kernel.ok("""import time
class Slow:
    def __reduce__(self):
        if os.environ.get("RANK") == "0" and not os.path.exists("slept"):
            open("slept", "w").close(); time.sleep(4)
        return int, (7,)
""")
    assert kernel.run(TWO + "kept = Slow(); 1 / 0").error == "ZeroDivisionError"
    assert kernel.value("kept") == 7


def test_unseeded_ranks_draw_apart_and_seeded_ones_alike(kernel):
    kernel.ok("""
loose = [random.Random(), np.random.default_rng(), np.random.RandomState(), np.random.default_rng().spawn(1)[0]]
fixed = [random.Random(1), np.random.default_rng(2), np.random.RandomState(3), random.Random("text"),
         np.random.default_rng(122807528840384100672342137672332424406)]
made = loose + fixed
""")
    kernel.ok(DRAW + "import copy; expected = [each.random() for each in copy.deepcopy(made)]")
    for _ in range(2):  # a pull leaves them what they were
        kernel.ok(TWO.replace("--wait", "") + DRAW)
        ran = kernel.ok("run.wait(); run.pull()")
        first, second = kernel.value(BY_RANK)
        assert same_places(first, second) == [False] * 6 + [True] * 5
        assert "differed" not in ran.said
        assert first[2:] == kernel.value("expected")
        kernel.ok("expected = [each.random() for each in copy.deepcopy(made)]")
    kernel.ok("run = run.rerun(); run.wait()")
    assert kernel.value(BY_RANK) == [first, second]


@pytest.mark.parametrize(
    "seeding",
    [
        "def prepare(n=4): random.seed(n); np.random.seed(n)\nprepare(); random.shuffle([*range(9999)])",
        pytest.param(
            "random.seed(4); np.random.seed(4); random.randbytes(10**6); np.random.rand(10**6)",
            marks=pytest.mark.long,
        ),
        pytest.param("%%submit --wait\nrandom.seed(4); np.random.seed(4)", marks=pytest.mark.long),
    ],
    ids=["in a helper", "long ago", "in a job"],
)
def test_a_notebook_that_seeded_is_one_script_on_every_rank(kernel, seeding):
    kernel.ok(seeding)
    kernel.ok(DRAW)
    expected = kernel.value("v")
    kernel.ok(seeding)
    kernel.ok(TWO.replace("--wait", "").replace("run", "first") + DRAW)
    kernel.ok(TWO + DRAW)
    kernel.ok("first.wait()")
    assert kernel.value(BY_RANK.replace("run", "first")) == [expected, expected]
    first, second = kernel.value(BY_RANK)
    assert first == second != expected


def test_ranks_that_were_seeded_apart_stay_apart(kernel):
    kernel.ok(TWO + RANK + "random.seed(rank); np.random.seed(7)")
    kernel.ok(TWO + DRAW)
    assert same_places(*kernel.value(BY_RANK)) == [False, True]
    kernel.ok(TWO.replace("--wait", "") + RANK + "random.seed(rank)")
    kernel.ok("random.seed(3); run.wait(); run.pull()")
    assert kernel.value("random.random() == random.Random(3).random()")


def test_a_sweeps_tasks_draw_apart_from_unseeded_objects(kernel):
    kernel.ok("made = [np.random.default_rng(), random.Random(), np.random.default_rng(0)]")
    kernel.ok("%%submit --sweep n=range(2) --as run\nn\n" + DRAW)
    first, second = kernel.value("(run.wait(), [each['v'] for each in run.results()])[1]")
    assert same_places(first, second) == [False] * 4 + [True]


def test_a_value_that_differed_by_rank_is_named_to_the_next_ranks(kernel):
    kernel.ok("rows, seen = list(range(8)), []")
    kernel.ok(TWO + RANK + "mine = rows[rank::2]; total = sum(rows)\nif rank: seen.append(1)")
    dry = "%%submit --nproc-per-node 2 --dry-run\n"
    said = kernel.ok(dry + "print(mine, total, seen)").said
    assert f"'mine', 'seen' differed by rank in job {kernel.value('run.id')}" in said
    assert "differed" not in kernel.ok(dry + "mine = rows[1:]; print(mine, total)").said
    assert "differed" not in kernel.ok("%%submit --dry-run\nprint(mine)").said
    kernel.ok("mine = rows[:2]")
    assert "differed" not in kernel.ok(dry + "print(mine)").said


def test_so_it_is_by_a_job_that_comes_after(kernel):
    kernel.ok(TWO.replace("--wait", "") + RANK + "mine, total = [rank], 5")
    ran = kernel.ok("%%submit --nproc-per-node 2 --after run --wait\nboth = mine, total")
    assert "'mine' differed by rank" in ran.said and "'total'" not in ran.said


@pytest.mark.long
@pytest.mark.parametrize("seed", [0, None])
def test_optuna_workers_do_not_repeat_each_others_trials(local, seed):
    kernel = add_heavy_libraries(local).kernel()
    kernel.ok(f"""
import optuna
study = optuna.create_study(storage="sqlite:///trials.db", sampler=optuna.samplers.TPESampler(seed={seed}))
def objective(trial): return trial.suggest_float("x", -1, 1) ** 2
study.optimize(objective, n_trials=1)
""")
    kernel.ok("%%submit --sweep worker=range(3) --as run\nstudy.optimize(objective, n_trials=2)")
    assert kernel.value("run.wait().value") == "completed"
    assert kernel.value("len({trial.params['x'] for trial in study.trials})") == 7
