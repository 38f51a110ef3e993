"""What a job's ranks hold in parts comes back whole. Each is compared with one process's run."""

import pytest
from support.harness import RESET

pytestmark = pytest.mark.slow

TWO = "%%submit --nproc-per-node 2 --wait --as run\n"
FOUR = "%%submit --nproc-per-node 4 --wait --as run\n"
EARLIER_CELLS = """
import copy, os, torch, torch.distributed as dist
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(24, 5), torch.randn(24, 3)

def new_net():
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 7), nn.Tanh(), nn.Linear(7, 3))

def train(model, optimizer, rows=slice(None), steps=3):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x[rows]), y[rows])
        loss.backward()
        optimizer.step()
    return loss

def mine():
    return slice(dist.get_rank(), None, dist.get_world_size())

def adam(model):
    return torch.optim.Adam(model.parameters(), 0.05)

def gap(first, second):
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    return max(max((a - b).abs().max().item(), (a.grad - b.grad).abs().max().item()) for a, b in pairs)

net = new_net()
original, weights, alone = net, list(net.parameters()), copy.deepcopy(net)
untrained = copy.deepcopy(net)
steps = adam(alone)
train(alone, steps)
"""
FULLY_SHARD = """
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo")
fully_shard(net[0]); fully_shard(net)
optimizer = adam(net)
loss = train(net, optimizer, mine())
"""
FSDP1 = """
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
dist.init_process_group("gloo")
net = FSDP(net, device_id=torch.device("cpu"), %s)
optimizer = adam(net)
loss = train(net, optimizer, mine())
"""
TENSOR_PARALLEL = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
mesh = init_device_mesh("cpu", (2,))
parallelize_module(net, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
optimizer = adam(net)
loss = train(net, optimizer)
"""
ZERO = """
from torch.distributed.optim import ZeroRedundancyOptimizer
dist.init_process_group("gloo")
net = nn.parallel.DistributedDataParallel(net)
optimizer = ZeroRedundancyOptimizer(net.parameters(), torch.optim.Adam, lr=0.05)
loss = train(net, optimizer, mine())
"""
TWO_DIMENSIONS = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
parallelize_module(net, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
fully_shard(net, mesh=mesh["dp"])
optimizer = torch.optim.Adam(net.parameters(), 0.05, foreach=False)
loss = train(net, optimizer, slice(mesh["dp"].get_local_rank(), None, 2))
"""
HYBRID = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
fully_shard(net, mesh=init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards")))
optimizer = adam(net)
loss = train(net, optimizer, mine())
"""
END = "dist.destroy_process_group()"
long = pytest.mark.long


@pytest.fixture
def kernel(torch_kernel):
    torch_kernel.ok(RESET + "import jupyter_gpu_lab as gpulab")
    torch_kernel.ok(EARLIER_CELLS)
    return torch_kernel


def check_whole(kernel):
    """The notebook's own objects are trained, and go on as one process's do."""
    assert kernel.value("net is original and type(net) is nn.Sequential")
    assert kernel.value("all(a is b for a, b in zip(net.parameters(), weights, strict=True))")
    assert kernel.value(
        "[vars(each).keys() for each in net.modules()] == [vars(each).keys() for each in alone.modules()]"
    )
    assert kernel.value("gap(net, alone)") < 1e-5
    kernel.ok(
        "train(net, optimizer); train(alone, steps); copy.deepcopy(net).load_state_dict(net.state_dict())"
    )
    assert kernel.value("gap(net, alone)") < 1e-4


@pytest.mark.parametrize(
    "cell",
    [
        pytest.param(TWO + FULLY_SHARD, id="fully_shard"),
        pytest.param(
            TWO + FSDP1 % "auto_wrap_policy=ModuleWrapPolicy([nn.Linear])", id="FSDP1", marks=long
        ),
        pytest.param(TWO + FSDP1 % "use_orig_params=True", id="FSDP1 keeping", marks=long),
        pytest.param(
            TWO + FSDP1 % "sharding_strategy=torch.distributed.fsdp.ShardingStrategy.NO_SHARD",
            id="FSDP1 whole",
            marks=long,
        ),
        pytest.param(TWO + TENSOR_PARALLEL, id="tensor parallel", marks=long),
        pytest.param(TWO + ZERO, id="ZeRO", marks=long),
        pytest.param("%%submit --wait --as run\n" + FULLY_SHARD, id="one rank", marks=long),
        pytest.param(FOUR + TWO_DIMENSIONS, id="two dimensions", marks=long),
        pytest.param(FOUR + HYBRID, id="hybrid", marks=long),
    ],
)
def test_a_sharded_model_and_its_optimizer_come_back_whole(kernel, cell):
    ran = kernel.ok(cell + END)
    assert "Could not" not in ran.said
    assert kernel.value("gap(run.result()['net'], alone)") < 1e-5
    check_whole(kernel)


@long
def test_it_can_be_sharded_again_and_another_job_can_come_after(kernel):
    kernel.ok(TWO + FULLY_SHARD)
    ran = kernel.ok(TWO.replace("--wait", "") + FULLY_SHARD)
    assert "differed" not in ran.said
    kernel.ok("%%submit --after run --wait\ntrain(net, optimizer);")
    kernel.ok("steps = adam(alone); train(alone, steps, steps=6)")
    check_whole(kernel)


@long
def test_dtensors_and_one_that_the_ranks_name_differently(kernel):
    kernel.ok("table, older = torch.arange(35.0).view(7, 5), 'as it was'")
    ran = kernel.ok(f"""{TWO}from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
mesh = init_device_mesh("cpu", (2,))
def split(*placements): return distribute_tensor(table, mesh, placements)
held = {{"rows": split(Shard(0)), "others": [split(Shard(1)), split(Replicate()), split(Shard(0)).full_tensor()]}}
one = distribute_tensor(table[:1], mesh, [Shard(0)])
total, largest = held["rows"].sum(), held["rows"].max()
norm = torch.linalg.vector_norm(held["rows"])
stray = split(Shard(0)) * 2
if dist.get_rank() == 0: first, older, both = stray, stray, [stray, held]
else: second = stray
del stray
""")
    every = "[held['rows'], *held['others']]"
    assert (
        kernel.value(f"[type(t) is torch.Tensor and t.equal(table) for t in {every}]") == [True] * 4
    )
    assert kernel.value("one.equal(table[:1]) and run.result(rank=1)['one'].equal(one)")
    assert kernel.value("(total.item(), largest.item())") == (595, 34)
    assert kernel.value("abs(norm - table.norm()).item()") < 1e-3
    assert kernel.value("(older, 'first' in dir(), 'both' in dir())") == ("as it was", False, False)
    for name in ("'first'", "'both'", "the changes to older"):
        assert f"Could not bring back {name} (it is sharded, and not every rank has" in ran.said


@long
@pytest.mark.parametrize(
    "ending",
    [
        "if dist.get_rank(): raise KeyError('only here')",
        "if dist.get_rank(): __import__('time').sleep(3); os._exit(1)",
        "if not dist.get_rank(): raise KeyError('only here')\n__import__('time').sleep(600)",
    ],
    ids=["another raises", "another dies", "the first raises"],
)
def test_after_a_ranks_failure_the_notebooks_model_is_untouched(kernel, ending):
    kernel.ok("net.register_buffer('passes', torch.zeros(3)); log, epoch = [], torch.zeros(2)")
    ran = kernel.run(
        f"{TWO}{FULLY_SHARD}net.passes += 1; net.eval(); epoch += 1; log.append(1)\n{ending}"
    )
    assert ran.error and "Could not bring back the changes to net (it is sharded" in ran.said
    assert kernel.value("(log, epoch.tolist(), 'optimizer' in dir())") == ([1], [1, 1], False)
    assert kernel.value("(net is original, net.training, net.passes.sum().item())") == (
        True,
        True,
        0,
    )
    assert kernel.value("net(x).equal(untrained(x))")


@long
def test_an_error_on_all_ranks_alike_keeps_the_training(kernel):
    assert kernel.run(TWO + FULLY_SHARD + "a_typo").error == "NameError"
    check_whole(kernel)


@long
def test_a_model_made_in_the_cell_and_left_in_the_midst_of_things(kernel):
    """Tied weights, low precision, a state dict, and a forward pass with no backward one."""
    ran = kernel.ok(f"""{TWO}from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
dist.init_process_group("gloo")
def tied():
    torch.manual_seed(1)
    made = nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5)); made[1].weight = made[0].weight
    return made
