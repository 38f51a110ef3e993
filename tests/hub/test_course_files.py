"""Course files, rosters, and `gpulab course`."""

import json
import os
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
from support.harness import CLUSTER_USER, REPO, eventually
from support.hub import run

from jupyter_gpu_lab import OptionError
from jupyter_gpu_lab.courses.catalogue import Catalogue
from jupyter_gpu_lab.courses.files import read_course
from jupyter_gpu_lab.courses.roster import MAX_STUDENTS, read_roster
from jupyter_gpu_lab.courses.setup import Existing, plan
from jupyter_gpu_lab.text import csv_text

SAMPLE = REPO / "tests/fixtures/course-1"
CLASS = ("ada", "alan.t", "jmueller")
CLEAN = (SAMPLE / "roster.csv").read_text("utf-8")


@pytest.fixture
def file(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "courses") / "deep-learning.toml"


def edit(path, old, new):
    assert old in (text := path.read_text())
    path.write_text(text.replace(old, new, 1))


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def test_version_1_opens(file):
    course = read_course(file)
    assert (course.name, course.instructors, course.students) == (
        "deep-learning",
        ("grace",),
        CLASS,
    )
    assert (course.limits.memory, course.limits.time) == (16384, 10800)
    assert list(map(str, course.sessions)) == ["Tuesday 14:00–16:00", "Friday 09:15–10:45"]
    assert course.landing.endswith("urlpath=lab%2Ftree%2Fdeep-learning%2Fweek%25201%2Ffirst.ipynb")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace(",", "\t").upper(),
        "sep=;\nName;User Name;Mark\nLovelace, Ada;ada;1,3\nM, J;jmueller;2,0\nT, A; Alan.T ;1,7\n",
        f"Deep Learning: class list,,,\nExported 2026-10-01\n\n{CLEAN}\n,,,\n\n{CLEAN}",
        f"Users\n{CLEAN}",
        'Student,ID,SIS User ID,SIS Login ID\n    Points Possible,,,\n"L, A",1,71,ada\n"M, J",2,72,jmueller\n"T, A",3,73,alan.t\n"Student, Test",4,,9f86d081884c\n',
        "First name,Surname,Email address\nA,L,Ada@Uni.example\nJ,M,jmueller@uni.example\nA,T,alan.t@uni.example\n",
        "Username,E-Mail\nada,x@uni.example\n,jmueller@uni.example\nalan.t,\n",
        "Prénom;Courriel\nAda;ada@uni.example\nJürgen;jmueller@uni.example\nAlan;alan.t@uni.example\n",
        "ada\n\njmueller\u00a0\n# dropped: bob\nALAN.T\nada\n",
        "Class of 2026\nStudents\nada\njmueller\nalan.t",
        "Ada L <ada@uni.example>; jmueller@uni.example; Alan <alan.t@uni.example>",
    ],
)
def test_a_roster_gives_the_same_class_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "roster.csv").write_bytes(
        saved if isinstance(saved, bytes) else saved.encode()
    )
    assert read_roster(path).students == CLASS


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"", "names no student"),
        (b"PK\x03\x04junk", "Save it as CSV"),
        (b"Ada,Lovelace\nAlan,Turing\n", "line 1: cannot tell which column"),
        (b"username\nada\nAlan Turing\n", "line 3: 'Alan Turing' is neither"),
        (b"username\nada\n=cmd()\n", "line 3"),
        (b"email\nada@uni.example\nalan@mail.example\n", "line 3: this address is at mail.example"),
        (b'username,name\nada,"Ada\nalan,Alan\n', "line 2: a quotation mark is never closed"),
        ("\n".join(f"s{n}" for n in range(MAX_STUDENTS + 1)).encode(), "over 20,000 students"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_doubtful_roster_is_refused_with_its_cause(tmp_path, saved, message):
    (path := tmp_path / "roster.csv").write_bytes(saved)
    with pytest.raises(OptionError, match=message):
        read_roster(path)


def test_a_course_file_is_read_as_people_write_it(file):
    clean = read_course(file)
    for old, new in {
        'timezone = "Europe/Berlin"': 'Time-Zone = " europe/berlin"',
        '["grace"]': '"Grace@uni.example,"',
        "starts = 2026-10-05": 'starts = "2026-10-05"',
        'account = "dl2026"': 'ACCOUNT = "DL2026"',
        '"16G"': '"16 GiB"',
        '"3h"': '"3:00:00"',
        '"Tuesday"': '"tues."',
        '"14:00"': '"2 p.m."',
        '"16:00"': "16:00:00",
        "week 1/first": "week 1\\\\first",
    }.items():
        edit(file, old, new)
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert read_course(file) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2\nnovelty = 1", "line 1: it is version 2.*Upgrade"),
        ('"Deep Learning"', "“Deep Learning”", "line 2: .*straight quotes"),
        ("instructors", "instructor", "line 3: .*Did you mean instructors"),
        ('"roster.csv"', '"../secret"', "line 4: .*relative path"),
        ('"roster.csv"', '"gone.csv"', "line 4: Cannot read .*gone.csv"),
        ('account = "dl2026"', 'account = "a qos=high"', "line 7: account: .*not a name"),
        ('account = "dl2026"', "", "account is missing"),
        ("Europe/Berlin", "Europe/Berln", "line 9: .*Did you mean Europe/Berlin"),
        ('timezone = "Europe/Berlin"', "", "line 25: sessions need a time zone"),
        ("2027-02-05", '"05/02/2027"', "line 11: .*not a date"),
        ('"https://git', '"--upload-pack=git', "line 14: repository"),
        ('"16G"', "16", "line 20: memory: 16 needs a unit"),
        ('"Friday"', '"Fryday"', "line 33: day"),
        ('"10:45"', '"8:45"', "line 35: the session ends before it starts"),
        ('"10:45"', '"10:45"\nimage = "x"', "line 36: .*above the first"),
    ],
)
def test_a_broken_course_file_names_its_line(file, old, new, message):
    edit(file, old, new)
    with pytest.raises(OptionError, match=message):
        read_course(file)


