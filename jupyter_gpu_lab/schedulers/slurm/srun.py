"""The srun that starts one process for each rank, from inside the job."""

import os
import subprocess

from ...debug import note_command, suppress
from ...errors import SchedulerError
from ...store.records import Spec

_COMMAND_SECONDS = 60


def launcher_for(spec: Spec) -> list[str]:
    resources = spec.resources
    argv = [
        "srun",
        f"--nodes={resources.nodes}",
        f"--ntasks={resources.ranks}",
        f"--ntasks-per-node={resources.ranks_per_node}",
    ]
    if resources.cpus_per_task:
        argv.append(f"--cpus-per-task={resources.cpus_per_task}")
    argv += ["--distribution=block", "--kill-on-bad-exit=1", "--wait=0"]
    argv += ["--export=ALL", "--input=none"]
    if spec.allocation:  # there we share out the GPUs ourselves
        argv += ["--overlap", "--overcommit"]
    argv += spec.site.srun
    if spec.launcher == "mpi" and not _site_chooses_mpi_plugin(spec):
        argv.append(f"--mpi={_best_mpi_plugin()}")
    return argv


def _site_chooses_mpi_plugin(spec: Spec) -> bool:
    """Such as cray_shasta: by our setting, by Slurm's variable, or by its configuration."""
    from . import commands, rights

    if any(option.startswith("--mpi") for option in spec.site.srun):
        return True
    if os.environ.get("SLURM_MPI_TYPE", "none") not in ("", "none"):
        return True
    with suppress(SchedulerError):
        config = rights.parse_config(commands.run(rights.CONFIG, _COMMAND_SECONDS))
        return config.get("MpiDefault", "none") not in ("none", "(null)", "")
    return False


def _best_mpi_plugin() -> str:
    """With no plugin, each rank would believe that it is alone, and finish without an error."""
    argv = ["srun", "--mpi=list"]
    listing = subprocess.run(argv, capture_output=True, text=True, timeout=_COMMAND_SECONDS)
    note_command(argv, f"status {listing.returncode}")
    return "pmix" if "pmix" in listing.stdout + listing.stderr else "pmi2"
