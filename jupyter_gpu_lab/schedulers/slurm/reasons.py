"""Slurm's states and reasons, in our terms and in plain words."""

import re

from ...resources import Resources, parse_memory
from ...store.records import State

_STATES = {
    "PENDING": State.PENDING,
    "CONFIGURING": State.PENDING,
    "REQUEUED": State.PENDING,
    "REQUEUE_HOLD": State.PENDING,
    "REQUEUE_FED": State.PENDING,
    "RESV_DEL_HOLD": State.PENDING,
    "SPECIAL_EXIT": State.PENDING,
    "COMPLETED": State.COMPLETED,
    "CANCELLED": State.CANCELLED,
    "FAILED": State.FAILED,
    "TIMEOUT": State.TIMEOUT,
    "DEADLINE": State.TIMEOUT,
    "NODE_FAIL": State.NODE_FAILURE,
    "BOOT_FAIL": State.NODE_FAILURE,
    "PREEMPTED": State.PREEMPTED,
    "OUT_OF_MEMORY": State.OUT_OF_MEMORY,
}

# A pattern, the words, and whether waiting cannot help.
_REASONS = [
    ("None|", "", False),
    ("Resources", "Waiting for resources to come free.", False),
    ("Priority", "Waiting behind jobs with higher priority.", False),
    ("Dependency", "Waiting for the job that it comes after.", False),
    ("DependencyNeverSatisfied", "The job that it comes after did not complete.", True),
    ("BeginTime", "Waiting for its earliest start time.", False),
    ("JobArrayTaskLimit", "Waiting for other tasks of this sweep to end.", False),
    ("JobHeldUser", "Held: `scontrol release` lets it go.", False),
    ("JobHeldAdmin|.*held.*", "Held by the cluster: ask your admins.", False),
    ("Reservation", "Waiting for its reservation to begin.", False),
    ("ReqNodeNotAvail.*|Nodes required.*", "The nodes it needs are down or reserved.", False),
    ("PartitionDown|PartitionInactive", "Its partition is closed for now.", False),
    ("PartitionTimeLimit", "It asks for more time than the partition allows.", True),
    # Slurm gives these three also while nodes are drained, and the next while accounting is away.
    ("PartitionNodeLimit", "The partition cannot give it that many nodes now.", False),
    ("PartitionConfig|BadConstraints", "No node that is up offers what it asks for.", False),
    ("Invalid(Account|QOS)", "Slurm does not know its account or QOS now.", False),
    ("(Account|QOS)NotAllowed", "Its account or QOS is not allowed.", True),
    (r"(QOS|Assoc)MaxWall\w*", "It asks for more time than your account or QOS allows.", True),
    (r"(QOS|Assoc)Max\w*Per(Job|Node)\w*", "It asks for more than one job is allowed.", True),
    (r"QOSMin\w*", "It asks for less than its QOS requires, such as no GPU.", True),
    (r"(QOS|Assoc)Grp\w*(Minutes|Wall)\w*", "Your account's budget does not cover it now.", False),
    (r"(QOS|Assoc|Max)\w*", "Waiting for other jobs under the same limit to end.", False),
]

_LOG_LINES = [
    (r"oom[-_]kill|Out Of Memory|[Ee]xceeded (job )?memory limit", State.OUT_OF_MEMORY),
    (r"\*\*\* JOB .* DUE TO TIME LIMIT", State.TIMEOUT),
    (r"\*\*\* JOB .* DUE TO NODE FAILURE", State.NODE_FAILURE),
    (r"\*\*\* JOB .* DUE TO PREEMPTION", State.PREEMPTED),
    (r"\*\*\* JOB .* DUE TO JOB REQUEUE", State.PENDING),
    (r"\*\*\* JOB .* CANCELLED AT (?!.*TASK FAILURE)", State.CANCELLED),
]


def state_of(word: str) -> State:
    """A state that we do not know is alive: new releases add them."""
    return _STATES.get(word.split(" ")[0].rstrip("+"), State.RUNNING)


def explain(reason: str) -> tuple[str, bool]:
    """Why a job is pending, and whether it will be for ever if it has only the one partition."""
    for pattern, words, never in _REASONS:
        if re.fullmatch(pattern, reason):
            sentence = f"{words.removesuffix('.')} ({reason})." if words else ""
            return sentence, never
    return f"Waiting ({reason}).", False


def is_a_limit(reason: str) -> bool:
    """Whether a job is pending on a limit of its account or QOS."""
    return reason.startswith(("QOS", "Assoc", "Max"))


def over_limit(resources: Resources, limits: str) -> str | None:
    """The limit, out of a list like `cpu=8,gres/gpu=1`, that this job alone exceeds."""
    wanted = {
        "cpu": resources.cpus_per_node * resources.nodes,
        "node": resources.nodes,
        "mem": (resources.memory_mb or 0) * resources.nodes,
        "gres/gpu": resources.gpus,
        f"gres/gpu:{resources.gpu_type}": resources.gpus,
        "gres/shard": resources.shards * resources.nodes,
    }
    for name, most in re.findall(r"([\w/:.-]+)=([\d.]+[KMGT]?)", limits):
        if wanted.get(name, 0) > parse_memory(most):  # which reads a bare count as it is
            return f"{name}={most}"
    return None


def state_in_log(log: str) -> State | None:
    """How Slurm said that it ended a job. Without accounting, the log is all that remains."""
    return next((state for pattern, state in _LOG_LINES if re.search(pattern, log)), None)
