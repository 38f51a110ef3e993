"""Training that is stopped or peeked at. The same steps run on the cluster, on NFS and in an image.

`options` are more of `%%submit`'s.
"""

from functools import partial

from support import inspecting, notifications
from support.harness import RESET, eventually

EARLIER_CELLS = """
import copy, itertools, os, random, time, torch, torch.distributed as dist
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)
x = torch.randn(256, 8)
y = (x @ torch.randn(8, 4)).argmax(1)
model = original = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 4))
untrained = copy.deepcopy(model)

def score(model):
    return (copy.deepcopy(model).eval()(x).argmax(1) == y).float().mean().item()

def one_step(model, optimizer):
    rows = torch.tensor(random.sample(range(len(x)), 64))
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x[rows]), y[rows])
    loss.backward()
    optimizer.step()
    return loss
"""
DDP = "parallel = nn.parallel.DistributedDataParallel(model)"
ENDLESS = """
dist.init_process_group("gloo")
{spread}
optimizer = Adam(parallel.parameters(), 0.05)
for step in itertools.count():
    loss = one_step(parallel, optimizer)
    if step == 40:
        print("learned")
    time.sleep(0.25 * (step > 40))
"""
# It trains until the file `last` names a step. The second run finds that file, and stops there too.
UNTIL_TOLD = """
dist.init_process_group("gloo")
{spread}
optimizer = Adam(parallel.parameters(), 0.05)
torch.manual_seed(dist.get_rank()); random.seed(dist.get_rank())
last = torch.tensor(10**9)
for step in itertools.count():
    loss = one_step(parallel, optimizer)
    if step == 0:
        print("began")
    if dist.get_rank() == 0 and "last" in os.listdir():
        last.fill_(int(open("last").read() or step))
    dist.broadcast(last, 0)
    if step >= last:
        break
    time.sleep(0 if last < 10**9 else 0.1)
"""


def start_training(kernel, options, spread=DDP):
    kernel.ok(EARLIER_CELLS)
    kernel.ok(f"%%submit --as run {options}" + ENDLESS.format(spread=spread))
    eventually(lambda: "learned" in kernel.value("run.logs()"), 300)


def check_trained(kernel, state):
    """The notebook's own model has learned, and its optimizer is of the same step."""
    assert kernel.value("run.wait(400).value") == state, kernel.value("run.logs()")
    said = kernel.ok("run.pull()").said
    assert f"ended as {state}. These are its variables from" in said and ", line " in said
    assert "Could not" not in said
    assert kernel.value("model is original")
    assert kernel.value("score(model)") > 0.8 > 0.5 > kernel.value("score(untrained)")
    steps = kernel.value("{each['step'].item() for each in optimizer.state.values()}")
    step = kernel.value("step")
    # Slurm's last SIGTERM leaves little time, so a busy machine may not get to the loop's top.
    assert steps == {step + 1} or (state == "timeout" and steps == {step})


def a_time_limit_keeps_the_model(workspace, kernel, options="", minutes=1):
    start_training(kernel, f"--nodes 2 --time {minutes} {options}")
    check_trained(kernel, "timeout")


def an_interrupt_keeps_the_model(workspace, kernel, options=""):
    start_training(kernel, f"--nodes 2 {options}")
    kernel.ok("run.interrupt()")
    check_trained(kernel, "cancelled")
    assert "KeyboardInterrupt" in kernel.value("run.logs(1)")


def peeking_changes_nothing(workspace, kernel, options="--nodes 2", spread=DDP, peeks=10):
    (workspace.cwd / "last").unlink(missing_ok=True)
    kernel.ok(EARLIER_CELLS)
    cell = f"%%submit --as {{}} {options}" + UNTIL_TOLD.format(spread=spread)
    kernel.ok(cell.replace("{}", "peeked", 1))
    eventually(lambda: "began" in kernel.value("peeked.logs()"), 300)
    kernel.ok(f"seen = [peeked.peek('model', 'optimizer', 'loss', 'step') for _ in range({peeks})]")
    steps = kernel.value("[each['step'] for each in seen]")
    assert steps == sorted(set(steps))
    counts = "[{s['step'].item() for s in each['optimizer'].state.values()} for each in seen]"
    assert kernel.value(counts) == [{step + 1} for step in steps]
    assert kernel.value("score(seen[-1]['model']) > score(model) == score(untrained)")

    workspace.write("last", "")
    assert kernel.value("peeked.wait(300).value") == "completed", kernel.value("peeked.logs()")
    workspace.write("last", str(kernel.value("peeked.result()['step']")))
    kernel.ok(cell.replace("{}", "plain", 1))
    assert kernel.value("plain.wait(300).value") == "completed"
    weights = "[each.tolist() for each in {}.result()['model'].parameters()]"
    assert kernel.value(weights.format("peeked")) == kernel.value(weights.format("plain"))
    assert kernel.value("peeked.logs()").endswith("began\n")


def stop_and_look_inside(workspace, kernel, options="", minutes=1):
    """All of these, and those for stacks, the debugger and notifications, one after another."""
    steps = [
        partial(a_time_limit_keeps_the_model, options=options, minutes=minutes),
        partial(an_interrupt_keeps_the_model, options=options),
        partial(peeking_changes_nothing, options=f"--nodes 2 {options}"),
        partial(inspecting.stacks_point_at_the_sleeping_rank, options=f"--nodes 2 {options}"),
        partial(inspecting.a_later_kernel_prints_a_local, options=options),
        partial(notifications.a_notification_arrives_exactly_once, options=options),
    ]
    for step in steps:
        kernel.ok(RESET)
        step(workspace, kernel)
