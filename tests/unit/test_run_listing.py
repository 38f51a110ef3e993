"""The list of runs over stored folders: filters, labels, CSV, and an index that is never stale."""

import csv
import datetime
import io
import shutil
import subprocess
from dataclasses import replace

import pytest
from support.harness import REPO, eventually

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.config import load_settings
from jupyter_gpu_lab.jobs.deleting import delete_job
from jupyter_gpu_lab.jobs.runs import index
from jupyter_gpu_lab.jobs.runs.comparing import compare
from jupyter_gpu_lab.jobs.runs.export import as_csv
from jupyter_gpu_lab.jobs.runs.labels import change_tags, set_note
from jupyter_gpu_lab.jobs.runs.listing import list_runs
from jupyter_gpu_lab.jobs.stored import find_job
from jupyter_gpu_lab.jobs.submission.commits import commit_of, top_of
from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.store import packing, runs
from jupyter_gpu_lab.store.files import read_cache
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.records import End

FIXTURES = REPO / "tests/fixtures"
OLD = "j2ve00fyh8v0"


@pytest.fixture
def stored(home):
    shutil.copytree(FIXTURES / "home-1", home)
    return Home(home)


def another(stored, **changes):
    """A copy of the old job, with the records of a submit."""
    folder = stored.create()
    shutil.copytree(stored.folder(OLD).path, folder.path, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "run-1", folder.path, dirs_exist_ok=True)
    folder.write_spec(replace(folder.spec, **changes))
    return find_job(folder.id)


def listed(**filters):
    return {run["id"]: run for run in list_runs(load_settings(), **filters)}


def remembered(stored, job):
    """Lists the runs until the index has this job, and then as a new process would."""
    path = stored.path / "cache/runs.json"
    eventually(lambda: listed() and job.id in (read_cache(path) or {}).get("jobs", ()))
    index._entries.clear()
    return listed()[job.id]


def test_an_older_job_shows_what_it_has_beside_the_first_format(stored):
    job = another(stored)
    old, new = listed()[OLD], listed()[job.id]
    assert (old["state"], old["inputs"], old["tags"], old["commit"]) == ("completed", {}, [], None)
    assert new["inputs"] == {"config.rate": 0.1} and new["commit"] == "0123abcd" * 5
    assert (new["tags"], new["note"]) == (["baseline"], "The first one")
    comparison = compare([find_job(OLD), job])
    assert comparison["inputs"] == {"config.rate": [None, 0.1]}
    assert not comparison["code"] and not comparison["packages"]
    assert f"Job {OLD} has no record of its packages." in comparison["remarks"]


def test_packages_are_compared_as_they_are_at_a_rerun(stored, tmp_path):
    job, again = another(stored), another(stored)
    for name in ("numpy-2.2.0.dist-info", "Extra_Thing-1.0-py3.11.egg-info", "numpy"):
        (tmp_path / "site-packages" / name).mkdir(parents=True)
    record = runs.read(job.folder, runs.SUBMIT) | {"sites": [str(tmp_path / "site-packages")]}
    runs.write(job.folder, runs.SUBMIT, record)
    runs.copy_for_rerun(job.folder, again.folder)
    assert compare([job, again])["packages"] == {
        "extra-thing": [None, "1.0"],
        "numpy": ["2.1.0", "2.2.0"],
    }


def test_the_index_follows_every_change(stored):
    job = another(stored, resources=Resources(gpus_per_node=2))
    task = job.folder.task(0)
    started = task.attempt(0).start()["time"]
    task.attempt(0).write_end(End("failed", started + 1800))
    assert remembered(stored, job)["state"] == "failed"

    later = task.begin_attempt(may_repeat=True)  # as after `scontrol requeue`
    later.write_start({"time": started + 3600, "nodes": "a"})
    later.write("result", task.attempt(0).read("result") | {"scalars": {"loss": 0.5}})
    later.write_end(End("completed", started + 7200))
    assert listed()[job.id]["results"] == {"loss": 0.5}
    assert remembered(stored, job)["gpu_hours"] == pytest.approx(3)

    for number in range(20):  # faster than the clock of a file system ticks
        set_note(job, f"note {number}")
        assert listed()[job.id]["note"] == f"note {number}"
    before = remembered(stored, job)
    packing.pack(job.folder)
    assert not task.path.exists() and remembered(stored, job) == before
    delete_job(job, data_only=True)
    assert listed()[job.id] == before | {"has_data": False}
    delete_job(job)
    assert list(listed()) == [OLD] and job.id not in (stored.path / "cache/runs.json").read_text()


