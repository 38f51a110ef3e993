"""Which environment variables go from a notebook to its jobs, and back."""

import os
import re

from .slurm import variables as slurm

# These describe one kernel, rank or container.
_STAYS = re.compile(
    r"""
    (PMI|PMIX|OMPI_COMM|TORCHELASTIC|JUPYTERHUB|JPY)_.*
    | JUPYTER_(TOKEN|TOKEN_FILE|SERVER_URL|SERVER_ROOT|RUNTIME_DIR) | CONFIGPROXY_AUTH_TOKEN
    | (CUDA|ROCR|HIP)_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | ZE_AFFINITY_MASK | CUDA_MPS_.*
    | (LOCAL_|GROUP_|ROLE_|NODE_)?(RANK|WORLD_SIZE) | MASTER_(ADDR|PORT)
    | (APPTAINER|SINGULARITY)_(CONTAINER|NAME|COMMAND|ENVIRONMENT|APPNAME)
    | GPULAB_(JOB|TASK|ATTEMPT|CHECKPOINTS|GPU_SLOTS|TENSORBOARD|BASE_URL|SESSION)
    | HOSTNAME | ENVIRONMENT | XDG_RUNTIME_DIR | XDG_SESSION_ID | PWD | _
    """,
    re.VERBOSE | re.DOTALL,
)


def travels(name: str) -> bool:
    """A scheduler's variables stay behind whatever the job's backend: they are the notebook's."""
    return not (_STAYS.fullmatch(name) or slurm.stays_behind(name))


def environment_for_job() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if travels(name)}
    if slurm.is_in_a_job():
        environment.pop("TMPDIR", None)  # often made for this allocation, and removed with it
    return environment
