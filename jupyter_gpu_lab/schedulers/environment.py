"""Which environment variables go from a notebook to its jobs, and back."""

import os
import re

from ..patterns import lazy_pattern
from .process_variables import names_own_port, points_at_this_process, set_since_start
from .slurm import variables as slurm

# These describe one kernel, rank or container.
_STAYS = lazy_pattern(
    r"""
    (PMI|PMIX|OMPI_COMM|TORCHELASTIC|JUPYTERHUB|JPY)_.*
    | JUPYTER_(TOKEN|TOKEN_FILE|SERVER_URL|SERVER_ROOT|RUNTIME_DIR) | CONFIGPROXY_AUTH_TOKEN
    | (CUDA|ROCR|HIP)_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | ZE_AFFINITY_MASK | CUDA_MPS_.*
    | (LOCAL_|GROUP_|ROLE_|NODE_)?(RANK|WORLD_SIZE) | MASTER_(ADDR|PORT)
    | (APPTAINER|SINGULARITY)_(CONTAINER|NAME|COMMAND|ENVIRONMENT|APPNAME)
    | GPULAB_(IN_PLACE|JOB|TASK|ATTEMPT|CHECKPOINTS|GPU_SLOTS|TENSORBOARD|BASE_URL|SESSION)
    | WANDB_SERVICE | PYSPARK_GATEWAY_(PORT|SECRET) | NOTIFY_SOCKET | LISTEN_(PID|FDS|FDNAMES)
    | HOSTNAME | ENVIRONMENT | XDG_RUNTIME_DIR | XDG_SESSION_ID | PWD | _
    """,
    re.VERBOSE | re.DOTALL,
)


def travels(name: str, value: str | None = None) -> bool:
    """A scheduler's variables stay behind whatever the job's backend: they are the notebook's.

    `value` is one that a job has set, and that would go back. Whatever the job serves ends with
    it. A port that the kernel serves does go to a job: without it a client would quietly fall back
    on its default, as a tracker does on a local folder.
    """
    if _STAYS.fullmatch(name) or slurm.stays_behind(name):
        return False
    return value is None or not (points_at_this_process(name, value) or names_own_port(name, value))


def environment_for_job() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if travels(name)}
    for name in set_since_start() & environment.keys():
        if points_at_this_process(name, environment[name]):
            del environment[name]
    if slurm.is_in_a_job():
        environment.pop("TMPDIR", None)  # often made for this allocation, and removed with it
    return environment
