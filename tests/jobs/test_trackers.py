"""A tracker's run gets a job's metrics, and what points at one process stays with it. Offline."""

import pytest

pytestmark = pytest.mark.slow

SERVE = """
import os, socket, tempfile
path = os.path.join(tempfile.mkdtemp(dir="."), "s")
servers = socket.create_server(path, family=socket.AF_UNIX), socket.create_server(("127.0.0.1", 0))
os.environ.update({
    f"{side}_HELPER": f"1-{os.getpid()}-unix-{os.path.abspath(path)}",
    f"{side}_ENDPOINT": os.path.abspath(path),
    f"{side}_OWNER_PID": str(os.getpid()),
    f"{side}_PIPE_FD": str(servers[0].fileno()),
    f"{side}_URL": f"http://localhost:{servers[1].getsockname()[1]}",
    f"{side}_FOLDER": f"/scratch/run-{os.getpid()}",
    f"{side}_SEED": str(os.getpid()),
    "WANDB_SERVICE": side,
})
"""
NAMED = "sorted(name.split('_')[1] for name in os.environ if name.startswith({!r}))"


def test_what_points_at_one_process_stays_with_it(local):
    kernel = local.kernel()
    kernel.ok(f"side = 'KERNEL'{SERVE}kept = servers")
    kernel.ok(
        f"%%submit --wait -o seen\nimport os\n"
        f"seen = {NAMED.format('KERNEL_')}, os.environ.get('WANDB_SERVICE')\nside = 'TASK'{SERVE}"
    )
    assert kernel.value("seen") == (["FOLDER", "SEED", "URL"], None)
    assert kernel.value(NAMED.format("TASK_")) == ["FOLDER", "SEED"]
    assert kernel.value("os.environ['WANDB_SERVICE']") == "KERNEL"


MLFLOW = """
import os, mlflow
mlflow.set_tracking_uri(f"file://{os.getcwd()}/store"); mlflow.set_experiment("one")
def status(run): return mlflow.get_run(run.info.run_id).info.status
def metrics(run): return mlflow.get_run(run.info.run_id).data.metrics
"""


@pytest.mark.long
def test_an_mlflow_run_gets_every_jobs_metrics_and_stays_open(heavy):
    kernel = heavy.kernel()
    kernel.ok(MLFLOW + "run = mlflow.start_run()")
    assert (
        kernel.ok("%%submit --wait\nmlflow.log_metric('cell', 1, synchronous=False)").stderr == ""
    )
    kernel.ok(
        "%%submit --wait --nproc-per-node 2\nmlflow.log_metric(f'r{os.environ[\"RANK\"]}', 1)"
    )
    kernel.ok(
        "%%submit --wait --sweep n=1,2\n"
        "with mlflow.start_run(nested=True): mlflow.log_param('n', n)\nmlflow.log_metric(f't{n}', 1)"
    )
    kernel.ok("gpulab.submit(mlflow.log_metric, 'function', 1, wait=True)")
    assert kernel.value("sorted(metrics(run))") == ["cell", "function", "r0", "r1", "t1", "t2"]
    assert kernel.value("(status(run), mlflow.active_run() is run)") == ("RUNNING", True)
    children = (
        "mlflow.search_runs(filter_string=f\"tags.mlflow.parentRunId = '{run.info.run_id}'\")"
    )
    assert kernel.value(f"sorted({children}['params.n'])") == ["1", "2"]


@pytest.mark.long
def test_mlflow_runs_that_either_side_starts_or_ends(heavy):
    kernel = heavy.kernel()
    kernel.ok(MLFLOW + "first = mlflow.start_run()")
    kernel.ok("%%submit --wait\nmlflow.end_run(); second = mlflow.start_run()")
    assert kernel.value("(status(first), status(second))") == ("FINISHED", "RUNNING")
    kernel.ok("mlflow.log_metric('here', 1)")
    kernel.ok("%%submit --as job\nmlflow.log_metric('late', 1)")
    kernel.ok("mlflow.end_run(); third = mlflow.start_run(); job.wait(); job.pull()")
    assert kernel.value("(sorted(metrics(second)), status(second))") == (
        ["here", "late"],
        "FINISHED",
    )
    assert kernel.value("mlflow.active_run() is third")


@pytest.mark.long
def test_mlflow_autologging(heavy):
    kernel = heavy.kernel()
    kernel.ok(MLFLOW + "from sklearn.linear_model import Ridge")
    kernel.ok("mlflow.sklearn.autolog(log_models=False, log_datasets=False, silent=True)")
    ran = kernel.ok(
        "%%submit --wait\nwith mlflow.start_run() as run: Ridge(3).fit([[0], [1]], [0, 1])"
    )
    assert "autolog" not in ran.stderr
    assert kernel.value("mlflow.get_run(run.info.run_id).data.params['alpha']") == "3"


