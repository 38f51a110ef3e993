"""What the hub's database keeps of a server's job. Changing it changes a stored format."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Any

from jupyter_gpu_lab.errors import StoreError

FORMAT = 1


def tag_of(token: str) -> str:
    """Marks a server's job in the queue, and shows that a report comes from it."""
    return hashlib.sha256(token.encode()).hexdigest()[:32]


@dataclass
class ServerJob:
    """Saved before sbatch runs, so that no crash of the hub can lose the job."""

    tag: str
    owner: str
    log: str
    submitted: float
    summary: str = ""  # its resources, in words
    course: str = ""
    id: str = ""
    port: int = 0
    host: str = ""
    listening: bool = False
    busy: bool = False  # a kernel or a GPU, at its last report

    def saved(self) -> dict[str, Any]:
        """`busy` stands apart, since an older release refuses a job with a key that it lacks."""
        job = asdict(self)
        busy = job.pop("busy")
        return {"version": FORMAT, "job": job, "busy": busy}


def read_state(state: dict[str, Any]) -> ServerJob | None:
    if state.get("version", FORMAT) > FORMAT:
        raise StoreError(
            f"The hub's database holds servers in format {state['version']}, and this "
            f"jupyter-gpu-lab reads up to {FORMAT}. Upgrade it. Their jobs were left running."
        )
    return ServerJob(**state["job"], busy=state.get("busy", False)) if "job" in state else None
