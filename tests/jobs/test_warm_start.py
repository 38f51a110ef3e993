"""Cells in an allocation are forked from a warm process, and mean what they do in a new one."""

import os
import signal

import psutil
import pytest
from conftest import open_workspace
from support.cases import CASES, first_difference, read_cases, run_plainly
from support.harness import RESET, eventually

pytestmark = pytest.mark.slow

SERVER = "jupyter_gpu_lab.runner.warm.server"
# The id of the warm process that the cell was forked from, or None.
FORKED_FROM = f"""
import psutil
forked_from = None
for each in psutil.Process().parents():
    if {SERVER!r} in each.cmdline():
        forked_from = each.pid
del each
"""
# A library of the test's own, under a name that is imported ahead. It notes who imported it.
LIBRARY = """
import os, random
PID, SETTING, own_generator = os.getpid(), os.environ.get("SETTING"), random.Random()
try:
    import optional_part
except ImportError:
    optional_part = None
"""
ASK_LIBRARY = "import os, scipy\nwas_ahead = scipy.PID != os.getpid()\n"


def submit(kernel, code, options=""):
    return kernel.ok(f"%%submit --wait {options}\n{code}")


def forked_from(kernel, code="", options=""):
    submit(kernel, code + FORKED_FROM, options)
    return kernel.value("forked_from")


def warm_processes(workspace):
    found = psutil.process_iter(["cmdline"])
    commands = {each: " ".join(each.info["cmdline"] or ()) for each in found}
    return [
        each for each, words in commands.items() if SERVER in words and f"{workspace.home}" in words
    ]


@pytest.fixture(scope="module")
def allocated(shared_local):
    kernel = shared_local.kernel()
    kernel.ok("%alloc --time 30 --wait")
    return kernel


@pytest.fixture
def kernel(allocated):
    allocated.ok(RESET)
    return allocated


@pytest.fixture
def install(kernel, shared_local):
    """Installs a file for the notebook and its jobs. The library is there, and is imported."""
    folder = f"lib-{os.urandom(4).hex()}/site-packages"

    def write(name, text):
        shared_local.write(f"{folder}/{name}", text)

    write("scipy.py", LIBRARY)
    kernel.ok(f"import sys; sys.path.insert(0, {str(shared_local.cwd / folder)!r}); import scipy")
    yield write
    kernel.ok("import sys; del sys.path[0], sys.modules['scipy']")


def test_a_cell_leaves_nothing_for_the_next(kernel, install):
    code = ASK_LIBRARY + "seen = hasattr(scipy, 'mark'); vars(scipy).update(mark=1)\n"
    code += "drawn = scipy.own_generator.random(); hashed = hash('text')\n"
    first, drawn = forked_from(kernel, code), kernel.value("drawn")
    hashed = kernel.value("hashed")
    assert first and forked_from(kernel, code) == first
    assert kernel.value("(was_ahead, seen)") == (True, False)
    assert kernel.value("drawn") != drawn
    assert not forked_from(kernel, "hashed = hash('text')", "--queue")
    assert kernel.value("hashed") == hashed


def test_imports_see_the_variables_of_their_own_job(kernel, install):
    code = ASK_LIBRARY + "print(was_ahead, scipy.SETTING)"
    assert submit(kernel, code, "--env SETTING=option").stdout == "True option\n"
    kernel.ok("%env SETTING=notebook")
    assert submit(kernel, code).stdout == "True notebook\n"
    kernel.ok("import os; del os.environ['SETTING']")
    code = "import os\nos.environ['SETTING'] = 'cell'\n" + code + "\ndel os.environ['SETTING']"
    assert submit(kernel, code).stdout == "False cell\n"


def test_what_is_installed_meanwhile_is_imported(kernel, install):
    code = ASK_LIBRARY + "print(was_ahead, bool(scipy.optional_part), hasattr(scipy, 'NEW'))"
    assert submit(kernel, code).stdout == "True False False\n"
    install("optional_part.py", "")
    assert submit(kernel, code).stdout == "True True False\n"
    install("scipy.py", LIBRARY + "NEW = 1")
    assert submit(kernel, code).stdout == "True True True\n"


def test_so_is_what_is_installed_while_a_job_waits(kernel, install, shared_local):
    code = "import os, time\nwhile not os.path.exists('installed'): time.sleep(0.05)"
    kernel.ok(f"%%submit --as first\n{code}")
    kernel.ok("%%submit --as second --after first\nimport scipy\nis_new = hasattr(scipy, 'NEW')")
    eventually((shared_local.home / "jobs" / kernel.value("second.id") / "host.json").exists)
    install("scipy.py", LIBRARY + "NEW = 1")
    shared_local.write("installed", "")
    assert kernel.value("second.wait() and second.result()['is_new']")


def test_a_module_of_the_users_is_never_imported_ahead(kernel, install, shared_local):
    code = ASK_LIBRARY + "print(was_ahead, bool(scipy.optional_part))"
    assert submit(kernel, code).stdout == "True False\n"
    own = shared_local.write("optional_part.py", "")
    assert submit(kernel, code).stdout == "False True\n"
    own.unlink()


