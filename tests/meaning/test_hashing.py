"""Text hashes alike in a notebook and its jobs, or the user is told."""

import pickle

import psutil
import pytest
from support.lab import Server

from jupyter_gpu_lab.state.analysis.needs import analyse
from jupyter_gpu_lab.state.settings import hash_seed

LOOK = "(hash('word'), list(set('abcdefghij')), os.environ.get('PYTHONHASHSEED'))"


@pytest.mark.slow
def test_a_job_hashes_as_the_kernel_started_to(anywhere):
    anywhere.environment["PYTHONHASHSEED"] = "7"
    (kernel := anywhere.kernel()).ok("import os; os.environ['PYTHONHASHSEED'] = '42'")
    assert "hash()" not in kernel.ok(f"%%submit --wait\nseen = {LOOK}").said
    assert kernel.value("seen") == kernel.value(LOOK)


@pytest.mark.slow
def test_with_no_seed_it_warns_and_ranks_and_reruns_agree(local):
    kernel = local.kernel()
    ran = kernel.ok(f"%%submit --wait --nproc-per-node 2 --as run\nimport os; print({LOOK})")
    assert "hash() of text gives other numbers" in ran.stderr and ran.stdout.endswith("None)\n")
    kernel.ok("(again := run.rerun()).wait()")
    assert kernel.value("{run.logs(1), again.logs()}") == {ran.stdout}


@pytest.mark.slow
def test_the_servers_kernels_start_with_a_seed(local):
    server = Server(local)
    server.request("api/kernels", "POST", body={})
    family = psutil.Process(server.process.pid).children()
    (kernel,) = [each for each in family if "ipykernel_launcher" in each.cmdline()]
    assert int(kernel.environ()["PYTHONHASHSEED"]) > 0


@pytest.mark.parametrize(
    ("cell", "is_warned"),
    [
        ("index = {c: n for n, c in enumerate(items)}", True),
        ("for each in items: pass", True),
        ("def f(): return dict(zip(scores, items))", True),
        ("''.join(items)", True),
        ("first = items.pop()", True),
        ("[w for w in text if w not in items]", False),
        ("n, order = len(items), sorted(items); items.add(1)", False),
    ],
)
def test_a_set_that_may_change_its_order_is_named_if_the_cell_goes_through_it(cell, is_warned):
    needs, shrunk = analyse(cell, str), set(range(100))
    for n in range(90):
        shrunk.remove(n)
    assert list(pickle.loads(pickle.dumps(shrunk))) != list(shrunk)
    for items in (shrunk, {object(), object()}):
        assert ("'items'" in "".join(hash_seed.warnings_for(needs, {"items": items}))) == is_warned
    assert not hash_seed.warnings_for(needs, {"items": {1, 2, 3}})
