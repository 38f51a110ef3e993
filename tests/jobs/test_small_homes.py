"""Sizes, removing by age and state, retention, packing, and the log for bug reports."""

import errno
import os
import time
from pathlib import Path

import pytest
from support.harness import eventually

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.containers.runtime import build_once
from jupyter_gpu_lab.store import quota
from jupyter_gpu_lab.store.files import read_json, write_record

MB = 10**6


def age(folder, days):
    """Makes it have ended so long ago."""
    then = time.time() - days * 86400
    for path in folder.glob("tasks/*/0/end.json"):
        write_record(path, read_json(path) | {"time": then})
    os.utime(folder / "job.json", (then, then))


def stored(workspace, ids):
    """The bytes of these jobs, and of all data. A job that is running also has its reserve."""
    folders = [workspace.home / "blobs", *(workspace.home / "jobs" / each for each in ids)]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return sum(path.stat().st_size for path in files)


def four_jobs(workspace):
    (kernel := workspace.kernel()).ok("import os")
    for ending in ("", "1 / 0", "", "1 / 0"):
        kernel.ok(f"data = os.urandom({2 * MB})")
        kernel.run(f"%%submit --wait\nprint('size', n := len(data))\n{ending}")
    eventually(lambda: not workspace.processes())
    for folder in workspace.folders()[:2]:
        age(folder, days=10)
    return kernel, [folder.name for folder in workspace.folders()]


@pytest.mark.slow
def test_sizes_are_shown_and_jobs_are_removed_by_age_and_state(local):
    kernel, ids = four_jobs(local)
    assert all(2 * MB < job["size"] < 2.1 * MB for job in local.jobs())
    for listing in (local.gpulab("jobs").stdout, kernel.ok("%jobs").said):
        assert listing.count("1.9 MiB") == 4 and "Your jobs take 7.7 MiB" in listing
    assert local.gpulab("rm", "--older-than", "1w", "--dry-run").stdout.split()[-2:] == ids[1::-1]
    assert "2 jobs" in local.gpulab("rm", "--state", "Failed, canceled", "--dry-run").stdout
    assert "freed 1.9 MiB" in local.gpulab("rm", "--older-than=7 days", "--state=failed").stdout
    assert [folder.name for folder in local.folders()] == [ids[0], *ids[2:]]

    kernel.ok("%submit --as going -- sleep 600")
    assert "the data of 3 jobs" in kernel.ok("%jobs rm --all --data").said
    assert stored(local, ids) < 0.2 * MB
    assert [job["state"] for job in local.jobs()[1:]] == ["failed", "completed", "completed"]
    kernel.ok(f"old = gpulab.get_job({ids[0]!r})")
    assert kernel.value("(old.logs(), old.table().n.tolist())") == ("size 2000000\n", [2 * MB])
    for use in ("old.result()", "old.pull(force=True)", "old.rerun()"):
        assert "has been deleted" in kernel.refused(use)
    assert "0 jobs" in local.gpulab("rm", "--all", "--data").stdout


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ([], "--older-than, --state or --all"),
        (["--older-than", "7"], "Write 12h, 30d or 2w"),
        (["--older-than", "-1d"], "--help"),
        (["--state", "running"], "Choose from"),
        (["--state", "faild"], "Did you mean failed"),
    ],
)
def test_a_slip_in_rm_is_named(local, words, remedy):
    done = local.gpulab("rm", *words)
    assert done.returncode == 2 and remedy in done.stderr


@pytest.mark.slow
def test_retention_is_off_until_it_is_set(local):
    kernel, ids = four_jobs(local)
    local.ok("gpulab", "gc")
    assert [job["has_data"] for job in local.jobs()] == [True] * 4
    assert [(folder / "packed.zip").exists() for folder in local.folders()] == [
        True,
        True,
        False,
        False,
    ]
    assert kernel.value(f"gpulab.get_job({ids[0]!r}).result()['n']") == 2 * MB
    local.configure(retention_days=7)
    (local.home / "tidied").unlink()  # as after an hour
    local.submit("--", "true")
    assert [job["has_data"] for job in local.jobs()[1:]] == [True, True, False, False]
    assert "ZeroDivisionError" in local.gpulab("logs", ids[1]).stdout
    assert 4 * MB < stored(local, ids) < 4.2 * MB


