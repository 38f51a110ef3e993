"""`gpulab usage` against Slurm's own figures, and where Slurm keeps none."""

import json
import os
from collections import Counter
from contextlib import closing

import pytest
from support.harness import Driver, eventually
from support.own_accounts import OwnAccounts
from support.own_cluster import OwnCluster

from jupyter_gpu_lab.store.folder import JobFolder

pytestmark = pytest.mark.slow


def usage(workspace, *words):
    done = workspace.gpulab("usage", "--json", *words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def refusal(workspace, *words):
    done = workspace.gpulab("usage", *words)
    assert done.returncode and not done.stdout and done.stderr.count("\n") == 1, done
    return done.stderr


def seconds(rows, amount="gpu_hours"):
    return round(3600 * sum(row[amount] for row in rows))


@pytest.mark.cluster
def test_an_accounts_total_is_what_sacct_gives(slurm):
    parent = f"faculty{os.urandom(3).hex()}"
    child = f"{parent}lab"

    def change(words):
        slurm.as_admin("sacctmgr", "-i", *words.split())

    def sbatch(account, *options):
        argv = ["sbatch", "--parsable", "-A", account, "--mem=50M", "-o", "/dev/null", *options]
        return eventually(lambda: slurm.command(*argv).stdout.strip())  # once slurmctld knows it

    def records(fields):
        asked = ["sacct", "-nPXD", "-A", f"{parent},{child}", "-S", "now-1hour", "-o", fields]
        return [line.split("|") for line in slurm.ok(*asked).splitlines()]

    change(f"add account {parent}")
    try:
        change(f"add account {child} parent={parent}")
        change(f"add user {slurm.user} account={parent},{child}")
        sbatch(child, "--gpus=a100:1", "--array=0-2", "--wrap=sleep 1")
        held = sbatch(parent, "--gpus=1", "--wrap=sleep 600")
        eventually(lambda: any(s == "RUNNING" and int(n) for s, n in records("State,ElapsedRaw")))
        eventually(lambda: seconds(usage(slurm, "-A", parent, "--by=account")[0][:1]) > 1)
        eventually(lambda: [held, "RUNNING"] in records("JobID,State"))
        slurm.as_admin("scontrol", "suspend", held)
        eventually(lambda: any(time > "00:00:01" for (time,) in records("Suspended")))
        slurm.as_admin("scontrol", "resume", held)
        slurm.ok("scontrol", "requeuehold", held)
        ended = {"COMPLETED": 3, "REQUEUED": 1}
        eventually(lambda: ended.items() <= Counter(s for (s,) in records("State")).items())

        rows, _ = usage(slurm, "--account", parent.upper(), "--by", "account", "--rate", "3600")
        expected = Counter()
        for account, elapsed in records("Account,ElapsedRaw"):
            expected[account] += int(elapsed)
        assert {row["account"]: row["cost"] for row in rows} == expected
        assert [row["jobs"] for row in rows] == [1, 3]
        own, _ = usage(slurm)
        assert seconds([row for row in own if row["account"] in expected]) == expected.total()
        assert f"Did you mean {child}" in refusal(slurm, "-A", f"{child}s")
    finally:
        slurm.ok("scancel", "-A", parent)
        slurm.ok("scancel", "-A", child)
        eventually(lambda: not slurm.ok("squeue", "-h", "-A", f"{parent},{child}"))
        both = f"{child},{parent}"
        for words in (f"user {slurm.user} account={both}", f"account {child}", f"account {parent}"):
            slurm.command("sacctmgr", "-i", "delete", *words.split(), user=None, group=None)


@pytest.fixture
def site(slurm):
    """It hides others' jobs, and refuses a query of more than ten days."""
    tracked = "gres/gpu,gres/gpu:a100,gres/gpu:1g.10gb,gres/shard"
    settings = ("PrivateData=jobs,users", "MaxQueryTimeRange=10-0", "PurgeJobAfter=1200months")
    with closing(OwnAccounts(tracked, *settings)) as site:
        site.start()
        for words in ("science", "vision parent=science", "arts"):
            site.change(f"add account {words}")
        site.change("add user gpulab1,gpulab2 account=science,vision,arts")
        slurm.environment["SLURM_CONF"] = str(site.conf)
        yield site


@pytest.mark.long
@pytest.mark.cluster
def test_a_private_sites_totals_are_sreports(slurm, site):
    a100 = {"cpu": 4, "gres/gpu": 2, "gres/gpu:a100": 2}
    slices = {"cpu": 1, "gres/gpu": 3, "gres/gpu:1g.10gb": 3}
    for run in (
        (1, "gpulab1", "vision", "2024-09-29T10:00", "2024-11-02T07:30", a100),
        (2, "gpulab2", "vision", "2024-10-26T20:00", "2024-10-27T03:00", slices),
        (2, "gpulab2", "vision", "2024-10-27T05:00", "2024-10-28T01:15", slices),
        (3, "gpulab2", "science", "2024-10-31T12:00", None, {"cpu": 2, "gres/gpu": 1}),
        (4, "gpulab2", "arts", "2024-10-10", "2024-10-11", {"cpu": 1, "gres/shard": 4}),
    ):
        site.add_run(*run)
    days = ("--since=2024-10", "--until=2024-10", "--timezone=Europe/Berlin")

    def sreport(resource, *where):
        """Its days are those of slurmdbd's zone, so it is asked for Berlin's October by the hour."""
        when = ("start=2024-09-30T22:00", "end=2024-10-31T23:00", "format=Login,Used")
        asked = ("sreport", "-nP", "-t", "seconds", "-T", resource, "cluster")
        argv = ("env", "TZ=UTC", *asked, "AccountUtilizationByUser", *when, *where)
        rows = [line.split("|") for line in site.admin(*argv).split()]
        return sum(int(used) for user, used in rows if user)

    site.roll_up("2024-09-28", "2024-11-04")
    own, _ = usage(slurm, *days, "--by=day")
    assert seconds(own) == sreport("gres/gpu", "user=gpulab1") == 2 * (31 * 24 + 1) * 3600
    assert [row["gpu_hours"] for row in own][25:28] == [48, 50, 48]
    rows, said = usage(slurm, *days, "-u", "gpulab1", "-A", "science")
    assert rows == [] and "does not show you sub-accounts" in said
    for whose in (["--all"], ["-A", "science"], ["-u", "gpulab2"]):
        assert "hides other users' jobs from you" in refusal(slurm, *days, *whose)

    site.change("add coordinator account=science names=gpulab1")
    rows, _ = usage(slurm, *days, "-A", "science", "--by=user,account")
    assert [(row["user"], row["account"], row["jobs"]) for row in rows] == [
        ("gpulab1", "vision", 1),
        ("gpulab2", "science", 1),
        ("gpulab2", "vision", 1),
    ]
    assert seconds(rows) == sreport("gres/gpu")
    assert len(usage(slurm, *days, "-A", "vision")[0]) == 2
    assert "you coordinate: science" in refusal(slurm, *days, "-A", "science,arts")

    site.change("modify user gpulab1 set AdminLevel=Operator")
    rows, said = usage(slurm, *days, "--all", "--by=type")
    assert seconds(rows, "cpu_hours") == sreport("cpu") and not said
    assert seconds(rows, "shard_hours") == sreport("gres/shard") == 4 * 86400
    for kind in ("a100", "1g.10gb"):
        assert seconds(row for row in rows if row["type"] == kind) == sreport(f"gres/gpu:{kind}")

    site.change("delete user gpulab1,gpulab2 account=vision")
    site.change("delete account vision")
    assert seconds(usage(slurm, *days, "-A", "science")[0]) == sreport("gres/gpu")


def held_seconds(workspace):
    attempts = [JobFolder(path).task(0).attempt(0) for path in workspace.folders()]
    return [each.end().time - each.start()["time"] for each in attempts]


def test_with_no_slurm_ones_own_jobs_are_counted(local):
    local.submit("--wait", "--gpus", "1", "--", "true")  # on the CPU, as there is no GPU
    Driver(local).use(0, 0)
    local.submit("--wait", "--gpus", "2", "--", "true")
    (row,), said = usage(local, "--by", "total")
    assert row["jobs"] == 2 and "your gpulab jobs that have not been deleted" in said
    assert 3600 * row["gpu_hours"] == pytest.approx(2 * held_seconds(local)[1], abs=0.001)
    assert "Only your own jobs" in refusal(local, "--all")

    (local.folders()[0] / "job.json").write_text("{")
    (row,), said = usage(local)
    assert row["jobs"] == 1 and "Left out, as unreadable: 1 job." in said


@pytest.mark.cluster
def test_a_site_that_keeps_no_accounts(slurm):
    with closing(OwnCluster()) as site:
        site.start()
        slurm.environment["SLURM_CONF"] = str(site.conf)
        slurm.submit("--wait", "-c", "3", "--", "true")
        (row,), said = usage(slurm)
        assert 3600 * row["cpu_hours"] == pytest.approx(3 * held_seconds(slurm)[0], abs=0.001)
        assert "Slurm keeps no accounts here" in said and "keeps no" in refusal(slurm, "-A", "x")


@pytest.mark.long
@pytest.mark.cluster
def test_a_hosts_usage_from_a_laptop(bed):
    bed.cluster.connect()
    bed.laptop.submit("--ssh", "cluster", "--wait", "--gpus", "1", "--", "sleep", "2")
    eventually(lambda: seconds(usage(bed.laptop, "--ssh", "cluster")[0]) >= 2)
    shown = bed.laptop.gpulab("usage", "--ssh", "cluster", "-A", "research").stdout
    assert shown.startswith("Jobs under research on cluster, ") and bed.cluster.user in shown
    assert "On cluster: --account: Slurm has no" in refusal(bed.laptop, "--ssh=cluster", "-A", "x")
    assert usage(bed.laptop)[0] == []  # nothing ran on the laptop itself
