"""What Slurm prints, in its several versions, and how that and the folder become a state."""

from dataclasses import replace

import pytest

from jupyter_gpu_lab import OptionError, SchedulerError, State
from jupyter_gpu_lab.jobs.verdict import Facts, decide
from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.schedulers.base import Report
from jupyter_gpu_lab.schedulers.choice import choose_backend
from jupyter_gpu_lab.schedulers.slurm import cluster, reasons
from jupyter_gpu_lab.schedulers.slurm.queue import Row, parse_history, parse_queue
from jupyter_gpu_lab.store.records import End

KILLED, DONE, REQUEUE = End("killed", 0), End("completed", 0), End("requeue", 0)
LOG = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00{} ***"


@pytest.mark.parametrize(
    ("facts", "told", "state"),
    [
        (Facts(), "pending", "pending"),
        (Facts(True), "pending", "running"),  # an old answer
        (Facts(True), "unknown", "unknown"),
        (Facts(True, DONE), "unknown", "completed"),
        (Facts(True, DONE, cancelled=True), "cancelled", "completed"),
        (Facts(True, End("failed", 0)), "running", "failed"),
        (Facts(True, KILLED), "running", "running"),
        (Facts(True, KILLED), "timeout", "timeout"),
        (Facts(True, KILLED), "completed", "failed"),
        (Facts(True, KILLED, cancelled=True), "unknown", "cancelled"),
        (Facts(True), "completed", "running"),  # the end marker is still on its way
        (Facts(True, end_age=999), "completed", "failed"),
        (Facts(True), None, "failed"),
        (Facts(), None, "failed"),
        (Facts(cancelled=True), None, "cancelled"),
        (Facts(True, REQUEUE), "timeout", "pending"),
        (Facts(True, REQUEUE, end_age=999), "timeout", "timeout"),
        (Facts(True, log=LOG.format("")), None, "cancelled"),
        (Facts(True, log=LOG.format(" DUE TO TIME LIMIT")), None, "timeout"),
        (Facts(True, log=LOG.format(" DUE to SIGNAL Terminated")), None, "cancelled"),
        (Facts(True, log=LOG.format(" DUE TO TASK FAILURE")), None, "failed"),
        (Facts(True, log=LOG.format(" DUE TO PREEMPTION")), None, "preempted"),
        (Facts(True, log=LOG.format(" DUE TO NODE FAILURE, SEE LOG")), None, "node_failure"),
        (
            Facts(True, KILLED, log="Detected 1 oom_kill event in StepId=7"),
            "failed",
            "out_of_memory",
        ),
        (Facts(True, log="Exceeded job memory limit"), "cancelled", "out_of_memory"),
    ],
)
def test_decide(facts, told, state):
    facts = replace(facts, logged=reasons.state_in_log(facts.log))
    assert decide(facts, told and Report(State(told))).state == state


def test_queue_and_history():
    queue = "gpulab:ja:100|12|3|PENDING|N/A|normal|ReqNodeNotAvail, a|b\nsomeone's\ncomment|1|N/A|RUNNING"
    assert parse_queue(queue) == {
        "ja": [Row(103, "12", "PENDING", "N/A", "normal", "ReqNodeNotAvail, a|b")]
    }
    history = parse_history("12_4|FAILED\n12_[5-6,9%2]|CANCELLED by 1000")
    assert {name: reasons.state_of(word) for name, word in history.items()} == {
        "12_4": "failed"
    } | dict.fromkeys(["12_5", "12_6", "12_9"], "cancelled")
    assert reasons.state_of("SOMETHING_NEW") == "running"


@pytest.mark.parametrize(
    ("reason", "never"),
    [
        ("PartitionTimeLimit", True),
        ("QOSMaxWallDurationPerJobLimit", True),
        ("QOSMaxGRESPerJob", True),
        ("DependencyNeverSatisfied", True),
        ("QOSMaxJobsPerUserLimit", False),
        ("AssocGrpGRES", False),
        ("SomethingNew", False),
    ],
)
def test_reasons(reason, never):
    words, is_never = reasons.explain(reason)
    assert is_never == never and reason in words and len(words) > len(reason) + 5


SINFO = """\
c1|cpu*|infinite|64|250000|(null)
g1|GPU|2-00:00:00|32+|500000+|gpu:A100_80GB:4(S:0-1),gpu:1g.10gb:7(S:0,1),shard:a100:32(S:0)
g2|GPU|2-00:00:00|32|500000|gpu:2
"""


def test_fit_on_a_mixed_cluster():
    nodes = cluster.parse_nodes(SINFO)
    assert (nodes[1].gpus, nodes[1].shards) == ({"A100_80GB": 4, "1g.10gb": 7}, 32)
    wanted = Resources(partition="gpu", gpu_type="a100_80gb", gpus_per_node=4)
    cluster.check_fit(wanted, nodes)
    assert (wanted.partition, wanted.gpu_type) == ("GPU", "A100_80GB")
    with pytest.raises(OptionError, match="2 such nodes, but partition GPU has 1"):
        cluster.check_fit(Resources(partition="GPU", nodes=2, gpus_per_node=4), nodes)


def test_a_configured_slurm_is_never_replaced_by_a_local_run(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.delenv("SLURM_CONF", raising=False)
    assert choose_backend("auto") == "local"
    monkeypatch.setenv("SLURM_CONF", "/etc/somewhere.conf")
    with pytest.raises(SchedulerError, match="not on PATH"):
        choose_backend("auto")
