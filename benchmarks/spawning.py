"""Our spawner beside batchspawner's own, on the test cluster: one spawn's time, and 100 at once."""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from types import SimpleNamespace

from measuring import compare, timed

from support.harness import BIN, CLUSTER_USER, eventually  # isort: skip
from support.hub import GROUP, Hub, lacking, run  # isort: skip

ACCOUNT = "gpulab-spawning"
WINDOW = 60
SHAPE = {"cpus": 1, "memory": "2G", "time": "30m"}
OURS = {
    "GpuLabSpawner.exec_prefix": "sudo -E -u {username}",
    "GpuLabSpawner.profiles": [
        {"name": "now"} | SHAPE,
        {"name": "held", "sbatch": "--hold"} | SHAPE,
    ],
}
# batchspawner as it comes, with the same request. Both go through sudo.
STOCK = """
import batchspawner
c.JupyterHub.spawner_class = "batchspawner.SlurmSpawner"
c.SlurmSpawner.req_nprocs, c.SlurmSpawner.req_memory, c.SlurmSpawner.req_runtime = "1", "2G", "30"
c.SlurmSpawner.batch_query_cmd = "{root}/bin/squeue -h -j {{job_id}} -o '%T %B'"
c.SlurmSpawner.batchspawner_singleuser_cmd = "{bin}/batchspawner-singleuser"
c.Spawner.cmd = ["{bin}/jupyterhub-singleuser"]
c.SlurmSpawner.req_prologue = "export HOME=$PWD"
c.Spawner.env_keep = ["SLURM_CONF"]
c.Spawner.apply_user_options = lambda spawner, options: None
c.Spawner.pre_spawn_hook = lambda s: setattr(s, "req_homedir", "{root}/homes/" + s.user.name)
c.Spawner.start_timeout = 3600
"""


@contextmanager
def hub_of(kind: str, users: list[str]) -> Iterator[Hub]:
    settings = OURS | {"JupyterHub.tornado_settings": {"slow_spawn_timeout": 0}}
    with closing(Hub(settings, users, account=None)) as hub:
        if kind == "batchspawner":
            with open(hub.config, "a") as config:
                config.write(STOCK.format(root=hub.root, bin=BIN))
        yield hub.start()


@contextmanager
def many_users(count: int) -> Iterator[list[str]]:
    names = [f"gpulab-s{number}" for number in range(count)]
    try:
        run("groupadd", "--force", GROUP)
        for name in names:
            run("useradd", "--no-create-home", "--groups", GROUP, name)
        run("sacctmgr", "-i", "add", "account", ACCOUNT)
        run("sacctmgr", "-i", "add", "user", ",".join(names), f"account={ACCOUNT}")
        yield names
    finally:
        run("sacctmgr", "-i", "delete", "user", ",".join(names), check=False)
        run("sacctmgr", "-i", "delete", "account", ACCOUNT, check=False)
        for name in names:
            run("userdel", name, check=False)


def one_spawn(hub: Hub) -> float:
    """From the request until the hub says that the server is ready."""

    def spawn(*_: object, **__: object) -> None:
        assert hub.outcome(CLUSTER_USER).get("ready"), hub.log.read_text()[-3000:]

    took = timed(SimpleNamespace(ok=spawn), "")
    hub.halt(CLUSTER_USER)
    eventually(lambda: not hub.jobs())
    return took


def crowd(kind: str, users: list[str]) -> None:
    """Counts every squeue, sinfo, scontrol, sacct and sacctmgr that the hub runs."""
    options = {"options": "--hold"} if kind == "batchspawner" else {"profile": "held"}
    with hub_of(kind, users) as hub, ThreadPoolExecutor(len(users)) as pool:
        began = time.time()
        assert all(each.ok for each in pool.map(partial(hub.begin, **options), users))
        eventually(lambda: len(hub.jobs()) == len(users), 600)
        queued = time.time() - began
        time.sleep(WINDOW)
        stops = pool.map(lambda user: hub.api("DELETE", f"/users/{user}/server"), users)
        failed = [each.text for each in stops if not each.ok]
        assert not failed, failed
        eventually(lambda: not any(map(hub.server, users)), 600)
        left, times = len(hub.jobs()), [when for when, _ in hub.queries(began)]
    worst = max(sum(start <= when < start + WINDOW for when in times) for start in times)
    print(
        f"  {kind:14} {len(users):3} spawns queued in {queued:4.1f} s; {worst:,} queries in the "
        f"busiest minute ({worst / len(users):.2f} a user); {left} jobs left when stopped",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="of single spawns")
    parser.add_argument("--users", type=int, default=100)
    parser.add_argument(
        "--stock-users", type=int, default=3, help="its queries alone soon fill a small machine"
    )
    arguments = parser.parse_args()
    if why := lacking():
        parser.error(why)
    if arguments.rounds:
        with ExitStack() as stack:
            kinds = ("batchspawner", "gpulab")
            hubs = {kind: stack.enter_context(hub_of(kind, [CLUSTER_USER])) for kind in kinds}
            rivals = {kind: partial(one_spawn, hub) for kind, hub in hubs.items()}
            compare("One spawn, with no container", arguments.rounds, rivals)
    if arguments.users:
        print("Spawns that wait in the queue")
        with many_users(max(arguments.users, arguments.stock_users)) as users:
            crowd("batchspawner", users[: arguments.stock_users])
            crowd("gpulab", users[: arguments.users])


if __name__ == "__main__":
    main()
