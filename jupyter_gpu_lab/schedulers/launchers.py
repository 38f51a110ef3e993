"""Which processes a job's launcher calls for, and which of them must end for it to be over."""

import shutil

from ..errors import OptionError
from ..store.records import Spec
from .choice import is_this_machine


def check(spec: Spec) -> None:
    """Refuse a launch that cannot work, before it is queued."""
    is_local_mpi = spec.launcher == "mpi" and is_this_machine(spec.backend)
    if is_local_mpi and not spec.modules and not shutil.which("mpiexec"):
        raise OptionError("mpiexec is not on PATH. Install an MPI, or load one with --module.")
    roles = tensorflow_roles(spec) if spec.launcher == "tensorflow" else []
    if "ps" in roles and "worker" not in roles:
        raise OptionError(
            "The parameter servers leave no rank for a worker. Raise --nodes or --nproc-per-node."
        )


def tensorflow_roles(spec: Spec) -> list[str]:
    """By rank, so that rank 0's output is the chief's or the first worker's."""
    values = spec.template.get("values", {}) if spec.template else {}
    ranks = spec.resources.ranks
    chiefs = 1 if values.get("chief") else 0
    servers = min(int(values.get("parameter_servers", 0)), ranks)
    return ["chief"] * chiefs + ["worker"] * (ranks - chiefs - servers) + ["ps"] * servers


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
