"""Libraries that are too large for the test environment. Tests marked `long` lay them over it."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("heavy-libraries.txt")

OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}


def installed(name, requirements, *options):
    """A folder with these packages. It takes gigabytes, so it is kept for the next run.

    Its name makes the product take them for libraries, and not for the user's own code.
    """
    folder = Path("/var/tmp") / f"gpulab-{name}-libraries/site-packages"
    folder.parent.mkdir(exist_ok=True)
    mark = folder / "requirements.txt"
    with open(folder.with_name("lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another worker may be installing them
        if not mark.exists() or not set(requirements.split()) <= set(mark.read_text().split()):
            shutil.rmtree(folder, ignore_errors=True)
            argv = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
            subprocess.run([*argv, *options, *requirements.split()], check=True, timeout=1800)
            mark.write_text(requirements)
    return folder


def add_heavy_libraries(workspace):
    """Gives them to the workspace's later kernels and jobs, offline and with telemetry off."""
    lines = REQUIREMENTS.read_text().splitlines()
    pins = [line for line in lines if line and not line.startswith("#")]
    folder = installed("heavy", " ".join(pins), "--no-deps")
    # timm imports torchvision, whose compiled operators do not load beside a CPU build of torch.
    # This module describes those operators, and fails without them. No test calls one.
    (folder / "torchvision/_meta_registrations.py").write_text("")
    workspace.add_to_path(folder)
    workspace.environment |= OFFLINE
    workspace.start_quickly()
    return workspace