def test_a_roster_cannot_be_a_link_out_of_the_folder(file, tmp_path):
    (roster := file.with_name("roster.csv")).rename(tmp_path / "secret")
    roster.symlink_to(tmp_path / "secret")
    with pytest.raises(OptionError, match="must be in the course file's folder"):
        read_course(file)


def test_a_broken_course_spoils_only_itself_and_edits_are_seen(file):
    file.with_name("other.toml").write_text("title = ")
    catalogue = Catalogue(file.parent)
    assert "other.toml, line 1" in str(catalogue.read()["other"])
    assert not catalogue.read()["deep-learning"].admits("Bob")
    file.with_name("roster.csv").write_text(CLEAN + "Bob,bob,,\n")
    assert catalogue.read()["deep-learning"].admits("Bob")


def test_sessions_follow_the_courses_clock(file):
    course = read_course(file)
    starts = [
        course.next_meeting(at(now)).start
        for now in ("2026-01-01", "2026-10-20T13:59", "2026-10-20T14:00", "2026-10-24")
    ]
    expected = ("2026-10-06T12:00", "2026-10-20T12:00", "2026-10-23T07:15", "2026-10-27T13:00")
    assert starts == list(map(at, expected))
    assert course.next_meeting(at("2027-02-06")) is None
    assert "ended on 2027-02-05" in course.closed(at("2027-02-05T23:30"))


def test_setup_warns_of_summer_time_and_ends_the_reservation(file, monkeypatch):
    course = read_course(file)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        commands, remarks = plan(course, Existing(members=["bob"]), at("2026-10-01"))
    time.tzset()
    assert {"StartTime=2026-10-06T12:00:00", "Duration=120", "NodeCnt=1"} < set(commands[-1])
    assert "week before 2026-10-27" in str(remarks) and "delete user name=bob" in str(remarks)
    commands, _ = plan(course, Existing(reservations=["dl-tuesday"]), at("2027-03-01"))
    assert commands[-1] == ["scontrol", "delete", "ReservationName=dl-tuesday"]


def test_csv_holds_no_live_formula():
    assert csv_text([["=1+1", " @a", "-x,y", "+b", "a-b"]]) == "'=1+1,' @a,\"'-x,y\",'+b,a-b\n"


