"""Hints work when they are pasted, and a doubtful amount of memory gets a word."""

import pytest
from support.harness import RESET

pytestmark = pytest.mark.slow

IN_MIB = "16 with no unit is 16 MiB. For 16 GiB, write 16G."
UNTIL_SAMPLED = """
import glob, os, time
while not glob.glob(os.path.dirname(os.environ["GPULAB_CHECKPOINTS"]) + "/0/latest-*.json"):
    time.sleep(0.1)
"""


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET)
    return shared_kernel


def hint_in(message):
    return message.strip().rpartition(": ")[2]


@pytest.mark.parametrize("held", [True, False])
def test_a_pasted_hint_works(kernel, shared_local, held):
    """In a notebook that has imported nothing, with and without a variable for the job."""

    def submit(cell):
        kernel.ok(f"%%submit --as run {cell}")
        job = kernel.value("run.id")
        kernel.ok("run.wait()" if held else "run.wait(); del run")
        return job

    kernel.ok("x = 0")
    job = submit("\nx += 1")
    kernel.ok("x = 5")
    kernel.ok(hint_in(kernel.refused(f"%jobs pull {job}")))
    assert kernel.value("x") == 1
    kernel.ok("x = 6")
    kernel.ok(hint_in(kernel.refused(f"%jobs pull {job}. x")))  # with the stop of its sentence
    assert kernel.value("x") == 1

    sweep = submit("--sweep n=7,8\nx = n")
    reminder = kernel.ok("x").stderr.strip().rpartition("such as ")[2]
    assert hint_in(kernel.refused(f"%jobs pull {sweep}")) == reminder
    kernel.ok(reminder)
    assert kernel.value("x") == 7


def test_an_error_has_its_own_line_above_the_usage(kernel):
    said = kernel.run(f"%%submit --wait{UNTIL_SAMPLED}1 / 0").said
    assert "ZeroDivisionError: division by zero\nPeak RAM" in said


def test_memory_with_no_unit_gets_a_word_at_every_door(kernel, shared_local):
    shared_local.write("job.sh", "#SBATCH --mem=16\ntrue")
    shared_local.write("each.sh", "#SBATCH --mem-per-cpu=16\ntrue")
    for line in ("--mem 16 true", "--mem-per-cpu=16 true", "--template sbatch job.sh"):
        assert IN_MIB in kernel.ok(f"%submit --dry-run {line}").said
    assert IN_MIB in kernel.ok("%submit --dry-run --template sbatch each.sh").said
    for line in ("--mem 16M true", "--mem 16 G true", "--mem 4G --template sbatch job.sh"):
        assert "no unit" not in kernel.ok(f"%submit --dry-run {line}").said

    ran = kernel.ok("from jupyter_gpu_lab import submit; run = submit(int, mem=16); run.wait()")
    assert IN_MIB in ran.stderr
    assert IN_MIB in kernel.ok("run.rerun(mem=16).wait()").stderr
    assert IN_MIB in shared_local.gpulab("submit", "--wait", "--mem=16", "true").stderr
