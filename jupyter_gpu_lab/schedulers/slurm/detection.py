"""Whether this host belongs to a Slurm cluster, even one that is down."""

import os
from functools import cache

from ...debug import note_swallowed
from ...errors import SchedulerError
from . import commands
from .errors import CannotRun, NotConfigured

_SIGNS = ("SLURM_CONF", "SLURM_CONF_SERVER", "GPULAB_SESSION")
_PACKAGED = ("/usr/bin/sbatch", "/bin/sbatch")
_FILES = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
)
_PING_SECONDS = 30


def is_configured() -> bool:
    if any(os.environ.get(name) for name in _SIGNS):
        return True
    sbatch = commands.locate("sbatch")
    if sbatch is None:
        return False
    # Only a distribution's package can be unconfigured; a site's own build knows its file.
    return sbatch not in _PACKAGED or any(map(os.path.exists, _FILES)) or _is_configless()


def check_installed() -> None:
    if commands.locate("sbatch") is None:
        raise SchedulerError(
            "Slurm's sbatch is not on PATH. Add it, or use --backend local to run on this machine."
        )


@cache
def _is_configless() -> bool:
    """Whether the clients find their cluster through DNS, which only they can say."""
    try:
        commands.run(["scontrol", "ping"], _PING_SECONDS)
    except (CannotRun, NotConfigured):
        return False
    except SchedulerError as error:  # they found it, and it is down
        note_swallowed(error)
    return True