def test_check_and_link_need_no_cluster(local):
    shutil.copytree(SAMPLE, local.cwd, dirs_exist_ok=True)
    checked = local.gpulab("course", "check", "deep-learning.toml", "--json", "--offline")
    assert tuple(json.loads(checked.stdout)["students"]) == CLASS
    for hub in ("hub.example.org/jupyter", " https://hub.example.org/jupyter/hub/home"):
        link = local.gpulab("course", "link", "deep-learning.toml", "--hub", hub).stdout
        assert link == "https://hub.example.org/jupyter/hub/course/deep-learning\n"
    refused = local.gpulab("course", "usage", "deep-learning.toml", "--rate", "1,200")
    assert (refused.returncode, refused.stderr) == (
        2,
        "gpulab: --rate: '1,200' is not a price like 0.80.\n",
    )


@pytest.mark.slow
def test_setup_makes_slurm_enforce_the_course_and_usage_bills_it(slurm):
    name, day = f"class{os.urandom(3).hex()}", datetime.now(UTC) + timedelta(4)
    slurm.write("roster.csv", f"{CLUSTER_USER}\nnosuchstudent\n")
    slurm.write(
        "c.toml",
        f'instructors = ["gpulab2"]\nroster = "roster.csv"\naccount = "{name}"\nqos = "{name}"\n'
        f'timezone = "Asia/Tokyo"\n[limits]\ngpus = 2\ntime = "1h"\ngpu_hours = 5\n[[sessions]]\n'
        f'day = "{day:%A}"\nstart = "14:00"\nend = "16:00"\nreservation = "{name}"\nnodes = 1\n',
    )
    printed = slurm.gpulab("course", "setup", "c.toml").stdout
    assert f"sacctmgr --immediate add account {name}\n" in printed
    assert f"does not have the account {name}" in slurm.gpulab("course", "check", "c.toml").stdout
    assert "Mend the cause" in slurm.gpulab("course", "setup", "c.toml", "--apply").stderr
    try:
        for _ in range(2):
            applied = run(
                "gpulab", "course", "setup", slurm.cwd / "c.toml", "--apply", env=slurm.environment
            )
        assert " add " not in applied and "Left out" in applied
        assert "Slurm does not have" not in slurm.gpulab("course", "check", "c.toml").stdout
        held = run(
            "scontrol", "show", "reservation", name, env=slurm.environment | {"TZ": "Asia/Tokyo"}
        )
        assert "T14:00:00" in held and "WEEKLY" in held
        assert "gres/gpu=300" in run(
            "sacctmgr", "-nP", "show", "assoc", f"account={name}", "format=GrpTRESMins"
        )
        srun = ["srun", "-A", name, "-t1"]
        over = slurm.command("sbatch", *srun[1:], "--parsable", "--gres=gpu:3", "--wrap=true")
        try:
            eventually(lambda: "QOSMax" in run("squeue", "-ho%r", "-j", over.stdout.strip()))
        finally:
            run("scancel", over.stdout.strip())
        assert "Invalid qos" in slurm.command(*srun, "--qos=normal", "true").stderr
        assert slurm.command(*srun, "--gres=gpu:2", "sleep", "2").returncode == 0
        usage = ["course", "usage", "c.toml", "--rate", "3600"]
        ask = [
            "sacct",
            "-anPX",
            "-A",
            name,
            "-S",
            "now-1hour",
            "-E",
            "now",
            "-s",
            "CD",
            "-o",
            "ElapsedRaw",
        ]
        seconds = int(eventually(lambda: run(*ask)))
        rows = slurm.gpulab(*usage, "--csv").stdout.splitlines()
        assert rows[1] == f"{CLUSTER_USER},student,total,1,0.00,{2 * seconds}.00"
        assert slurm.gpulab(*usage, "--by", "week").stdout.split()[-1] == f"{2 * seconds}.00"
    finally:
        run("scontrol", "delete", f"ReservationName={name}", check=False)
        for words in (f"user name={CLUSTER_USER},gpulab2 account=", "account name=", "qos name="):
            run("sacctmgr", "-i", "delete", *f"{words}{name}".split(), check=False)
