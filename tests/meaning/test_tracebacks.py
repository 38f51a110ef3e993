"""A job's traceback names the notebook's own cells and lines."""

import re

import pytest
from support.harness import RESET

pytestmark = pytest.mark.slow


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET + "%everywhere rm --all")
    return shared_kernel


def run(kernel, cell):
    """Gives the cell's number too."""
    ran = kernel.run(cell)
    return ran.of_kind("execute_input")[0]["execution_count"], ran


def places(text):
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text)
    return [(int(cell), int(line)) for cell, line in re.findall(r"In\[(\d+)\], line (\d+)", plain)]


def test_frames_are_named_by_their_cells_in_the_job_and_after_a_pull(kernel):
    helpers, _ = run(kernel, "x = 0\ndef helper():\n    return 1 / x")
    first, _ = run(kernel, "\n%%submit --wait\n\ndef made_in_a_job():\n    helper()")
    _, here = run(kernel, "made_in_a_job()")
    assert places(here.traceback)[1:] == [(first, 5), (helpers, 3)]

    second, ran = run(kernel, "%%submit --wait\ny = 1\nz = 2\nmade_in_a_job()")
    assert places(ran.traceback) == [(second, 4), (first, 5), (helpers, 3)]
    assert "----> 4 made_in_a_job()" in ran.traceback and "File" not in ran.traceback


def test_an_everywhere_cell_has_its_own_number(kernel):
    number, _ = run(kernel, "%%everywhere\nimport os\n\nassert 'GPULAB_JOB' not in os.environ")
    assert places(kernel.run("%%submit --wait\nos").stderr) == [(number, 4)]


@pytest.mark.parametrize(
    "code", ["x = (1,\n2]", "x = 1\nreturn x", "if x:\ny = 1", "x = 'a", "if x:\n    y\n  z"]
)
def test_a_syntax_error_reads_as_in_a_plain_cell(kernel, code):
    plain = kernel.run(f"# no job\n\n{code}")
    number, ran = run(kernel, f"%%submit\n\n{code}")
    head, *rest = ran.traceback.splitlines()
    line = int(re.search(r"\d+$", plain.traceback.splitlines()[0])[0])
    assert places(head) == [(number, line)] and ran.error == plain.error
    assert rest == plain.traceback.splitlines()[1:]


def test_no_syntax_error_comes_under_our_frames(kernel, shared_local):
    shared_local.write("bad.py", "x = 1\ny = (")
    script = kernel.run("%submit bad.py").traceback
    assert "bad.py:2" in script and "jupyter_gpu_lab" not in script and "run_code" not in script

    number, ran = run(kernel, "%%submit --wait\nx = 1\neval('1 +')")
    assert ran.error == "SyntaxError" and places(ran.traceback) == [(number, 3)]
    assert "jupyter_gpu_lab" not in ran.traceback and "magics" not in ran.traceback
