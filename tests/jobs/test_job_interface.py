"""What a Job shows to its user, and what a submit hands to the user's program."""

import copy
import pickle
import threading

import pytest
from support.harness import REPO

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.jobs.job import unwrap
from jupyter_gpu_lab.jobs.options.parser import asks_for_help, parse_words
from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.records import Spec


def test_the_public_names_of_a_job_are_those_in_the_reference():
    reference = (REPO / "docs/reference.md").read_text()
    table = reference.partition("| `Job` | |")[2].partition("\n\n")[0]
    public = [name for name in dir(gpulab.Job) if not name.startswith("_")]
    assert "pull" in public
    assert [name for name in public if f"`{name}" not in table] == []


def test_a_task_survives_a_pickle_and_a_copy(home):
    folder = Home(home).create()
    sweep = [{"n": 1}, {"n": 2}]
    folder.write_spec(Spec("command", "x", "local", Resources(), "/", "", 0, sweep=sweep))
    job = gpulab.get_job(folder.id)
    for task in (pickle.loads(pickle.dumps(job[-1])), copy.deepcopy(job[1])):
        assert {task} == {gpulab.get_job(f"{folder.id}_1")} != {job}
        assert unwrap(task).tasks == [1] and unwrap(task).folder.path == folder.path


@pytest.mark.parametrize(
    "line", ["train.py --help", "--gpus 1 train.py -h", "-- ls --help", "-- --help", "ls -l -h"]
)
def test_help_after_a_program_is_that_programs(line):
    words = line.split()
    assert not asks_for_help(words)
    assert parse_words(words).command[-1] == words[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_parallel": 2, "after": "nobody", "image": "no.sif"}, "--max-parallel"),
        ({"after": "nobody", "image": "no.sif"}, "no job 'nobody'"),
        ({"image": "no.sif"}, "no.sif"),
        ({}, "Cannot send the function or its arguments"),
    ],
)
def test_the_first_step_that_fails_refuses_and_leaves_no_job(home, options, message):
    with pytest.raises(gpulab.GpulabError, match=message):
        gpulab.submit(print, threading.Thread(), **options)
    assert Home(home).ids() == []
