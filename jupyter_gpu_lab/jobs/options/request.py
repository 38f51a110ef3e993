"""What a submit was asked for, and the resources that this comes to."""

from dataclasses import dataclass, field, fields

from ...errors import OptionError
from ...resources import Resources, memory_remark, parse_memory
from ...schedulers.extra_options import identity_of
from .table import ALTERNATIVES, Gpus, OptionValues


@dataclass
class Options(OptionValues):
    """The table's options, and the words that came after them."""

    command: list[str] = field(default_factory=list)
    sizes_as_typed: list[tuple[str, str]] = field(default_factory=list, compare=False)  # by flag

    @property
    def names_ranks(self) -> bool:
        return bool(self.nproc_per_node or self.ntasks or self.ntasks_per_gpu)

    def remarks(self) -> list[str]:
        """On amounts of memory that have no unit, unless a later option has replaced them."""
        in_force = [f"--mem={self.mem}M", *self.sbatch]
        return [
            f"{flag}: {remark}"
            for flag, text in dict(self.sizes_as_typed).items()
            if (remark := memory_remark(text)) and f"{flag}={parse_memory(text)}M" in in_force
        ]

    def over(self, base: "Options") -> "Options":
        """These options, with `base` filling in what they leave out."""
        names = [each.name for each in fields(self)]
        given = {name for name in names if getattr(self, name) is not None}
        given.update(map(identity_of, self.sbatch))
        displaced = {name for ways in ALTERNATIVES if given.intersection(ways) for name in ways}
        merged = {}
        for name in names:
            ours, theirs = getattr(self, name), getattr(base, name)
            if name == "sbatch":
                theirs = [each for each in theirs if identity_of(each) not in given | displaced]
            if isinstance(ours, list):
                merged[name] = theirs + ours
            elif (ours is None or ours is False) and name not in displaced:
                merged[name] = theirs
            else:
                merged[name] = ours
        return Options(**merged)

    def _nodes(self) -> int:
        """As given, or as many as a total needs at so many to a node."""
        if self.nodes:
            return self.nodes
        if self.gpus and self.gpus_per_node and self.gpus_per_node[1]:
            return max(self.gpus[1] // self.gpus_per_node[1], 1)
        if self.ntasks and isinstance(self.nproc_per_node, int):
            return max(self.ntasks // self.nproc_per_node, 1)
        return 1

    def _gpus_on_a_node(self, nodes: int) -> Gpus:
        kind, per_node = self.gpus_per_node or (None, 0)
        if self.gpus is None:
            return kind, per_node
        total = self.gpus[1]
        if total % nodes or (self.gpus_per_node is not None and total != per_node * nodes):
            raise OptionError(
                f"{total} GPUs do not divide evenly among {nodes} nodes"
                + (f" at {per_node} each" if self.gpus_per_node else "")
                + ". --gpus is the job's total; --gpus-per-node and --gres are for each node."
            )
        return self.gpus[0] or kind, total // nodes

    def _ranks_on_a_node(self, nodes: int, gpus: int) -> int:
        if self.ntasks:
            each = self.ntasks // nodes
            if self.ntasks % nodes or self.nproc_per_node not in (None, each):
                raise OptionError(
                    f"{self.ntasks} ranks do not divide evenly among {nodes} nodes"
                    + (f" at {self.nproc_per_node} each" if self.nproc_per_node else "")
                    + ". --ntasks is the job's total; --ntasks-per-node is for each node."
                )
            return each
        if isinstance(self.nproc_per_node, int):
            return self.nproc_per_node
        if self.nproc_per_node or self.ntasks_per_gpu:
            if not gpus:
                flag = "--nproc-per-node gpu" if self.nproc_per_node else "--ntasks-per-gpu"
                raise OptionError(f"{flag} needs GPUs: add --gpus, or give a number of ranks.")
            return gpus * (self.ntasks_per_gpu or 1)
        if self.gpus_per_task and self.gpus_per_task[1]:
            return max(gpus // self.gpus_per_task[1], 1)
        return max(gpus, 1) if nodes > 1 else 1

    def resources(self) -> Resources:
        nodes = self._nodes()
        kind, per_node = self._gpus_on_a_node(nodes)
        ranks = self._ranks_on_a_node(nodes, per_node)
        if self.gpus_per_task:
            # Asked for by node: sbatch's own option would hide a rank's peers from NCCL.
            kind, wanted = self.gpus_per_task[0] or kind, self.gpus_per_task[1] * ranks
            if per_node and per_node < wanted:
                raise OptionError(
                    f"--gpus-per-task comes to {wanted} GPUs on a node, and the other options "
                    f"ask for {per_node}. Leave one out."
                )
            per_node = per_node or wanted
        if per_node and self.shards:
            raise OptionError("Ask for whole GPUs or for --shards, not both.")
        return Resources(
            nodes=nodes,
            ranks_per_node=ranks,
            gpus_per_node=per_node,
            gpu_type=kind if per_node else None,
            shards=self.shards or 0,
            cpus_per_task=self.cpus_per_task,
            memory_mb=self.mem,
            seconds=self.time,
            partition=self.partition,
            account=self.account,
            qos=self.qos,
            reservation=self.reservation,
            mail_user=self.mail_user,
            sbatch=list(dict.fromkeys(self.sbatch)),
        )
