"""Runs, searches, models and whole notebooks, used together."""

import pytest
from jobs.test_software import IMAGE, contained, wheel  # noqa: F401
from support.harness import RESET
from support.heavy import installed
from support.notebooks import LOAD, notebook_text, printed, tagged

pytestmark = pytest.mark.slow

SECRET = "hunter2hunter2"
# The fifth trial is hopeless, and goes on until it is stopped.
CURVE = """
import os, time
task = int(os.environ["GPULAB_TASK"])
for step in range(6 if task == 4 else 10):
    time.sleep(2.5 * (task == 4 and step == 5))  # TensorFlow flushes only as it writes
    {}
time.sleep(3000 * (task == 4))
"""
REPORTED = "from jupyter_gpu_lab import report" + CURVE.format("report(step=step, loss=task)")
SEARCH = "--as run --search x=0.0:1.0 --trials 5 --max-parallel 1 --minimize loss"


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(f"{RESET}import jupyter_gpu_lab as gpulab")
    return shared_kernel


def test_a_search_shows_its_own_best_and_no_secret(kernel, shared_local):
    line = f"--search api_key={SECRET},{SECRET}3 --search tokens=char,word --trials 2"
    ran = kernel.ok(f"""%%submit --as run --wait {line} --maximize q_loss
password = "{SECRET}"
model = len(api_key + tokens)
for value in (1, 3, 2):
    gpulab.report(q_loss=value, heat=value)""")
    assert "2 at step 2, best 3" in ran.said and "2 at step 2, min 1 · max 3" in ran.said
    assert kernel.value("list(run.table().api_key)") == ["***"] * 2
    row = kernel.value("gpulab.runs().loc[run[0].id].dropna().drop('created').to_dict()")
    assert (row["q_loss.best"], row["heat.min"], row["heat.max"]) == (3, 1, 3)
    assert row["tokens"] in ("char", "word") and "heat.best" not in row
    kernel.ok("run.keep('searched', 'model')")
    shown = shared_local.gpulab("models", "show", "searched").stdout
    assert "q_loss.best" in shown and SECRET not in f"{ran.said}{row}{shown}"


def test_whole_numbers_for_a_float_and_a_filter_that_matches_nothing_are_named(kernel):
    kernel.ok("dropout, depth = 0.1, 2")
    line = "--dry-run --search dropout=0:1 --search depth=1:3 --minimize y"
    said = kernel.ok(f"%%submit {line}\ny = dropout * depth").said
    assert "write dropout=0.0:1.0" in said and "depth=1.0" not in said
    assert "No run matches" in kernel.ok("gpulab.runs(notebook='mistyped')").said


def test_other_data_is_a_difference(kernel):
    for name, value in (("a", 1), ("b", 1), ("c", 2)):
        kernel.ok(f"import numpy\ndata = numpy.full(5000, {value})")
        kernel.ok(f"%%submit --as {name}\nsize = len(data)")
    kernel.ok("a.wait(), b.wait(), c.wait()")
    assert "do not differ" in kernel.ok("%jobs compare a b").said
    assert "different arrays" in kernel.ok("%jobs compare a c").said


def test_whole_notebooks_are_compared_by_their_code(kernel, shared_local):
    for name, rate in (("a", 1), ("b", 2)):
        cells = tagged(f'token = "{SECRET}"'), f"rate = {rate}"
        shared_local.write("compared.ipynb", notebook_text(*cells))
        kernel.ok(f"%submit compared.ipynb --as {name}\n{name}.cancel()")
    said = kernel.ok("%jobs compare a b").said
    assert "-rate = 1\n+rate = 2" in said and SECRET not in said and "cell_type" not in said


def test_a_model_is_kept_out_of_its_trainer(kernel):
    kernel.ok("import types\nmodel = [0]\ntrainer = types.SimpleNamespace(model=model)")
    kernel.ok("%%submit --as job\ntrainer.model[0] = 5\ntested = [{'loss': 2}]")
    assert 'keep "trainer.model"' in kernel.refused("job.wait(); job.keep('part', 'model')")
    assert kernel.value("gpulab.runs()['tested.loss'][job.id].item()") == 2
    said = kernel.refused("job.keep('part', 'trainer.modle')")
    assert said.startswith("Cannot keep trainer.modle") and "Did you mean model?" in said
    assert kernel.value("(gpulab.load(job.keep('part', 'trainer.model')), model)") == ([5], [0])


def test_a_notebooks_own_jobs_are_among_its_runs_and_a_task_takes_a_note(kernel, shared_local):
    shared_local.write("outer.ipynb", notebook_text(tagged("n = 1"), "%%submit\nm = n"))
    kernel.ok("%submit outer.ipynb --as job --wait --sweep n=2")
    kernel.ok("%jobs note {job.id}_0 the best")
    assert kernel.value("list(gpulab.runs(notebook='outer').note)") == ["", "the best"]


