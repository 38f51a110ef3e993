"""The routes and the sums behind the Lab extension."""

import time
from dataclasses import replace

import pytest
from support.lab import Server

from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.jobs.reports import outputs as following
from jupyter_gpu_lab.jobs.reports.timeline import peaks, timeline
from jupyter_gpu_lab.jobs.stored import find_job
from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.schedulers.slurm import rights
from jupyter_gpu_lab.schedulers.slurm.access import accounts_for
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.outputs import OutputWriter, as_text, stream
from jupyter_gpu_lab.store.records import End, Spec

AUTHORIZER = """
import os
from jupyter_server.auth import Authorizer
class NotNow(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return resource != "gpulab" or not os.path.exists("closed")
c.ServerApp.authorizer_class = NotNow
"""


@pytest.mark.slow
def test_the_routes(local):
    (local.private / "jupyter_server_config.py").write_text(AUTHORIZER)
    server = Server(local)
    first = server.api("status", "POST", body={})
    assert (first["jobs"], first["newest"], first["session"]["seconds_left"]) == ({}, "", None)
    local.submit("--wait", "--", "echo", "hi")
    job = local.jobs()[0]["id"]
    assert server.api("status", "POST", body={})["jobs"] == {}  # it has ended
    views = [{"id": job, "rank": 0}, {"id": job, "rank": 1}, {"id": "j00000000000"}]
    answer = server.api("status", "POST", body={"after": "", "views": views})
    assert answer["jobs"][job]["state"] == "completed" and answer["jobs"]["j00000000000"] is None
    assert as_text(answer["views"][0]["output"]["outputs"]) == "hi\n"
    assert "no rank 1" in answer["views"][1]["problem"]
    assert "hi" in server.api(f"jobs/{job}/card")["text/plain"].splitlines()
    assert server.api("choices")["partitions"][0]["accounts"] == []

    bad = [[], {"jobs": job}, {"jobs": ["../x"]}, {"jobs": ["a"] * 1001}, {"after": 1}]
    bad += [{"views": [view]} for view in ({}, {"id": job, "offset": -1}, {"id": job, "row": "1"})]
    for body in bad:
        status, said = server.request("gpulab/api/status", "POST", body=body)
        assert status == 400 and said["message"], body
    for path in ("status", "templates/shell"):
        status, said = server.request(f"gpulab/api/{path}", "POST", body={"a": "x" * 2**17})
        assert (status, said["message"]) == (413, "The request is over 128 KiB.")
    assert server.request("gpulab/api/timeline?span=year")[0] == 400
    for path, status in {"../a.ipynb": 400, "/a.ipynb": 400, 3: 400, "a.ipynb": 409}.items():
        answer = server.request(f"gpulab/api/jobs/{job}/origin", "POST", body={"notebook": path})
        assert answer[0] == status, path

    routes = {"status": "POST", "choices": "GET", "timeline": "GET", f"jobs/{job}/card": "GET"}
    routes[f"jobs/{job}/origin"] = "POST"
    for token in (False, True):
        for path, method in routes.items():
            assert server.request(f"gpulab/api/{path}", method, token=token)[0] == 403, path
        local.write("closed", "")


def stored_job(home, created, started=None, ended=None):
    folder = Home(home).create()
    folder.write_spec(Spec("command", "x", "local", Resources(), "/", "", created))
    if started:
        (attempt := folder.task(0).attempt(0)).path.mkdir(parents=True)
        attempt.write("start", {"time": started, "nodes": ""})
        attempt.write_end(End("completed", ended))
    return folder


