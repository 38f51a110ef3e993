import os
import threading
import time

import pytest

from jupyter_gpu_lab import JobNotFoundError, StoreError, get_job, submit
from jupyter_gpu_lab.containers.runtime import build_once
from jupyter_gpu_lab.store.files import read_json, write_record
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.manifest import write_manifest
from jupyter_gpu_lab.store.outputs import OutputWriter, all_outputs, as_text, read_outputs, stream


def test_collecting_is_safe_beside_submits(tmp_path):
    home, done = Home(tmp_path), threading.Event()

    def collect():
        while not done.is_set():
            home.collect()

    collectors = [threading.Thread(target=collect) for _ in range(2)]
    for collector in collectors:
        collector.start()
    try:
        for _ in range(400):
            folder = home.create()
            digest = folder.blobs().put([b"the same each time"])
            for _ in range(3):
                assert folder.blobs().read(digest) == b"the same each time"
            folder.remove()
    finally:
        done.set()
        for collector in collectors:
            collector.join()
    home.collect()
    assert not list(tmp_path.glob("blobs/*"))


def test_collecting_takes_only_old_software_that_no_job_names(tmp_path):
    def make(names, days):
        for name in names:
            (folder := tmp_path / name).mkdir(parents=True, exist_ok=True)
            (folder / "data").write_bytes(bytes(10_000))
            for path in (folder / "data", folder):
                os.utime(path, (time.time() - days * 86400,) * 2)

    home = Home(tmp_path)
    (tmp_path / "runtimes/launch-a").mkdir(parents=True)
    write_record(tmp_path / "runtimes/launch-a/launch.json", {"runtime": f"{tmp_path}/runtimes/b"})
    named = {"runtime": f"{tmp_path}/runtimes/launch-a", "packages": f"{tmp_path}/site-packages/c"}
    home.create().write("job", {"format": 99} | named)
    kept = ["runtimes/launch-a", "runtimes/b", "runtimes/shims-d", "site-packages/c", "sessions/1"]
    kept += ["site-packages/reused", "images/own"]
    make([*kept, "runtimes/e", "site-packages/f", "site-packages/.draft", "cache/slurm-0"], days=2)
    make(["sessions/2"], days=31)
    write_manifest(tmp_path / "site-packages/reused")
    make(["site-packages/reused"], days=2)
    build_once(tmp_path / "site-packages/reused", lambda _: pytest.fail("it was built again"))
    assert home.collect() >= 50_000
    assert {str(path.parent.relative_to(tmp_path)) for path in tmp_path.glob("*/*/data")} == {*kept}


def test_damaged_data_is_never_loaded_or_reused(tmp_path):
    blobs = Home(tmp_path).create().blobs()
    digest = blobs.put([b"abc"])
    (blobs.root / digest).write_bytes(b"abd")
    with pytest.raises(StoreError, match="damaged"):
        blobs.read(digest)
    assert blobs.read(blobs.put([b"abc"])) == b"abc"


def test_a_torn_line_waits_and_long_output_keeps_both_ends(tmp_path):
    writer = OutputWriter(path := tmp_path / "out", head=200, tail=200)
    for n in range(1000):
        writer.write(stream("stdout", f"{n}\n"))
    writer.close()
    text = as_text(all_outputs(path))
    assert text.startswith("0\n1\n") and text.endswith("998\n999\n") and "left out" in text
    size = path.stat().st_size
    with open(path, "ab") as file:
        file.write(b'{"output_type": "str')
    assert read_outputs(path, size) == ([], size)


def test_a_job_is_private_and_a_newer_format_is_refused(home):
    job = submit(abs, -1, wait=True)
    assert job.result() == 1 and get_job(f" {job.id.upper()} ") == job
    assert all(path.stat().st_mode & 0o077 == 0 for path in [home, *home.rglob("*")])
    spec = home / "jobs" / job.id / "job.json"
    write_record(spec, read_json(spec) | {"format": 99})
    with pytest.raises(StoreError, match="Upgrade"):
        get_job(job.id).wait()
    for bad in ("../jobs", "", "123"):
        with pytest.raises(JobNotFoundError):
            get_job(bad)