@pytest.mark.slow
def test_a_finished_sweep_keeps_few_files(anywhere):
    (kernel := anywhere.kernel()).ok("import os")
    kernel.ok("""%%submit --sweep n=range(6) --as run
print("task", n); (gpulab.checkpoint.folder() / "kept").touch() if n == 0 else None
assert n != 3 or os.path.exists("mended")
items = [n, os.urandom(50)]""")
    count = lambda: len([*anywhere.folders()[0].rglob("*"), *anywhere.home.glob("blobs/*")])  # noqa: E731
    eventually(
        lambda: (anywhere.folders()[0] / "packed.zip").exists() and not anywhere.processes(), 120
    )
    assert count() < 30 and (anywhere.folders()[0] / "tasks/0/checkpoints/kept").exists()
    assert kernel.value("run.table().state.tolist()") == [
        *["completed"] * 3,
        "failed",
        *["completed"] * 2,
    ]
    assert "AssertionError" in kernel.value("run[3].logs()")
    kernel.ok("%%submit --after {run[4]} --wait\nfirst = items[0]")
    anywhere.write("mended", "")
    kernel.ok(
        "again = run.rerun(failed=True); again.wait(); run[5].pull(force=True)\n%jobs rm --state failed"
    )
    anywhere.ok("gpulab", "gc")
    assert kernel.value("(first, items[0], [r['items'][0] for r in again.results()])") == (
        4,
        5,
        [*range(6)],
    )
    kernel.ok("again.delete(data_only=True)")
    assert kernel.value("again[2].logs()") == "task 2\n" and "deleted" in kernel.refused(
        "again[2].result()"
    )


@pytest.mark.slow
def test_a_cancelled_sweep_keeps_few_files(slurm):
    job = slurm.submit("--hold", "--sweep", "n=range(50)", "--", "true")
    slurm.ok("gpulab", "cancel", job)
    eventually(lambda: slurm.jobs()[0]["message"] == "50 cancelled.")
    assert len(list(slurm.folders()[0].rglob("*"))) < 12


@pytest.mark.parametrize(
    ("text", "room"),
    [
        (
            "  Filesystem blocks quota limit grace files quota limit grace\n server:/home 16 0 50 0 4 0 0 0",
            (34 * 1024, float("inf")),
        ),
        ("/dev/sda1  120* 100 200 1700000000  7 10 20 0", (0, 3)),
        ("     /scratch/lustre\n   1024  2048  4096  -  10  100  200  -", (2**20, 90)),
        ("/dev/sda1  120 0 0 0  7 0 0 0", None),
        ("Disk quotas for user u (uid 1): none", None),
    ],
)
def test_what_quota_and_lfs_print(text, room):
    assert quota.parse_quota(text) == (room and quota.Room(*room, True))


def test_software_that_a_purge_has_thinned_is_made_again(tmp_path):
    def build(draft):
        (draft / "package").mkdir()
        (draft / "package/module.py").write_text(str(len(builds)))
        builds.append(draft)

    builds, folder = [], tmp_path / "runtime"
    for victim in (None, None, "package/module.py", ".gpulab-manifest.json"):
        if victim:
            (folder / victim).unlink()
        build_once(folder, build)
    assert (folder / "package/module.py").read_text() == "2" and os.listdir(tmp_path) == ["runtime"]


@pytest.mark.parametrize("failures", [2, 1000])
def test_a_stale_handle_is_not_damage(home, monkeypatch, failures):
    job, read, left = gpulab.submit(abs, -1, wait=True), Path.read_bytes, iter(range(failures))

    def stale(path):
        if path.name == "end.json" and next(left, None) is not None:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return read(path)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", stale)
        assert gpulab.get_job(job.id).state == ("completed" if failures == 2 else "unknown")
    assert gpulab.get_job(job.id).result() == 1


@pytest.mark.slow
def test_the_debug_log_has_commands_and_errors_and_no_secrets(slurm):
    words = [
        "submit",
        "--wait",
        "--comment=https://me:hunter22@host",
        "--",
        "true",
        "--token=abc123",
    ]
    slurm.ok("gpulab", *words)
    assert not list(slurm.home.glob("debug*"))
    slurm.environment |= {"GPULAB_DEBUG": "1", "HF_TOKEN": "hf_verysecret"}
    secrets = ["-p", "hf_verysecret", "--comment=https://me:hunter22@host"]
    assert "no partition" in slurm.gpulab("submit", "-t", "5", *secrets, "--", "true").stderr
    assert slurm.gpulab(*words).returncode == 0
    logs = {path.name: path.read_text() for path in slurm.home.glob("debug-*.log")}
    text = "".join(logs.values())
    assert any("node" in name for name in logs) and all(
        p.stat().st_mode & 0o077 == 0 for p in slurm.home.glob("debug*")
    )
    assert "ran /usr/bin/sbatch --parsable" in text and "swallowed SchedulerError at" in text
    assert not [secret for secret in ("hf_verysecret", "hunter22", "abc123") if secret in text]