@pytest.mark.parametrize(
    "at_import",
    [
        "import _thread, time; _thread.start_new_thread(time.sleep, (99,))",
        "driver = open('/dev/zero')",
        "gpus = os.environ.get('CUDA_VISIBLE_DEVICES')",
        "import IPython; shell = IPython.get_ipython()",
    ],
)
def test_an_import_that_cannot_be_forked_is_left_to_the_job(kernel, install, at_import):
    install("scipy.py", LIBRARY + at_import)
    assert forked_from(kernel, ASK_LIBRARY)
    assert not kernel.value("was_ahead")


def test_the_process_is_like_a_new_one(kernel):
    code = """import os, sys
status = [l for l in open('/proc/self/status') if l.startswith(('SigBlk', 'SigIgn', 'SigCgt', 'Umask'))]
variables = {n: v for n, v in os.environ.items() if not n.startswith('GPULAB_')}
variables.pop('CUDA_VISIBLE_DEVICES', None)
print(status, sorted(variables.items()), sys.path, sys.argv, sys.flags, os.getcwd(), sep='\\n')
print(sys.stdin.read(), sorted({'numpy', 'torch', 'multiprocessing'} & sys.modules.keys()))
del status, variables"""
    assert submit(kernel, code).stdout == submit(kernel, code, "--queue").stdout


def test_ranks_start_anew(kernel):
    assert not forked_from(kernel, options="--nproc-per-node 2")


def test_multiprocessing_knows_the_cells_main(kernel, install):
    install("scipy.py", LIBRARY + "import multiprocessing")
    code = (
        "import sys\nclass Point: ...\nprint(was_ahead, sys.modules['__mp_main__'].Point is Point)"
    )
    assert submit(kernel, ASK_LIBRARY + code).stdout == "True True\n"


def test_a_job_outlives_its_warm_process_and_can_be_cancelled(kernel, shared_local):
    code = "import os, pathlib, subprocess\nchild = subprocess.Popen(['sleep', '600'])\n"
    kernel.ok(
        f"%%submit --as job\n{code}pathlib.Path('child').write_text(str(child.pid)); child.wait()"
    )
    note = shared_local.cwd / "child"
    child = psutil.Process(int(eventually(lambda: note.exists() and note.read_text())))
    lost = [each for each in child.parents() if SERVER in each.cmdline()][-1]
    lost.send_signal(signal.SIGKILL)
    assert forked_from(kernel) not in (None, lost.pid)
    assert kernel.value("str(job.state)") == "running"
    kernel.ok("job.cancel(); job.wait()")
    assert kernel.value("str(job.state)") == "cancelled"
    eventually(lambda: not child.is_running())


def test_a_crash_is_named(kernel):
    assert "SIGSEGV" in kernel.run("%%submit --wait\nimport ctypes; ctypes.string_at(0)").evalue
    assert forked_from(kernel)


def test_on_slurm_it_sleeps_and_ends_with_the_allocation(slurm):
    kernel = slurm.kernel()
    kernel.ok("%alloc --gpus 2 --time 10 --wait")
    code = "import os\ngpus = os.environ['CUDA_VISIBLE_DEVICES']\n"
    warm = psutil.Process(forked_from(kernel, code, "--gpus 1"))
    assert len(kernel.value("gpus").split(",")) == 1
    assert forked_from(kernel, code, "--gpus 2") == warm.pid
    assert len(kernel.value("gpus").split(",")) == 2
    eventually(lambda: not warm.children())
    before = warm.num_ctx_switches()
    kernel.ok("%%submit --wait --queue\npass")
    assert warm.num_ctx_switches() == before
    assert not any(each.laddr for each in warm.net_connections("all"))
    kernel.ok("%alloc release")
    eventually(lambda: not warm_processes(slurm))


@pytest.fixture(scope="module")
def pair(request):
    for one in open_workspace(request, "local"):
        for other in open_workspace(request, "local"):
            del one.environment["PYTHONPATH"], other.environment["PYTHONPATH"]
            del other.environment["OMP_NUM_THREADS"], one.environment["OMP_NUM_THREADS"]
            plain, submitting = one.kernel(), other.kernel()
            submitting.ok("%alloc --time 60 --wait")
            yield plain, submitting


@pytest.mark.long
@pytest.mark.parametrize("case", list(read_cases(CASES)), ids=str)
def test_same_as_plain(pair, case):
    plain, submitting = pair
    for each in pair:
        each.ok(RESET)
    difference = first_difference(case, submitting, run_plainly(case, plain))
    assert not difference, str(difference)


@pytest.mark.long
@pytest.mark.parametrize("library", ["numpy", "torch", "torch._dynamo", "pandas", "sklearn"])
def test_real_libraries_are_imported_ahead(pair, library):
    _, kernel = pair
    kernel.ok(f"{RESET}import {library}")
    code = f"import {library}, gc, sys\noptim = vars(sys.modules[{library!r}])\n"
    code += "print(any(each is optim for each in gc.get_objects())); del optim"
    assert submit(kernel, code).stdout == "False\n"  # what was imported ahead is frozen