def test_damage_costs_only_its_own_row(stored):
    job, other = another(stored), another(stored)
    remembered(stored, other)
    index._entries.clear()
    for path in (job.folder.path / "job.json", other.folder.path / "run.json"):
        path.write_text("{")
    (stored.path / "cache/runs.json").write_text('{"format": 1, "jobs": {"j')
    found = listed()
    assert (found[job.id]["name"], found[job.id]["state"]) == ("(damaged)", "unknown")
    assert found[other.id]["state"] == found[OLD]["state"] == "completed"


def test_filters(stored):
    noon = datetime.datetime(2020, 3, 5, 12)
    job = another(stored, created=noon.timestamp())
    for notebook in ("train", "Train.ipynb", "work/train", "tr*", ["other", "train"]):
        assert list(listed(notebook=notebook)) == [job.id]
    assert not listed(notebook="rain") and not listed(tag="baseline, other")
    assert list(listed(tag=" BASELINE ")) == [job.id]
    for day in ("2020-03-05", "2020/3/5", noon.date()):
        assert list(listed(since=day, until=day)) == [job.id]
    assert job.id in listed(since="2020-03-05 11:59") and job.id in listed(until="2 weeks ago")
    assert not any(job.id in listed(since=each) for each in ("2020-03-05T12:01", "7d", "today"))
    for slip in ("03/05/2020", 7, "soon", True):
        with pytest.raises(gpulab.OptionError, match="is not a date"):
            listed(since=slip)


def test_a_frame_keeps_a_large_seed_and_may_be_empty(stored):
    job = another(stored)
    runs.write(job.folder, runs.SUBMIT, {"inputs": {"seed": 2**63 + 1, "state": "mine"}})
    frame = gpulab.runs()
    assert frame.loc[job.id, ["seed", "state", "state_"]].tolist() == [
        2**63 + 1,
        "completed",
        "mine",
    ]
    assert gpulab.runs(tag="none").empty and "gpu_hours" in gpulab.runs(tag="none")


def test_text_stays_text_in_csv(stored):
    job = another(stored, name="=1+1")
    runs.write(job.folder, runs.SUBMIT, {"inputs": {"@x": "a\rb", "shift": -0.1 - 0.2}})
    change_tags(job, ["+1"], ["Baseline"])
    set_note(job, '-2, "or"\r\nmore')
    text = as_csv([listed()[job.id]], ["name", "tags", "note", "@x", "shift", "lacking"])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [
        ["name", "tags", "note", "'@x", "shift", "lacking"],
        ["'=1+1", "'+1", '\'-2, "or"\nmore', "a\rb", "-0.30000000000000004", ""],
    ]


def test_labels_past_their_limits_change_nothing(stored):
    job = another(stored)
    for tags in ([f"t{number}" for number in range(32)], [" "], ["a\0"], [None]):
        with pytest.raises(gpulab.OptionError):
            change_tags(job, tags)
    for note in ("x" * 2001, "\x1b[2J", 5):
        with pytest.raises(gpulab.OptionError):
            set_note(job, note)
    assert (listed()[job.id]["tags"], listed()[job.id]["note"]) == (["baseline"], "The first one")


def test_the_commit_is_the_one_that_git_names(tmp_path):
    def git(*words, folder=tmp_path):
        argv = ["git", "-c", "user.name=a", "-c", "user.email=a@b", "-C", folder, *words]
        return subprocess.run(argv, check=True, capture_output=True, text=True, timeout=60).stdout

    def check(folder):
        assert commit_of(top_of(str(folder))) == git("rev-parse", "HEAD", folder=folder).strip()

    git("init")
    assert commit_of(str(tmp_path)) is None
    git("commit", "--allow-empty", "-m", "One")
    (tmp_path / "inner").mkdir()
    check(tmp_path / "inner")
    git("worktree", "add", "tree")
    git("commit", "--allow-empty", "-m", "Two", folder=tmp_path / "tree")
    git("pack-refs", "--all")
    check(tmp_path / "tree")
    git("checkout", "--detach")
    check(tmp_path)
