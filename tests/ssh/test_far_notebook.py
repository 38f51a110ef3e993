"""A whole notebook, submitted from a laptop."""

import pytest
from support.notebooks import LOAD, notebook_text, printed, tagged

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_it_runs_on_the_host_and_its_copy_comes_back(bed):
    bed.cluster.connect()
    inner = "%%submit --ssh cluster\nimport socket\nwhere = socket.gethostname() * n"
    cells = [LOAD, tagged("n = 1"), inner, "print(where)", "%submit n.ipynb --ssh cluster"]
    bed.laptop.write("n.ipynb", notebook_text(*cells))
    kernel = bed.laptop.kernel()
    kernel.ok("%submit n.ipynb --set n=2 --ssh cluster --wait --as job")
    *_, where, last = printed(bed.laptop, kernel.value("job.id"))
    assert where in ("node1node1\n", "node2node2\n") and "passed over" in last
    assert kernel.value("job.result()['n']") == 2
