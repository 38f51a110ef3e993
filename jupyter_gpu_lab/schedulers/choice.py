"""Which backend a job goes to."""

import os
import re
from functools import cache

from ..config import GpuLab
from ..errors import SchedulerError
from ..store.records import Spec
from .allocation import InAllocation
from .base import Backend, Scheduler
from .local import Local
from .slurm import commands
from .slurm.scheduler import Slurm

_SLURM_SIGNS = ("SLURM_CONF", "SLURM_CONF_SERVER", "GPULAB_SESSION")
_SLURM_FILES = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
)
_UNCONFIGURED = re.compile("DNS SRV lookup failed|Unable to process configuration file|Cannot run")
_PING_SECONDS = 30


@cache
def _is_configless() -> bool:
    """Whether the clients find their cluster through DNS, which only they can say."""
    try:
        commands.run(["scontrol", "ping"], _PING_SECONDS)
    except SchedulerError as error:
        return not _UNCONFIGURED.search(str(error))
    return True


def _is_configured(sbatch: str) -> bool:
    # Only a distribution's package can be unconfigured; a site's own build knows its file.
    packaged = sbatch in ("/usr/bin/sbatch", "/bin/sbatch")
    return not packaged or any(map(os.path.exists, _SLURM_FILES)) or _is_configless()


def choose_backend(wanted: str) -> str:
    """`auto` is Slurm wherever it is configured, even if it is down."""
    named = any(os.environ.get(name) for name in _SLURM_SIGNS)
    sbatch = commands.locate("sbatch")
    if wanted == "auto":
        wanted = "slurm" if named or (sbatch and _is_configured(sbatch)) else "local"
    if wanted == "slurm" and not sbatch:
        raise SchedulerError(
            "Slurm's sbatch is not on PATH. Add it, or use --backend local to run on this machine."
        )
    return wanted


def backend_named(name: str, settings: GpuLab) -> Backend:
    return (
        Slurm(settings.home_path, settings.slurm_timeout)
        if name == "slurm"
        else Local(settings.home_path)
    )


def scheduler_for(spec: Spec, settings: GpuLab) -> Scheduler:
    backend = backend_named(spec.backend, settings)
    return InAllocation(backend) if spec.allocation else backend
