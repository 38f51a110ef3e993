"""A search from a laptop."""

import pytest
from jobs.test_search import LEVEL

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_its_table_and_its_best_trial_come_back(bed):
    bed.server.connect()
    kernel = bed.laptop.kernel()
    line = "--ssh server --search n=1:99 --trials 6 --max-parallel 1 --minimize loss"
    kernel.ok(f"""%%submit --as run --wait {line}
import os
from jupyter_gpu_lab import report
{LEVEL}
for step in range(10):
    report(loss=level)
""")
    rows = kernel.value("run.table().fillna('').to_dict('list')")
    assert rows["state"] == [*["completed"] * 4, "pruned", "completed"]
    assert kernel.value("(n, level)") == (rows["n"][5], 1)
    kernel.ok("again = run[0].rerun(); again.wait(120)")
    assert kernel.value("again.result()['n']") == rows["n"][0]
    kernel.kill()
