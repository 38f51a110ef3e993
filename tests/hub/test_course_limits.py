"""`gpulab course` and `doctor` say when a part of a course would do nothing."""

import json
import os
import re
import shutil
from dataclasses import asdict, replace

import pytest
from support.harness import CLUSTER_USER, REPO
from support.hub import run, write_materials

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.courses.catalogue import Catalogue, known_course
from jupyter_gpu_lab.courses.course import Course, Limits, Materials
from jupyter_gpu_lab.courses.existing import Existing, overridden, parse_qos
from jupyter_gpu_lab.courses.files import read_course
from jupyter_gpu_lab.courses.policy import Policy, caveats, unenforced, unrecorded
from jupyter_gpu_lab.courses.review import review_file, review_materials
from jupyter_gpu_lab.courses.roster import read_roster
from jupyter_gpu_lab.spawner.options.schema import parse_profiles

SAMPLE = REPO / "tests/fixtures/course-1"
COURSE = Course("dl", "DL", ("grace",), ("ada",), "dl", "dl", limits=Limits(2, 0, gpu_hours=40))
SOUND = {
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "AccountingStorageEnforce": "associations,limits,qos,safe",
    "AccountingStorageTRES": "cpu,mem,gres/gpu,gres/shard",
    "GresTypes": "gpu,shard",
    "PriorityType": "priority/multifactor",
    "PriorityDecayHalfLife": "00:00:00",
    "PriorityUsageResetPeriod": "NONE",
}
BASIC = "The limit gpu_hours is not enforced: under priority/basic"
NO_SHARD_LIMIT = "The limit shards is not enforced: Slurm does not track gres/shard"
NO_SHARD_TIME = "Shard time is missing from usage: Slurm does not track gres/shard"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, []),
        ({"GresTypes": "gpu", "AccountingStorageTRES": "gres/gpu"}, []),
        ({"PriorityType": "priority/basic"}, [BASIC]),
        ({"AccountingStorageTRES": "cpu,gres/gpu"}, [NO_SHARD_LIMIT, NO_SHARD_TIME]),
        (
            {"AccountingStorageTRES": "gres/gpu:a100,gres/shard"},
            ["limits gpus, gpu_hours are not", "GPU time is missing from usage, except for a100"],
        ),
        ({"AccountingStorageEnforce": "none"}, ["limits gpus, shards, gpu_hours are not"]),
        ({"AccountingStorageEnforce": "associations,limits"}, ["may name another QOS"]),
        ({"AccountingStorageType": "accounting_storage/none"}, ["needs slurmdbd"]),
        ({"PriorityDecayHalfLife": "7-00:00:00"}, ["half of them in 7d"]),
        ({"PriorityUsageResetPeriod": "MONTHLY"}, ["reset monthly"]),
    ],
)
def test_what_a_site_does_not_enforce_or_record(settings, expected):
    policy = Policy(SOUND | settings)
    said = unenforced(COURSE, policy) + caveats(COURSE, policy) + unrecorded(policy)
    assert len(said) == len(expected), said
    assert all(words in each for words, each in zip(expected, said, strict=True)), said


def test_a_partitions_qos_that_allows_more_is_named():
    partitions = {
        "gpu": {"QoS": "wide", "AllowAccounts": "ALL"},
        "lab": {"QoS": "wide", "AllowAccounts": "physics"},
        "small": {"QoS": "narrow"},
        "plain": {"QoS": "N/A"},
    }
    others = "wide||||gres/gpu=8\nnarrow||01:00:00|4|gres/gpu=1\n"
    (said,) = overridden(COURSE, Existing(qos=parse_qos(others), partitions=partitions))
    assert said.startswith("The limit gpus is not enforced: in gpu, the partition's own QOS")
    first = parse_qos(f"{others}dl|OverPartQOS|||gres/gpu=2")
    assert overridden(COURSE, Existing(qos=first, partitions=partitions)) == []