def test_uncommitted_changes_are_marked(local):
    def git(*words):
        return local.ok("git", "-c", "user.name=a", "-c", "user.email=a@b", *words)

    def recorded(code="pass"):
        kernel.ok(f"%%submit --as job\n{code}")
        kernel.ok("[t.join() for t in threading.enumerate() if '_mark_if_dirty' in t.name]")
        return kernel.value("gpulab.runs().commit[job.id]")

    local.write("notes.txt", "one"), local.write("n.ipynb", "{}")
    git("init"), git("add", "."), git("commit", "-m", "One")
    commit, kernel = git("rev-parse", "HEAD"), local.kernel()
    local.write("n.ipynb", "{ }"), local.write("never_added.py", "N = 1")
    kernel.ok("import threading; first = None")
    assert recorded() == commit
    kernel.ok("first = job")
    assert recorded("import never_added") == f"{commit}-dirty"
    assert f"{commit[:12]}-dirty" in kernel.ok("%jobs compare first job").said
    local.write("notes.txt", "two")
    assert recorded() == f"{commit}-dirty"


PATCHES = {
    "`fractions.Fraction.__round__ = ...`": """
@functools.wraps(fractions.Fraction.__round__)
def seven(self): return 7
fractions.Fraction.__round__ = seven""",
    "`yaml.add_representer()`": "yaml.add_representer(complex, lambda d, z: d.represent_int(7))",
}


def test_a_model_says_which_patches_it_lacks_and_outlives_retention(local):
    kernel, imports = local.kernel(), "import fractions, functools, yaml"
    for cell in (imports, *PATCHES.values()):
        kernel.ok(cell)
    kernel.ok("""%%submit --as job --wait
def model(): return round(fractions.Fraction(1)), yaml.dump(1j)
plain = [1]""")
    said = kernel.ok("job.keep('patched', 'model')").said
    assert all(label in said for label in PATCHES), said
    assert "not kept" not in kernel.ok("job.keep('plain', 'plain')").said

    local.configure(retention_days=1e-9)
    local.ok("gpulab", "gc")
    assert not local.jobs()[0]["has_data"]
    kernel = local.kernel()
    kernel.ok(imports)
    for label, patch in PATCHES.items():
        assert label in kernel.ok("gpulab.load('patched')").said
        kernel.ok(patch)
        assert label not in kernel.ok("gpulab.load('patched')").said
    assert kernel.value("gpulab.load('patched')()") == (7, "7\n...\n")


def test_a_kernel_in_place_waits_for_its_jobs_after_the_last_cell(local):
    waits = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\n1 / 0"
    cells = LOAD, f"%%submit --as job\n{waits}", "job.id", "open('go', 'w').close()"
    local.environment["GPULAB_IN_PLACE"] = str(local.write("n.ipynb", notebook_text(*cells)))
    kernel = local.kernel(load=False)
    *_, last = map(kernel.ok, cells)
    assert "ended as failed. ZeroDivisionError" in last.said


def check_pruned(kernel):
    assert kernel.value("run.wait(200).value") == "completed"
    assert kernel.value("[run[n].state.value for n in (3, 4)]") == ["completed", "pruned"]
    assert kernel.value("list(run.table().loss)") == [0, 1, 2, 3, 4]


def test_a_command_is_pruned(kernel, shared_local):
    shared_local.write("train.py", REPORTED)
    kernel.ok(f"%submit {SEARCH} -- python train.py")
    check_pruned(kernel)


@pytest.mark.long
def test_a_notebook_is_pruned_and_keeps_its_outputs(slurm):
    slurm.write("n.ipynb", notebook_text(tagged("x = 0.0\nprint('begun')"), REPORTED, "print(1)"))
    (kernel := slurm.kernel()).ok(f"%submit n.ipynb {SEARCH}")
    check_pruned(kernel)
    assert printed(slurm, kernel.value("run.id"), 4) == ["begun\n", "", "KeyboardInterrupt", ""]


@pytest.mark.long
def test_tensorflow_is_pruned(local):
    local.add_to_path(installed("tensorflow", "tensorflow-cpu tensorboard tensorboardX"))
    (kernel := local.kernel()).ok(
        f"%%submit {SEARCH} -o x\nimport tensorflow as tf\n"
        "writer = tf.summary.create_file_writer('logs')"
        + CURVE.format("with writer.as_default(): tf.summary.scalar('loss', task, step)")
    )
    check_pruned(kernel)


@pytest.mark.long
def test_an_images_packages_are_compared(contained):  # noqa: F811
    wheel(contained, "gadget", "1.0"), wheel(contained, "gadget", "2.0")
    kernel = contained.kernel()
    for name, version in (("a", "1.0"), ("b", "2.0")):
        kernel.ok(f"%%submit --as {name} --wait --image {IMAGE} --pip gadget=={version}\nn = 1")
    kernel.ok("%%submit --as here --wait\nn = 1")
    assert "Packages gadget 1.0 2.0" in " ".join(kernel.ok("%jobs compare a b").said.split())
    rows = [line.split() for line in kernel.ok("%jobs compare a here").said.splitlines()]
    assert [row[1] for row in rows if row[:1] == ["lightning"]] == ["–"]
