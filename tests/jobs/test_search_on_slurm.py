"""A search under a limit on queued jobs, in an image, and before another job."""

import pytest
from jobs.test_sites import limited  # noqa: F401
from jobs.test_software import IMAGE, contained  # noqa: F401
from support.searching import search_with_a_killed_trial

pytestmark = pytest.mark.slow


@pytest.mark.xdist_group("limited")
def test_it_goes_on_over_the_limit_on_queued_jobs(limited):  # noqa: F811
    search_with_a_killed_trial(limited, 10, "--mem 300M")


@pytest.mark.long
def test_an_image_needs_no_optuna(contained):  # noqa: F811
    kernel = contained.kernel()
    line = f"--image {IMAGE} --search n=1:99 --trials 5 --maximize acc"
    kernel.ok(f"""%%submit --as run --wait {line} --max-parallel 1
import importlib.util, os
from jupyter_gpu_lab import report
assert importlib.util.find_spec("optuna") is None
for step in range(5):
    report(acc=-int(os.environ["GPULAB_TASK"]))
""")
    assert kernel.value("list(run.table().state)") == [*["completed"] * 4, "pruned"]


def test_the_next_job_starts_from_the_best_trial(anywhere):
    kernel = anywhere.kernel()
    kernel.ok("items = []")
    kernel.ok("""%%submit --as run --search n=0:2 --maximize score
import os, time
while "go" not in os.listdir(): time.sleep(0.1)
assert n != 2
items.append(n); score = n
""")
    kernel.ok("%%submit --as later --after run\nprint(n, items)")
    anywhere.write("go", "")
    assert kernel.value("(later.wait(200).value, later.logs())") == ("completed", "1 [1]\n")
    kernel.ok("later.pull()")
    assert kernel.value("(n, items)") == (1, [1])
    assert kernel.ok("%%submit --after run --wait\nprint(score)").stdout == "1\n"
