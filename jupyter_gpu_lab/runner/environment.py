"""The environment variables that tell a rank who it is."""

import os
import socket

from ..gpus import vendors
from .context import Context


def variables_for(context: Context, rank: int, address: str) -> dict[str, str]:
    """`address` is where the ranks meet, or empty if the job is not distributed."""
    spec, resources = context.spec, context.spec.resources
    variables = _our_variables(context, rank)
    if spec.launcher == "tensorflow":
        from . import roles

        variables |= roles.meet(spec, context.attempt, rank, rendezvous_address(context))
    gpus = context.scheduler.gpus_of_node(rank // resources.ranks_per_node)
    if gpus is not None:
        variables |= vendors.limited_to(gpus)
    if address:
        variables |= torchruns_variables(context, rank, address)
    if spec.launched_ranks > 1 and "OMP_NUM_THREADS" not in os.environ:
        variables["OMP_NUM_THREADS"] = resources.cpus_per_task or 1
    return {name: str(value) for name, value in variables.items()} | spec.env


def _our_variables(context: Context, rank: int) -> dict[str, object]:
    variables: dict[str, object] = {
        "GPULAB_JOB": context.folder.id,
        "GPULAB_TASK": context.task.index,
        "GPULAB_ATTEMPT": context.attempt.number,
        "GPULAB_CHECKPOINTS": context.task.checkpoints,
    }
    if context.spec.files:
        variables["GPULAB_FILES"] = context.task.files
    if context.spec.tensorboard is not None:
        logs = context.folder.tensorboard_logs(context.task.index)
        variables["GPULAB_TENSORBOARD"] = logs / f"rank-{rank}" if rank else logs
    return variables


def torchruns_variables(context: Context, rank: int, address: str) -> dict[str, object]:
    resources = context.spec.resources
    node, local_rank = divmod(rank, resources.ranks_per_node)
    host, _, port = address.rpartition(":")
    return {
        "MASTER_ADDR": host,
        "MASTER_PORT": port,
        "RANK": rank,
        "ROLE_RANK": rank,
        "LOCAL_RANK": local_rank,
        "GROUP_RANK": node,
        "NODE_RANK": node,
        "WORLD_SIZE": resources.ranks,
        "ROLE_WORLD_SIZE": resources.ranks,
        "LOCAL_WORLD_SIZE": resources.ranks_per_node,
        "GROUP_WORLD_SIZE": resources.nodes,
        "TORCHELASTIC_RUN_ID": context.folder.id,
        "TORCHELASTIC_RESTART_COUNT": context.attempt.number,
        "TORCHELASTIC_MAX_RESTARTS": context.spec.requeue,
    }


def rendezvous_address(context: Context) -> str:
    """A free port on this node: a fixed one would collide between jobs that share it."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        port = probe.getsockname()[1]
    return f"{own_host(context, port)}:{port}"


def own_host(context: Context, port: int) -> str:
    """The name at which the other ranks reach this node."""
    spec = context.spec
    if context.scheduler.is_one_machine or (spec.resources.nodes == 1 and not spec.allocation):
        return "127.0.0.1"
    name = context.scheduler.node_name()
    if spec.site.rendezvous_host:
        return spec.site.rendezvous_host.replace("{host}", name)
    try:
        socket.getaddrinfo(name, port)
    except OSError:
        return socket.gethostname()
    return name