@pytest.mark.slow
def test_setup_goes_on_past_what_slurm_refuses_and_every_command_says_what_is_left(slurm):
    """The test cluster has priority/basic, and shards that it does not track."""
    name = f"class{os.urandom(3).hex()}"
    slurm.write("courses/roster.csv", f"{CLUSTER_USER}\n")
    text = (
        f'instructors = ["gpulab2"]\nroster = "roster.csv"\naccount = "{name}"\nqos = "{name}"\n'
        'timezone = "UTC"\n[limits]\ngpus = 1\nshards = 4\nmemory = "1.5G"\ntime = "90s"\n'
        "gpu_hours = 5\n"
    )
    file = slurm.write("courses/c.toml", text)
    session = (
        '[[sessions]]\nday = "Mon"\nstart = "3:00"\nend = "3:01"\nnodes = 1\npartition = "no"\n'
    )
    file.write_text(f'{text}{session}reservation = "{name}a"\n{session}reservation = "{name}b"\n')
    slurm.write(
        "hub.py",
        "c.JupyterHub.spawner_class = 'gpulab'; c.GpuLabSpawner.course_folder = 'courses'\n"
        "c.GpuLabSpawner.profiles = [{'name': 'gpu', 'gpus': 1}]",
    )
    as_admin = {"user": None, "group": None, "extra_groups": None}
    try:
        applied = slurm.command("gpulab", "course", "setup", file, "--apply", **as_admin)
        assert applied.returncode == 1 and applied.stdout.count("# Failed: scontrol") == 2
        assert "2 of 8 commands failed, and the others were applied" in applied.stderr
        held = run("sacctmgr", "-nP", "show", "assoc", f"account={name}", "format=User,QOS")
        assert f"{CLUSTER_USER}|{name}" in held.split()

        file.write_text(text)
        checked, used = (slurm.gpulab("course", verb, file) for verb in ("check", "usage"))
        for said in (applied.stdout, checked.stdout, used.stderr):
            assert BASIC in said and NO_SHARD_LIMIT in said and NO_SHARD_TIME in said
        assert "Warning" not in used.stdout and "course setup" not in checked.stdout

        file.write_text(text.replace("1.5G", "2G").replace("= 5", "= 6"))
        found = json.loads(slurm.gpulab("doctor", "--hub", "hub.py", "--json").stdout)
        found = {each["check"]: each for each in found}
        assert not found["limits of c"]["ok"]
        for words in (
            BASIC,
            NO_SHARD_LIMIT,
            "memory, gpu_hours are not enforced: Slurm has another",
        ):
            assert words in found["limits of c"]["message"]
        assert NO_SHARD_TIME in found["accounting"]["message"]
        assert "server takes all of the limit on gpus" in found["course c"]["message"]
    finally:
        for words in (f"user name={CLUSTER_USER},gpulab2 account=", "account name=", "qos name="):
            run("sacctmgr", "-i", "delete", *f"{words}{name}".split(), check=False)


@pytest.mark.slow
def test_setup_lists_what_is_left_when_slurm_stops_answering(slurm):
    slurm.write("roster.csv", CLUSTER_USER)
    slurm.write("c.toml", 'instructors = ["gpulab2"]\nroster = "roster.csv"\naccount = "unmade"')
    wrapper = slurm.write(
        "bin/sacctmgr",
        '#!/bin/sh\n[ "$1" = --immediate ] || exec /usr/bin/sacctmgr "$@"\n'
        'echo "sacctmgr: error: Socket timed out on send/recv operation" >&2; exit 1\n',
    )
    wrapper.chmod(0o755)
    slurm.environment["PATH"] = f"{wrapper.parent}:{slurm.environment['PATH']}"
    done = slurm.gpulab("course", "setup", "c.toml", "--apply")
    assert re.search("add account unmade\n# Failed: .*\n.* add user .*\n# Not tried", done.stdout)
    assert done.returncode == 1 and "2 of 2 commands failed. sacctmgr: Socket" in done.stderr


@pytest.mark.slow
def test_doctor_says_what_the_site_leaves_out(slurm):
    (line,) = re.findall("ok   accounting: .*", slurm.gpulab("doctor").stdout)
    assert NO_SHARD_TIME in line and "priority/basic" in line


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = write_materials(tmp_path_factory.mktemp("course")).parent / "materials"
    run("git", "-C", folder, "tag", "v1")
    return folder


