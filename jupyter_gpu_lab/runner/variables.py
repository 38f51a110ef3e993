"""The environment variables that tell a rank who it is."""

import os
import socket

from ..gpus import vendors
from ..store.folder import Attempt, JobFolder, Task
from ..store.records import Spec


def rendezvous_address(spec: Spec) -> str:
    """A free port on the first node: a fixed one would collide between jobs that share it."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    alone = spec.backend == "local" or (spec.resources.nodes == 1 and not spec.allocation)
    host = "127.0.0.1" if alone else os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    if not alone and spec.site.rendezvous_host:
        host = spec.site.rendezvous_host.replace("{host}", host)
    elif not alone:
        try:
            socket.getaddrinfo(host, port)
        except OSError:  # Slurm's name for a node need not be a host name
            host = socket.gethostname()
    return f"{host}:{port}"


def variables_for(
    folder: JobFolder, task: Task, attempt: Attempt, rank: int, address: str
) -> dict[str, str]:
    spec, resources = folder.spec, folder.spec.resources
    variables: dict[str, object] = {
        "GPULAB_JOB": folder.id,
        "GPULAB_TASK": task.index,
        "GPULAB_ATTEMPT": attempt.number,
        "GPULAB_CHECKPOINTS": task.checkpoints,
    }
    if spec.files:
        variables["GPULAB_FILES"] = task.files
    if spec.tensorboard is not None:
        logs = folder.tensorboard_logs(task.index)
        variables["GPULAB_TENSORBOARD"] = logs / f"rank-{rank}" if rank else logs
    node, local_rank = divmod(rank, resources.ranks_per_node)
    if (share := _share_of_gpus(spec, node)) is not None:
        variables |= vendors.limited_to(share)
    if address:
        variables["MASTER_ADDR"], _, variables["MASTER_PORT"] = address.rpartition(":")
        variables |= {
            "RANK": rank,
            "ROLE_RANK": rank,
            "LOCAL_RANK": local_rank,
            "GROUP_RANK": node,
            "NODE_RANK": node,
            "WORLD_SIZE": resources.ranks,
            "ROLE_WORLD_SIZE": resources.ranks,
            "LOCAL_WORLD_SIZE": resources.ranks_per_node,
            "GROUP_WORLD_SIZE": resources.nodes,
            "TORCHELASTIC_RUN_ID": folder.id,
            "TORCHELASTIC_RESTART_COUNT": attempt.number,
            "TORCHELASTIC_MAX_RESTARTS": spec.requeue,
        }
    if spec.launched_ranks > 1 and "OMP_NUM_THREADS" not in os.environ:
        variables["OMP_NUM_THREADS"] = resources.cpus_per_task or 1
    return {name: str(value) for name, value in variables.items()} | spec.env


def _share_of_gpus(spec: Spec, node: int) -> list[str] | None:
    """This job's share of what the process was given, or None if that is all of it."""
    given = vendors.given_gpus()
    if spec.allocation and not spec.resources.shards:
        slots = list(filter(None, os.environ.get("GPULAB_GPU_SLOTS", "").split(",")))
        if given is None:  # they come with the node, and Slurm knows nothing of them
            return slots or None
        return [given[int(slot)] for slot in slots if int(slot) < len(given)]
    if spec.backend == "local" and spec.resources.nodes > 1:
        each = spec.resources.gpus_per_node
        return (given or [])[node * each : (node + 1) * each]
    return None
