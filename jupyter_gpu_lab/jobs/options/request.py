"""What a submit was asked for, and the resources that this comes to."""

from dataclasses import dataclass, field, fields
from typing import Any

from ...errors import OptionError
from ...resources import Resources
from ...schedulers.slurm.options import name_of

# Ways to say one thing. Options that use any of them take the place of a default's or a profile's.
_ALTERNATIVES = [
    ("gpus", "gpus_per_node", "gpus_per_task", "shards"),
    ("nproc_per_node", "ntasks", "ntasks_per_gpu"),
    ("mem", "--mem-per-cpu", "--mem-per-gpu"),
    ("cpus_per_task", "--cpus-per-gpu"),
    ("--exclusive", "--oversubscribe"),
]


@dataclass
class Options:
    """None, False and empty all mean that the option was not given."""

    gpus: tuple[str | None, int] | None = None
    gpus_per_node: tuple[str | None, int] | None = None
    gpus_per_task: tuple[str | None, int] | None = None
    shards: int | None = None
    nodes: int | None = None
    nproc_per_node: int | str | None = None
    ntasks: int | None = None
    ntasks_per_gpu: int | None = None
    cpus_per_task: int | None = None
    mem: int | None = None
    time: int | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    job_name: str | None = None
    reservation: str | None = None
    mail_user: str | None = None
    sbatch: list[str] = field(default_factory=list)
    wait: bool = False
    bind_as: str | None = None
    dry_run: bool = False
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    sweep: list[Any] = field(default_factory=list)
    max_parallel: int | None = None
    after: Any = None
    requeue: int | None = None
    image: str | None = None
    pip: list[str] = field(default_factory=list)
    module: list[str] = field(default_factory=list)
    env: list[tuple[str, str]] = field(default_factory=list)
    tensorboard: str | None = None
    profile: str | None = None
    template: str | None = None
    set: list[tuple[str, str]] = field(default_factory=list)
    backend: str | None = None
    command: list[str] = field(default_factory=list)

    @property
    def names_ranks(self) -> bool:
        return bool(self.nproc_per_node or self.ntasks or self.ntasks_per_gpu)

    def over(self, base: "Options") -> "Options":
        """These options, with `base` filling in what they leave out."""
        given = {each.name for each in fields(self) if getattr(self, each.name) is not None}
        given.update(map(_identity, self.sbatch))
        displaced = {name for ways in _ALTERNATIVES if given.intersection(ways) for name in ways}
        merged = {}
        for name in (each.name for each in fields(self)):
            ours, theirs = getattr(self, name), getattr(base, name)
            if name == "sbatch":
                theirs = [each for each in theirs if _identity(each) not in given | displaced]
            if isinstance(ours, list):
                merged[name] = theirs + ours
            else:
                is_unset = (ours is None or ours is False) and name not in displaced
                merged[name] = theirs if is_unset else ours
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

    def _gpus_on_a_node(self, nodes: int) -> tuple[str | None, int]:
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


def _identity(option: str) -> str:
    """An sbatch option's name. Each generic resource counts as an option of its own."""
    return option.partition(":")[0] if option.startswith("--gres=") else name_of(option)
