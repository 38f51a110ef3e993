"""A kernel and a server that have nothing of Linux's, and values from another kind of machine."""

import pytest
from support import second_device
from support.harness import eventually
from support.lab import Server
from support.not_linux import take_linux_from

pytestmark = pytest.mark.slow


def test_a_long_double_is_refused_by_another_kind_of_processor(shared_kernel):
    shared_kernel.ok("import numpy as np\nthird = np.array([1], np.longdouble) / 3")
    shared_kernel.ok("%%submit --wait\nthird *= 3; one = np.clongdouble(third[0])")
    assert shared_kernel.value("(third.dtype.char, complex(one))") == ("g", 1)
    as_on_arm = (
        "np.finfo = lambda kind: types.SimpleNamespace(nmant=112 if kind is np.longdouble else 52)"
    )
    shared_kernel.ok(f"import types; finfo = np.finfo; {as_on_arm}")
    ran = shared_kernel.run("%%submit --wait\nprint(third)")
    shared_kernel.ok("np.finfo = finfo")
    assert ran.error and ".astype(float)" in ran.said and not ran.stdout


@pytest.mark.long
def test_a_model_stays_on_a_device_that_only_the_notebook_has(local):
    """As one on a Mac's `mps` does."""
    second_device.add_to(local)
    local.environment["CUDA_VISIBLE_DEVICES"] = "0"
    kernel = local.kernel()
    kernel.ok("""import torch
device = "npu" if torch.npu.is_available() else "cpu"
model = torch.nn.Linear(2, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
x = torch.ones(3, 2).to(device)
def step():
    optimizer.zero_grad(); model(x).sum().backward(); optimizer.step()
before = model.bias.item()""")
    ran = kernel.ok("%%submit --wait\nprint(device); step(); y = model(x).detach()")
    assert ran.stdout == "cpu\n"
    assert kernel.value("before - model.bias.item()") == pytest.approx(0.3)
    kernel.ok("step()")
    kernel.ok("%%submit --wait\nstep()")
    assert kernel.value("before - model.bias.item()") == pytest.approx(0.3 + 0.57 + 0.813)
    assert kernel.value("[each.device.type for each in (x, y, model.bias)]") == ["npu"] * 3


def test_without_linux_the_views_work_and_a_local_job_is_refused(local):
    take_linux_from(local)
    server = Server(local)
    assert server.api("cluster")["partitions"] and server.api("jobs")["jobs"] == []
    eventually(lambda: server.request("gpulab/tensorboard/data/runs") == (200, []))
    kernel = local.kernel()
    assert "no GPU in this session" in kernel.ok("view = %gpus\nview").said
    assert kernel.value("view.data['nodes'][0]['ram']") > 0
    assert "gpulab connect HOST" in kernel.refused("%%submit\nx = 1")
