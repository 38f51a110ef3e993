"""Kept work, searches, notebooks, models and `runs()` are read from damaged or stale files."""

import json
import sys

import pytest
from support.harness import REPO, eventually
from support.notebooks import notebook_text

pytestmark = [pytest.mark.slow, pytest.mark.long]

ENDLESS = "import time\ntotal = 314\nprint('began')\nwhile True: time.sleep(0.1)"
TRIAL = "total = 314 + k; gpulab.report(loss=total)"
SEARCH = "--search k=0:1 --minimize loss"


@pytest.fixture(scope="module")
def jobs(shared_local, shared_kernel):
    place, kernel = shared_local, shared_kernel
    place.write("whole.ipynb", notebook_text("total = 314"))
    kernel.ok(f"%%submit --as interrupted --tag a\n{ENDLESS}")
    kernel.ok(f"%%submit --as snapshot --time 0:20\n{ENDLESS}")
    kernel.ok(f"%%submit --as search {SEARCH}\n{TRIAL}")
    kernel.ok("%submit whole.ipynb --as notebook")
    eventually(lambda: kernel.value("interrupted.logs()"))
    kernel.ok("interrupted.interrupt()")
    names = ["interrupted", "snapshot", "search", "notebook"]
    kernel.ok(f"for job in [{', '.join(names)}]: job.wait(200)")
    kernel.ok("search[0].keep('kept', 'k'); search.keep('kept', 'total')")
    eventually(lambda: not place.processes())
    return {name: kernel.value(f"{name}.id") for name in names}


@pytest.mark.parametrize("fault", ["damage", "stale"])
def test_a_fault_gives_the_right_answer_or_an_error(shared_local, jobs, fault):
    script = REPO / "tests/faults/looks.py"
    report = json.loads(
        shared_local.ok(sys.executable, script, fault, json.dumps(jobs), timeout=900)
    )
    assert report["answers"].pop("runs") > 5 and set(report["answers"].values()) == {314}
    assert not report["faults"], "\n".join(report["faults"])