fresh = fully_shard(tied(), mp_policy=MixedPrecisionPolicy(torch.bfloat16))
saved = fresh.state_dict()
pending = fresh(x).sum()
""")
    assert "Could not" not in ran.said
    assert kernel.value("fresh[0].weight is fresh[1].weight and fresh(x).equal(tied()(x))")
    assert kernel.value("all(saved[k].equal(v) for k, v in tied().state_dict().items())")


@long
def test_only_the_model_is_pulled_and_a_new_kernel_gets_the_rest(kernel, shared_local):
    kernel.ok(TWO.replace("--wait", "") + FULLY_SHARD + END)
    kernel.ok("run.wait(); run.pull('net')")
    assert kernel.value("(gap(net, alone) < 1e-5, 'optimizer' in dir())") == (True, False)
    other = shared_local.kernel()
    other.ok(f"gpulab.get_job({kernel.value('run.id')!r}).pull()")
    assert other.value("net[0].weight.tolist()") == kernel.value("net[0].weight.tolist()")
    assert other.value("optimizer.state[net[0].weight]['exp_avg'].shape == (8, 5)")


@long
def test_batch_norms_statistics_earn_no_warning_but_a_ranks_own_model_does(kernel):
    kernel.ok("normed = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3))")
    kernel.ok(f"""{TWO}dist.init_process_group("gloo")
train(nn.parallel.DistributedDataParallel(normed), adam(normed), mine())
train(net, adam(net), mine());
""")
    said = kernel.ok("%%submit --nproc-per-node 2 --dry-run\nnormed, net").said
    assert "'net' differed by rank" in said and "'normed'" not in said


@long
def test_a_jax_array_over_two_processes(local):
    kernel = local.kernel()
    ran = kernel.ok(f"""{TWO}import os, jax, numpy as np
