"""Which environment variables go from a notebook to its jobs, and back."""

import os
import re

from .slurm.options import option_of_variable

# These describe one kernel, allocation or container. A notebook is often itself a Slurm job.
_STAYS = re.compile(
    r"""
    (SLURM|SLURMD|SRUN|SALLOC|_SLURM|PMI|PMIX|OMPI_COMM|TORCHELASTIC|JUPYTERHUB|JPY)_.*
    | JUPYTER_(TOKEN|TOKEN_FILE|SERVER_URL|SERVER_ROOT|RUNTIME_DIR) | CONFIGPROXY_AUTH_TOKEN
    | (CUDA|ROCR|HIP)_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | ZE_AFFINITY_MASK | CUDA_MPS_.*
    | (LOCAL_|GROUP_|ROLE_|NODE_)?(RANK|WORLD_SIZE) | MASTER_(ADDR|PORT)
    | (APPTAINER|SINGULARITY)_(CONTAINER|NAME|COMMAND|ENVIRONMENT|APPNAME)
    | GPULAB_(JOB|TASK|ATTEMPT|CHECKPOINTS|GPU_SLOTS|TENSORBOARD|BASE_URL|SESSION)
    | HOSTNAME | ENVIRONMENT | XDG_RUNTIME_DIR | XDG_SESSION_ID | PWD | _
    """,
    re.VERBOSE | re.DOTALL,
)
_REACHES_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE")
_CHANGE_SBATCH = ("SBATCH_DEBUG", "SBATCH_PROFILE", "SBATCH_IGNORE_PBS")


def travels(name: str) -> bool:
    """sbatch's own variables become options. One that it does not have is for a site's plugin."""
    if name.startswith("SBATCH_"):
        return option_of_variable(name) is None and name not in _CHANGE_SBATCH
    return name in _REACHES_SLURM or not _STAYS.fullmatch(name)


def environment_for_job() -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if travels(name)}
    if "SLURM_JOB_ID" in os.environ:
        environment.pop("TMPDIR", None)  # often made for this allocation, and removed with it
    return environment
