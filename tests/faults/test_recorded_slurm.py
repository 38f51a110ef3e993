"""What other versions of Slurm printed for our own commands, in one known scene."""

import json
import re

import pytest
from support.harness import REPO, eventually

from jupyter_gpu_lab.schedulers.slurm import cluster, overview, queue, reasons, rights

RECORDED = REPO / "tests/recorded"
COMMANDS = {
    "queue": queue.SQUEUE,
    "nodes": cluster.SINFO,
    "overview nodes": overview.SINFO,
    "overview queue": overview.SQUEUE,
    "qos": rights.QOS,
    "users": rights.USERS,
    "partitions": rights.PARTITIONS,
}


def check(printed):
    rows = [row for job in queue.parse_queue(printed["queue"]).values() for row in job]
    told = {
        (reasons.state_of(row.state).value, row.reason) for row in rows if row.id in printed["ids"]
    }
    assert {state for state, _ in told} == {"running", "pending", "cancelled"}
    assert ("pending", "JobHeldUser") in told
    running, cancelled, held = printed["ids"]
    assert sorted(row.place for row in rows if row.id == held) == [0, 1, 2]
    assert reasons.state_in_log(printed["cancelled log"]) == "cancelled"
    first = cluster.parse_nodes(printed["nodes"])[0]
    assert first[:1] + first[4:] == ("node1", 16, 32000, {"a100": 4}, 16)
    views = overview.parse_overview(printed["overview nodes"], printed["overview queue"], "gpulab1")
    view = next(view for view in views if view["default"])
    assert view["gpus"] == {"a100": {"total": 8, "busy": 3, "free": 5}}
    assert view["my_jobs"] == {"running": 1, "pending": 3}
    partitions = rights.parse_records(printed["partitions"], "PartitionName")
    assert partitions["short"]["MaxTime"] == "00:30:00"
    if printed["qos"]:  # it had accounting
        history = queue.parse_history(printed["history"])
        states = [reasons.state_of(history[name]) for name in (running, cancelled, f"{held}_2")]
        assert states == ["running", "cancelled", "pending"]
        accounts = rights.parse_users(printed["users"], "gpulab")["gpulab1"]
        assert {row.account for row in accounts} == {"course", "research"}


@pytest.mark.parametrize("path", sorted(RECORDED.glob("*.json")), ids=lambda path: path.stem)
def test_recorded(path):
    check(json.loads(path.read_text()))


@pytest.mark.long
@pytest.mark.disruptive
def test_this_slurm_and_record_it_if_it_is_new(slurm):
    lines = ["--gpus 3", "", "--sweep n=1,2,3 --sbatch=--hold"]
    for line in lines:
        slurm.submit(*line.split(), "--", "sleep", "600")
    ids = [job["slurm_id"] for job in reversed(slurm.jobs())]
    eventually(lambda: (slurm.folders()[1] / "tasks/0/0/start.json").exists())
    slurm.ok("scancel", ids[1])
    slurm.environment["SLURM_TIME_FORMAT"] = "%s"

    history = [
        "sacct",
        "-nPX",
        "--format=JobID,State",
        "--starttime=now-86400",
        "-j",
        ",".join(ids),
    ]

    def settled():
        printed = {
            name: slurm.command(*argv).stdout
            for name, argv in (COMMANDS | {"history": history}).items()
        }
        seen = f"{ids[1]}|CANCELLED" in printed["history"] and f"{ids[2]}_[" in printed["history"]
        return (seen or not printed["qos"]) and "COMPLETING" not in printed["queue"] and printed

    log = slurm.folders()[1] / "scheduler-0-0.log"
    check(printed := eventually(settled, 40) | {"ids": ids, "cancelled log": log.read_text()})
    version = re.search(r"\d+\.\d+", slurm.command("sinfo", "--version").stdout)[0]
    if not (path := RECORDED / f"slurm-{version}.json").exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(printed, indent=1) + "\n")
