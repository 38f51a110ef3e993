"""How a job's ranks are started, and which of them must end for it to be over."""

import os
import shutil
import subprocess

from ..debug import note_command, suppress
from ..errors import OptionError, SchedulerError
from ..store.records import Spec
from .slurm import commands, rights
from .slurm.sbatch import srun_for

_MPI_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")


def check(spec: Spec) -> None:
    """Refuse a launch that cannot work, before it is queued."""
    is_local_mpi = spec.launcher == "mpi" and spec.backend == "local"
    if is_local_mpi and not spec.modules and not shutil.which("mpiexec"):
        raise OptionError("mpiexec is not on PATH. Install an MPI, or load one with --module.")
    roles = tensorflow_roles(spec) if spec.launcher == "tensorflow" else []
    if "ps" in roles and "worker" not in roles:
        raise OptionError(
            "The parameter servers leave no rank for a worker. Raise --nodes or --nproc-per-node."
        )


def tensorflow_roles(spec: Spec) -> list[str]:
    """By rank, so that rank 0's output is the chief's or the first worker's."""
    values = (spec.template or {}).get("values", {})
    ranks, chief = spec.resources.ranks, int(bool(values.get("chief")))
    servers = min(int(values.get("parameter_servers", 0)), ranks)
    return ["chief"] * chief + ["worker"] * (ranks - chief - servers) + ["ps"] * servers


def ranks_that_end(spec: Spec) -> list[int]:
    """Parameter servers serve for ever. So do workers, when a chief hands them their work."""
    if spec.launcher != "tensorflow":
        return list(range(spec.resources.ranks))
    roles = tensorflow_roles(spec)
    is_led = "chief" in roles and "ps" in roles
    return [0] if is_led else [rank for rank, role in enumerate(roles) if role != "ps"]


def needs_launcher(spec: Spec) -> bool:
    """One rank runs in the batch step itself, unless the site has options for srun."""
    if spec.launcher in ("once", "sbatch"):  # it starts its own steps
        return False
    return spec.launched_ranks > 1 or spec.launcher == "mpi" or bool(spec.site.srun)


def launcher_for(spec: Spec) -> list[str]:
    """The words that start a command on every rank. None if we start each ourselves."""
    if spec.backend == "slurm":
        chosen = any(option.startswith("--mpi") for option in spec.site.srun)
        return srun_for(spec) + (_mpi_plugin() if spec.launcher == "mpi" and not chosen else [])
    if spec.launcher != "mpi":
        return []
    # Open MPI counts cores, and pins every job's first rank to the same one.
    os.environ.setdefault("OMPI_MCA_rmaps_base_oversubscribe", "1")
    os.environ.setdefault("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
    return ["mpiexec", "-bind-to", "none", "-n", str(spec.resources.ranks)]


def _mpi_plugin() -> list[str]:
    """With no plugin, each rank would believe that it is alone, and finish without an error."""
    if os.environ.get("SLURM_MPI_TYPE", "none") not in ("", "none"):
        return []
    with suppress(SchedulerError):
        default = rights.parse_config(commands.run(rights.CONFIG, 60)).get("MpiDefault", "none")
        if default not in ("none", "(null)", ""):  # the site's choice, such as cray_shasta
            return []
    argv = ["srun", "--mpi=list"]
    listing = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    note_command(argv, f"status {listing.returncode}")
    return ["--mpi=pmix" if "pmix" in listing.stdout + listing.stderr else "--mpi=pmi2"]


def own_rank(spec: Spec) -> int:
    names = _MPI_RANKS if spec.launcher == "mpi" else ("RANK",)
    names = ("SLURM_PROCID",) if spec.backend == "slurm" else names
    return next(int(os.environ[name]) for name in names if name in os.environ)