def with_materials(*materials):
    lines = {key: f"line of {key}" for key in ("repository", "branch", "notebook")}
    return replace(COURSE, materials=Materials(*materials), lines=lines)


@pytest.mark.parametrize(
    ("branch", "notebook"),
    [("main", "week 1/first.ipynb"), ("v1", "week 1"), (None, "week 1/first.ipynb"), (None, "")],
)
def test_materials_that_nbgitpuller_would_open_pass(repository, branch, notebook):
    assert review_materials(with_materials(f"file://{repository}", branch, notebook), False) == []


@pytest.mark.parametrize(
    ("branch", "notebook", "message"),
    [
        ("master", "", "line of branch: .* no branch 'master'.* one of: main, v1"),
        (None, "Week 1/first.ipynb", "line of notebook: .*Did you mean week 1/first.ipynb"),
    ],
)
def test_a_wrong_branch_or_notebook_is_named(repository, branch, notebook, message):
    with pytest.raises(OptionError, match=message):
        review_materials(with_materials(str(repository), branch, notebook), False)


def test_a_repository_that_cannot_be_read_is_only_a_warning(tmp_path):
    (said,) = review_materials(with_materials(str(tmp_path / "gone")), False)
    assert "were not checked" in said and "gone" in said


def test_check_fails_for_a_wrong_notebook(local, repository):
    shutil.copytree(SAMPLE, local.cwd, dirs_exist_ok=True)
    file = local.cwd / "deep-learning.toml"
    text = re.sub('https://[^"]*', str(repository.with_name("course.bundle")), file.read_text())
    file.write_text(text)
    assert local.gpulab("course", "check", file).returncode == 0
    file.write_text(text.replace("first.ipynb", "frist.ipynb"))
    done = local.gpulab("course", "check", file, "--json")
    assert done.returncode == 2 and "line 16: the branch main has no file" in done.stderr
    assert "Did you mean week 1/first.ipynb" in json.loads(done.stdout)["remarks"][-1]


def test_the_manuals_example_leaves_room_for_a_gpu_job(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (REPO / "docs/course-file.md").read_text(), re.S)[1]
    (file := tmp_path / "example.toml").write_text(example)
    shutil.copy(SAMPLE / "roster.csv", tmp_path)
    course = read_course(file)
    # The one without a GPU that `gpulab hub init` writes.
    (profile,) = parse_profiles([{"name": "cpu", "cpus": 2, "memory": "4G"}])
    assert course.profile == profile.name
    assert not course.limits.used_up_by(asdict(profile.choice)) and not review_file(course)

    assert "counts towards gpus = 1" in review_file(replace(course, limits=Limits(gpus=1)))[0]
    assert "limit on jobs" in review_file(replace(course, limits=Limits(jobs=1)))[0]
    assert "the course names none" in review_file(replace(course, qos=None))[0]


def test_the_hub_skips_a_bad_row_and_trusts_the_domain_of_most(tmp_path):
    roster = tmp_path / "roster.csv"
    roster.write_text("email\neve@mail.example\nada@uni.example\nAlan Turing\nbob@uni.example\n")
    students, _, bad_rows = read_roster(roster, skip_bad_rows=True)
    assert students == ("ada", "bob") and len(bad_rows) == 2
    with pytest.raises(OptionError, match="line 2: this address is at mail.*2 rows are wrong"):
        read_roster(roster)
    roster.write_text("username\nAda Lovelace\nAlan Turing\nPrince\n")  # the wrong column
    with pytest.raises(OptionError, match="line 2"):
        read_roster(roster, skip_bad_rows=True)


def test_a_course_whose_roster_was_never_read_still_has_its_instructors(tmp_path):
    shutil.copy(SAMPLE / "deep-learning.toml", tmp_path)
    entry = Catalogue(tmp_path).read()["deep-learning"]
    assert isinstance(entry, OptionError) and "Cannot read" in str(entry)
    assert (known_course(entry).instructors, known_course(entry).students) == (("grace",), ())
