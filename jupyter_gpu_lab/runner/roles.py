"""Tells each rank of a TensorFlow job its role, and where the others listen."""

import json
import time

from ..errors import JobError
from ..schedulers.launchers import tensorflow_roles
from ..store.files import names_in
from ..store.folder import Attempt
from ..store.records import Spec

_MEETING_SECONDS = 300


def meet(spec: Spec, attempt: Attempt, rank: int, address: str) -> dict[str, str]:
    """Write this rank's address in the job's folder, read the others', and return the variables."""
    roles = tensorflow_roles(spec)
    attempt.write(f"address-{rank}", {"address": address})
    _wait_for_addresses(attempt, len(roles))
    cluster: dict[str, list[str]] = {}
    for other, role in enumerate(roles):
        cluster.setdefault(role, []).append(attempt.read(f"address-{other}")["address"])
    role, index = roles[rank], roles[:rank].count(roles[rank])
    return {
        "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": index}}),
        "TF_JOB_NAME": role,
        "TF_TASK_INDEX": str(index),
        "TF_WORKER_HOSTS": ",".join(cluster.get("worker", [])),
        "TF_PS_HOSTS": ",".join(cluster.get("ps", [])),
    }


def _wait_for_addresses(attempt: Attempt, ranks: int) -> None:
    wanted = {f"address-{rank}.json" for rank in range(ranks)}
    deadline = time.monotonic() + _MEETING_SECONDS
    while True:
        names = set(names_in(attempt.path))
        if wanted <= names:
            return
        if time.monotonic() > deadline or names & {"abandoned", "stopping"}:
            raise JobError("Not all the ranks started.")
        time.sleep(0.05)