WANDB = """
import glob, json, os, struct, wandb
from wandb.proto.wandb_internal_pb2 import Record

def history(run_id):
    "Each step with its metrics, from all of the run's files, which are in LevelDB's log format."
    rows = []
    for path in glob.glob(f"wandb/offline-run-*/run-{run_id}.wandb"):
        data, at, whole = open(path, "rb").read(), 7, b""
        while at + 7 <= len(data):
            if (left := -at % 32768) and left < 7:
                at += left
                continue
            size, kind = struct.unpack_from("<HB", data, at + 4)
            whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
            if kind in (1, 4):
                record, whole = Record.FromString(whole), b""
                row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in record.history.item}
                if own := {key: each for key, each in row.items() if key[0] != "_"}:
                    rows.append((row["_step"], own))
    return sorted(rows, key=repr)
"""


@pytest.mark.long
def test_a_wandb_run_gets_a_jobs_metrics_and_goes_on_from_them(heavy):
    kernel = heavy.kernel()
    kernel.ok(WANDB + "run = wandb.init(config={'rate': 2}); config = wandb.config")
    kernel.ok("%%everywhere\nletters = iter('ab')")
    kernel.ok("wandb.log({'loss': 9})")
    ran = kernel.ok(
        """%%submit --wait
run.log({"loss": config.rate}); wandb.log({"loss": 1})
run.summary["best"] = 1; config.epochs = 2
print(wandb.run is run, run.summary["loss"]); same = wandb.run
"""
    )
    assert (ran.meaning, ran.stderr) == (([("stdout", "True 1\n")], ""), "")
    assert kernel.value("(same is run is wandb.run, config is run.config)") == (True, True)
    assert kernel.value("(run.summary['best'], run.summary['loss'], config.epochs)") == (1, 1, 2)
    kernel.ok("wandb.log({'loss': 0})")
    kernel.ok("%%submit --wait\nwandb.finish()")
    assert kernel.value("wandb.run is None")
    losses = [(step, {"loss": loss}) for step, loss in enumerate([9, 2, 1, 0])]
    assert kernel.value("history(run.id)") == losses


@pytest.mark.long
def test_wandb_ranks_and_tasks_outlive_the_kernel(heavy):
    kernel = heavy.kernel()
    kernel.ok("import os, time, wandb; run = wandb.init()")
    wait = "while not os.path.exists('go'): time.sleep(0.1)\n"
    kernel.ok(
        f"%%submit --nproc-per-node 2 --as ranks\n{wait}run.log({{'rank': int(os.environ['RANK'])}})"
    )
    kernel.ok(f"%%submit --sweep n=1,2 --as sweep\n{wait}wandb.log({{'n': n}})")
    run, *jobs = kernel.value("(run.id, ranks.id, sweep.id)")
    kernel.kill()
    heavy.write("go", "")
    fresh = heavy.kernel()
    fresh.ok(f"{WANDB}\nfor job in {jobs}: gpulab.get_job(job).wait()")
    fresh.ok(f"%jobs pull {jobs[0]}")
    rows = [row for _, row in fresh.value(f"history({run!r})")]
    assert rows == [{"n": 1}, {"n": 2}, {"rank": 0}, {"rank": 1}]
    assert fresh.value("(wandb.run is None, run.id)") == (True, run)


@pytest.mark.long
def test_wandb_runs_that_a_job_starts(heavy):
    kernel = heavy.kernel()
    kernel.ok(WANDB)
    kernel.ok("%%submit --wait\nwith wandb.init(config={'a': 1}) as first: first.log({'x': 1})")
    assert kernel.value("(history(first.id), first.config.a)") == ([(0, {"x": 1})], 1)
    assert kernel.value("first.summary") == {"x": 1}
    kernel.ok("%%submit --wait\nsecond = wandb.init(); wandb.log({'x': 2})")
    kernel.ok("second.log({'x': 3}); wandb.log({'x': 4}); wandb.init().finish()")
    assert kernel.value("[(step, row['x']) for step, row in history(second.id)]") == [
        (0, 2),
        (1, 3),
        (2, 4),
    ]
    kernel.ok("%%everywhere\nown = wandb.init()")
    kernel.ok("%%submit --wait\nwandb.log({'x': 5}); name, same = own.id, wandb.run is own")
    assert kernel.value("(same, name != own.id, wandb.run is own)") == (True, True, True)
    assert kernel.value("history(name)") == [(0, {"x": 5})]


@pytest.mark.long
def test_a_disabled_wandb_run_stays_so(heavy):
    kernel = heavy.kernel()
    kernel.ok("import glob, wandb; run = wandb.init(mode='disabled', config={'rate': 2})")
    ran = kernel.ok("%%submit --wait\nwandb.log({'x': 1}); print(run.config.rate, run.disabled)")
    assert (ran.stdout, ran.stderr) == ("2 True\n", "")
    assert kernel.value("(wandb.run is run, glob.glob('wandb/*run-*'))") == (True, [])
