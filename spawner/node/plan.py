"""What the hub tells a server's job."""

import json
import os
from dataclasses import dataclass, field, fields

PLAN = "GPULAB_PLAN"
LOG_PREFIX = ".gpulab-server-"
FORGOTTEN = 410  # the hub's answer to a job that it has no server for


@dataclass
class Plan:
    command: list[str]
    log: str = ""
    variables: list[str] = field(default_factory=list)  # the names that the hub set
    path: list[str] = field(default_factory=list)
    slurm_folder: str = ""
    image: str = ""
    image_folders: list[str] = field(default_factory=list)
    binds: list[str] = field(default_factory=list)
    gpus: int = 0
    shards: int = 0
    defaults: dict[str, str] = field(default_factory=dict)
    reservation: str | None = None
    reservation_ends: float = 0
    report_seconds: float = 60
    check_only: bool = False  # for `gpulab doctor`


def take_plan() -> Plan:
    """The package may have been upgraded while the job was queued."""
    given = json.loads(os.environ.pop(PLAN))
    return Plan(**{each.name: given[each.name] for each in fields(Plan) if each.name in given})
