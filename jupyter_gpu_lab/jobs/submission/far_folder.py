"""Which folder a job runs in on its host."""

import os
import re

from ...ssh.connections import Connection
from ...store.blobs import digest_of


def far_folder(connection: Connection, here: str) -> str:
    """One that lasts, for each folder here, so that a job reads what an earlier one wrote."""
    name = re.sub(r"[^\w.-]+", "_", os.path.basename(here)).lstrip(".")[:40] or "project"
    return f"{connection.home}/gpulab-projects/{name}-{digest_of([os.fsencode(here)])[:6]}"