def test_the_timeline_counts_the_most_at_once(home):
    assert peaks([(0, 2), (1, 1.5), (2, 3), (5, 5.1), (7, 99)], [0, 2, 4, 6, 7, 8]) == [
        2,
        1,
        1,
        0,
        1,
    ]
    now = time.time()
    stored_job(home, now - 2990, now - 2000, now - 1000)
    stored_job(home, now - 2500, now - 1500, now - 1499)
    stored_job(home, now - 90_000, now - 90_000, now - 89_000)
    hour, week = (timeline(load_settings(), span) for span in ("hour", "week"))

    def at(view, state, ago):
        return next(n for t, n in zip(view["time"], view[state], strict=True) if t >= now - ago)

    assert [at(hour, "pending", ago) for ago in (3300, 2800, 2200, 1700, 500)] == [0, 1, 2, 1, 0]
    assert [at(hour, "running", ago) for ago in (2200, 1700, 1499.5, 500)] == [0, 1, 2, 0]
    assert at(week, "running", 89_500) == 1


def test_the_tail_keeps_up_and_says_what_it_left_out(home):
    folder = stored_job(home, 1, 2, 3)
    folder.write_spec(replace(folder.spec, requeue=1))
    writer, job = OutputWriter(folder.task(0).attempt(0).output(0).path), find_job(folder.id)
    place = [0, 0]

    def tail(*outputs):
        for output in outputs:
            writer.write(output)
        writer.flush()
        piece = following.output_tail(job, 0, *place)
        place[:] = piece["attempt"], piece["offset"]
        return piece["outputs"], piece["cut"]

    def shown(text, kind="display_data"):
        bundle = {"data": {"text/plain": text}, "metadata": {}}
        return {"output_type": kind, "transient": {"display_id": "a"}} | bundle

    bar = [stream("stdout", f"\r{n}%") for n in range(90_000, 100_000)]
    assert tail(stream("stdout", "a\r\n"), *bar) == ([stream("stdout", "a\r\n\r99999%")], False)
    updates = [shown(str(n), "update_display_data") for n in range(1000)]
    assert tail(shown("first"), *updates) == ([shown("first"), updates[-1]], False)
    clear = {"output_type": "clear_output", "wait": True}
    assert tail(shown("old"), clear, shown("new"), clear) == ([clear, shown("new"), clear], False)
    figure = shown("x" * 6 * 2**20)  # larger than the tail, and still whole
    assert tail(figure) == ([figure], False)
    outputs, cut = tail(shown("x" * 20 * 2**20), stream("stdout", "after"))
    assert cut and as_text(outputs) == "\n[… 20 MiB left out]\nafter"
    outputs, cut = tail(*(stream(("stdout", "stderr")[n % 2], f"{n}\n") for n in range(5000)))
    assert cut and len(outputs) == 201 and outputs[-1]["text"] == "4999\n"
    writer.close()

    (attempt := folder.task(0).attempt(1)).path.mkdir()
    writer = OutputWriter(attempt.output(0).path)
    assert tail(stream("stdout", "requeued")) == ([], False) and place == [1, 0]
    assert tail() == ([stream("stdout", "requeued")], False)
    writer.close()


def test_only_what_the_user_may_use_is_offered():
    partitions = """PartitionName=all AllowAccounts=ALL AllowQos=ALL State=UP
PartitionName=lab AllowAccounts=vision DenyQos=long State=UP
PartitionName=theirs AllowAccounts=physics AllowQos=ALL State=UP
PartitionName=closed AllowAccounts=ALL AllowQos=ALL State=DRAIN"""
    users = "me|c|course|course||normal||||\nme|c|course|vision||normal,long,high||||"
    rules = rights.parse_records(partitions, "PartitionName")
    access = rights.Access((), rights.parse_users(users, "c")["me"], rules)
    course = {"name": "course", "default": True, "qos": ["normal"]}
    vision = {"name": "vision", "default": False, "qos": ["normal", "long", "high"]}
    assert [accounts_for(access, name) for name in rules] == [
        [course, vision],
        [vision | {"qos": ["normal", "high"]}],
        None,
        None,
    ]
    assert accounts_for(rights.Access(), "any") == []  # no accounting
