"""A job on this machine, as it sees itself."""

import os

from ...gpus import vendors
from ..node import JobEnvironment

_MPI_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")


class LocalEnvironment(JobEnvironment):
    is_one_machine = True

    def launcher(self) -> list[str]:
        if self.spec.launcher != "mpi":
            return []
        # Open MPI counts cores, and pins every job's first rank to the same one.
        os.environ.setdefault("OMPI_MCA_rmaps_base_oversubscribe", "1")
        os.environ.setdefault("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
        return ["mpiexec", "-bind-to", "none", "-n", str(self.spec.resources.ranks)]

    def rank(self) -> int:
        names = _MPI_RANKS if self.spec.launcher == "mpi" else ("RANK",)
        return next(int(os.environ[name]) for name in names if name in os.environ)

    def gpus_of_node(self, node: int) -> list[str] | None:
        """Several nodes are played on this machine, each with its part of the job's GPUs."""
        resources = self.spec.resources
        if resources.nodes == 1:
            return None
        first = node * resources.gpus_per_node
        return (vendors.given_gpus() or [])[first : first + resources.gpus_per_node]
