"""Applies the settings that describe a site to one request."""

from ...config import GpuLab
from ...errors import OptionError
from ...resources import Resources
from ...schedulers.choice import is_this_machine
from ...store.records import Site
from .tokenizer import split_line


def site_for(resources: Resources, settings: GpuLab, backend: str) -> Site:
    if is_this_machine(backend):
        return Site()
    try:
        srun = split_line(settings.srun_options)
    except OptionError as error:
        raise OptionError(f"In c.GpuLab.srun_options: {error}") from None
    if srun and not srun[0].startswith("-"):
        raise OptionError(f"In c.GpuLab.srun_options: {srun[0]!r} is not an option.")
    host = settings.rendezvous_host
    if host and "{host}" not in host:
        raise OptionError(
            "c.GpuLab.rendezvous_host must hold {host}, for the node's name, as in '{host}-ib'."
        )
    whole_nodes = _gpus_of_whole_node(resources, settings) is not None
    return Site(whole_nodes=whole_nodes, srun=srun, rendezvous_host=host)


def _gpus_of_whole_node(resources: Resources, settings: GpuLab) -> int | None:
    """None unless every partition that is named gives whole nodes."""
    table = {name.lower(): count for name, count in settings.whole_nodes.items()}
    names = (resources.partition or "*").lower().split(",")
    counts = [table.get(name, table.get("*")) for name in names]
    return None if None in counts else min(count or 0 for count in counts)


def add_gpus_of_node(resources: Resources, settings: GpuLab, is_allocation: bool) -> None:
    """A job on a whole node has its GPUs, whether or not it asks. An allocation holds them all."""
    count = _gpus_of_whole_node(resources, settings) or 0
    if resources.gpus_per_node > count:
        raise OptionError(
            f"The job asks for {resources.gpus_per_node} GPUs on a node, but by "
            f"c.GpuLab.whole_nodes one here has {count}. Use --nodes, or another partition."
        )
    if is_allocation or not resources.gpus_per_node:
        resources.gpus_per_node = count
