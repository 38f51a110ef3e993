"""`python -m jupyter_gpu_lab.runner FOLDER PLACE`, or `FOLDER TASK ATTEMPT ADDRESS` for a rank."""

import sys
from pathlib import Path

from ..garbage import as_permanent

with as_permanent():
    from .. import debug
    from ..store.files import wait_for_file
    from ..store.folder import JobFolder
    from .leader import lead_task
    from .supervisor import supervise_launched_rank

if __name__ == "__main__":
    folder = JobFolder(Path(sys.argv[1]))
    debug.log_in(folder.home)
    wait_for_file(folder.path / "job.json")
    if len(sys.argv) == 3:
        sys.exit(lead_task(folder, folder.spec.queued_tasks[int(sys.argv[2])]))
    task, attempt, address = sys.argv[2:]
    supervise_launched_rank(folder, int(task), int(attempt), address)