address = f"{{os.environ['MASTER_ADDR']}}:{{os.environ['MASTER_PORT']}}"
jax.distributed.initialize(address, 2, int(os.environ["RANK"]), coordinator_bind_address=address)
def spread(values):
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))
    return jax.make_array_from_callback(values.shape, rows, values.__getitem__)
weights = {{"w": spread(np.arange(8.0).reshape(4, 2)) * 2}}
""")
    assert "Could not" not in ran.said
    assert kernel.value("weights['w'].ravel().tolist()") == list(range(0, 16, 2))


@long
def test_torchs_generators_part_unless_they_were_seeded(kernel):
    draw = "v = [torch.rand(1, generator=each).item() for each in (None, loose, fixed)]"
    kernel.ok("loose, fixed = torch.Generator(), torch.Generator().manual_seed(1); loose.seed();")
    for seeding, is_alike in (("torch.seed()", False), ("torch.manual_seed(5)", True)):
        kernel.ok(seeding)
        kernel.ok(TWO.replace("--wait --as run", "") + "pass")  # moves the notebook's stream on
        kernel.ok(TWO + draw)
        first, second = kernel.value("[run.result(rank=n)['v'] for n in (0, 1)]")
        assert [a == b for a, b in zip(first, second, strict=True)] == [is_alike, False, True]


@long
def test_a_model_with_no_weights_yet_that_is_checkpointed_and_compiled(kernel):
    kernel.ok("with torch.device('meta'): empty = new_net()\nfirst = empty[0].weight")
    ran = kernel.ok(f"""{TWO}from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_tensor
dist.init_process_group("gloo")
empty[2] = checkpoint_wrapper(empty[2])
fully_shard([empty[0], empty[4]]); fully_shard(empty).to_empty(device="cpu")
with torch.no_grad():
    for ours, theirs in zip(empty.parameters(), net.parameters()):
        ours.copy_(distribute_tensor(theirs.detach(), ours.device_mesh, ours.placements))
train(empty, adam(empty), mine())
norm = nn.utils.clip_grad_norm_(empty.parameters(), 100.0)
compiled = torch.compile(empty, backend="eager")
""")
    assert "Could not" not in ran.said
    assert kernel.value("empty[0].weight is first and gap(empty, alone) < 1e-5")
    assert (
        kernel.value("abs(norm - nn.utils.clip_grad_norm_(alone.parameters(), 100.0)).item()")
        < 1e-5
    )
    assert kernel.value("(compiled(x) - alone(x)).abs().max().item()") < 1e-5


@long
def test_fsdp1_with_the_notebooks_optimizer_and_a_sharded_state_dict(kernel):
    kernel.ok("optimizer = adam(net); schedule = torch.optim.lr_scheduler.StepLR(optimizer, 9)")
    ran = kernel.ok(f"""{TWO}from torch.distributed.fsdp import FullyShardedDataParallel as FSDP, StateDictType
dist.init_process_group("gloo")
wrapped = FSDP(net, device_id=torch.device("cpu"), use_orig_params=True)
train(wrapped, optimizer, mine()); schedule.step()
with FSDP.state_dict_type(wrapped, StateDictType.SHARDED_STATE_DICT): saved = wrapped.state_dict()
""")
    assert "Could not" not in ran.said
    assert kernel.value("wrapped is net and schedule.optimizer is optimizer")
    assert kernel.value("all(saved[k].equal(v) for k, v in net.state_dict().items())")
    check_whole(kernel)


@long
def test_a_function_returns_a_zero_optimizer_with_its_schedule(kernel):
    kernel.ok("""
def work():
    from torch.distributed.optim import ZeroRedundancyOptimizer
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(net)
    optimizer = ZeroRedundancyOptimizer(net.parameters(), torch.optim.Adam, parameters_as_bucket_view=True, lr=0.05)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    train(model, optimizer, mine()); schedule.step()
    return model, optimizer, schedule
job = gpulab.submit(work, nproc_per_node=2, wait=True)
model, optimizer, schedule = job.result()
train(model, optimizer); schedule.step()
steps.param_groups[0]["lr"] = 0.025; train(alone, steps)
""")
    assert kernel.value("(type(optimizer).__name__, schedule.get_last_lr())") == ("Adam", [0.0125])
    assert kernel.value("gap(model, alone)") < 1e-4


@long
def test_sharding_that_cannot_be_undone_is_named(kernel):
    ran = kernel.ok(f"""{TWO}from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
mesh, done = init_device_mesh("cpu", (2,)), True
uneven = DTensor.from_local(x[: 1 + 2 * dist.get_rank()], mesh, [Shard(0)], shape=(4, 5), stride=(5, 1))
train(net, adam(net))
net[0].weight.data = torch.empty(0)
""")
    assert "the changes to net (a library has taken its weights" in ran.said
    assert "'uneven' (it could not be made whole" in ran.said
    assert kernel.value("done and net(x).equal(untrained(x))")
