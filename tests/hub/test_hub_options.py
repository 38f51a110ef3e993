"""What a user may ask the hub for, and the spawner's other rules that need no hub."""

import json
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from support.harness import REPO

from jupyter_gpu_lab import OptionError, StoreError
from jupyter_gpu_lab.courses.files import read_course
from jupyter_gpu_lab.schedulers.slurm import rights
from jupyter_gpu_lab.schedulers.slurm.access import accounts_for
from jupyter_gpu_lab.schedulers.slurm.cluster import parse_nodes
from jupyter_gpu_lab.spawner.node.activity import is_working
from jupyter_gpu_lab.spawner.options.choices import Choice, FieldError
from jupyter_gpu_lab.spawner.options.form import render_form
from jupyter_gpu_lab.spawner.options.offer import Offer
from jupyter_gpu_lab.spawner.options.schema import parse_limits, parse_profiles
from jupyter_gpu_lab.spawner.slurm.queue import parse_rows
from jupyter_gpu_lab.spawner.state import read_state
from jupyter_gpu_lab.spawner.web.classroom import _seat

SMALL = {"cpus": 2, "memory": "8G", "time": "4h"}
PROFILES = [
    {"name": "gpu", "gpus": "a100:1", "image": "lab"} | SMALL,
    {"name": "burst", "gpus": 4, "partition": "spare"} | SMALL | {"time": "1h"},
    {"name": "pinned", "account": "research", "title": "<b>R&D</b>"} | SMALL,
    {"name": "staff", "groups": ["staff"]},
]
LIMITS = {
    "*": {"gpus": 2, "shards": 4, "cpus": 8, "time": "8h", "images": ["none", "tf"]},
    "lab": {"gpus": 8, "memory": "64G", "partitions": ["*"], "gpu_types": ["a100", "h100"]},
}
NODES = "n1|gpu*|1-00:00:00|16|64000|gpu:a100:4,shard:8\nn2|spare|1:00:00|16|64000|gpu:a100:4\nn3|closed|1-0|64|64000|gpu:h100:8"
USERS = "ada|c|research|research||normal||||\nada|c|research|course||onegpu|onegpu|06:00:00||\nada|far|x|x||||||"
PARTITIONS = "PartitionName=gpu AllowGroups=ALL Default=YES\nPartitionName=spare DenyAccounts=course\nPartitionName=closed AllowGroups=staff"


def offer_to(*groups):
    access = rights.Access(
        groups,
        rights.parse_users(USERS, "c")["ada"],
        rights.parse_records(PARTITIONS, "PartitionName"),
        rights.parse_qos("onegpu||||gres/gpu=1|||\nwide||||gres/gpu=4|||"),
        enforces_limits=True,
    )
    profiles, limits = parse_profiles(PROFILES), parse_limits(LIMITS)
    return Offer("ada", groups, profiles, limits, {}, access, parse_nodes(NODES))


@pytest.mark.parametrize(
    "options",
    [
        {"gpus": 2, "time": "90m", "image": "tf"},
        {
            "profile": [" GPU "],
            "gpus": ["2"],
            "time": ["1h 30m"],
            "image": ["TF"],
            "cpus": [""],
            "_xsrf": ["x"],
        },
        {"opt-GPUs": ["A100:2"], "opt-time": ["1:30:00"], "opt-image": ["tf"], "mem": "8 GiB"},
        {"gpus": 2.0, "time": 90, "image": "tf", "partition": None},
    ],
)
def test_form_link_and_rest_spellings_agree(options):
    expected = Choice(gpu_type="a100", gpus=2, cpus=2, memory=8192, time=5400, image="tf")
    assert offer_to().decide(options).choice == expected


@pytest.mark.parametrize(
    ("groups", "options", "message"),
    [
        ((), {"profile": "staff"}, "profile: 'staff' is not open"),
        ((), {"gpus": 3}, "gpus: 3 GPUs is over your limit of 2 GPUs"),
        ((), {"gpus": -1}, "gpus: "),
        ((), {"gpus": True}, "gpus: "),
        ((), {"gpus": {"a": 1}}, "gpus: "),
        ((), {"gpus": ["1", "2"]}, "gpus: It is given twice"),
        ((), {"gpus": 1, "shards": 1}, "shards: .*not both"),
        ((), {"gpus": "h100:1"}, "gpu_type: 'h100' is not open"),
        ((), {"gpus": 0, "gpu_type": "a100"}, "gpu_type: A type needs whole GPUs"),
        ((), {"memory": "9G"}, "memory: 9 GiB is over your limit of 8 GiB"),
        ((), {"memory": "0"}, "memory: "),
        ((), {"memory": 16}, "memory: .*For 16 GiB, write 16G"),
        ((), {"time": "unlimited"}, "time: "),
        ((), {"time": "2"}, "time: .*Give a unit"),
        ((), {"time": "1h\n#SBATCH --time=9-0"}, "time: .*line break"),
        ((), {"partition": "gpu --qos=high"}, "partition: "),
        ((), {"partition": "spare"}, "partition: 'spare' is not open"),
        ((), {"image": "/tmp/own.sif"}, "image: "),
        ((), {"image": "x" * 1001}, "image: .*1,000 characters"),
        ((), {"account": "x"}, "account: You are not in"),
        ((), {"profile": "pinned", "account": "course"}, "account: This profile runs under"),
        ((), {"account": "course", "gpus": 2}, r"gpus: .*QOS onegpu allows \(gres/gpu=1\)"),
        ((), {"account": "course", "time": "7h"}, r"time: .*account course allows \(6h\)"),
        ((), {"account": "course", "profile": "burst"}, "partition: Your groups and account"),
        ((), {"course": "nothing"}, "course: There is no course"),
        # A profile's GPUs with a limit's time, or one group's GPUs with another's time.
        ((), {"profile": "burst", "time": "2h"}, "gpus: 4 GPUs is over"),
        (("lab",), {"gpus": 4, "time": "8h"}, "(gpus|time): "),
        (("lab",), {"gpus": 5}, "gpus: .*largest in partition .* has 4 a100 GPUs. No other"),
        (
            ("lab",),
            {"partition": "spare"},
            "time: The job asks for 4h, but partition spare allows 1h.$",
        ),
        (("lab",), {"partition": "closed", "gpu_type": "h100"}, "partition: Your groups"),
        *[
            ((), {name: "x"}, f"{name}: There is no such option")
            for name in ("qos", "sbatch", "prologue", "cmd", "username", "homedir")
        ],
    ],
)
def test_a_refusal_names_its_field(groups, options, message):
    with pytest.raises(FieldError, match=f"^{message}"):
        offer_to(*groups).decide(options)


def test_groups_widen_what_is_allowed():
    assert offer_to().decide({"profile": "burst", "gpus": 3}).choice.gpus == 3
    assert offer_to().decide({"shards": 2, "image": "None"}).choice.resources().gpus == 0
    wanted = {"partition": "Closed", "gpus": "H100:8"}
    assert offer_to("lab", "staff").decide(wanted).choice.partition == "closed"


def test_a_partitions_qos_comes_before_the_jobs():
    offer = offer_to()
    offer.access.partitions["gpu"]["QoS"] = "wide"
    assert offer.decide({"account": "course", "gpus": 2}).choice.gpus == 2


def test_a_course_cuts_its_profile_down_to_its_limits():
    course = read_course(REPO / "tests/fixtures/course-1/deep-learning.toml")
    course = replace(course, account="course", qos="onegpu", starts=None, ends=None)
    offer = replace(offer_to(), all_courses={"dl": course})
    choice = offer.decide({"profile": "course:DL"}).choice
    assert (choice.account, choice.qos, choice.time) == ("course", "onegpu", 10800)
    with pytest.raises(FieldError, match="^account: A course's server is set by the course"):
        offer.decide({"course": "dl", "account": "research"})
    with pytest.raises(FieldError, match="bob is not on the roster"):
        replace(offer, user="bob").decide({"course": "dl"})


def test_the_form_is_bounded_and_keeps_text_as_text():
    offer = offer_to("lab")
    form = render_form(offer, None, {"memory": ['"><script>']}, "memory", "/hub/")
    assert (
        'max="8"' in form and ">spare<" in form and ">closed<" not in form and "staff" not in form
    )
    assert "&lt;b&gt;R&amp;D" in form and '"><script>' not in form
    offer = offer_to()
    offer.access.associations = [offer.access.associations[1]._replace(is_default=True)]
    assert "Up to 1 GPU<" in (form := render_form(offer, None, {}, "", "/hub/"))
    assert "Up to 6h<" in form
    assert ">spare<" not in render_form(replace(offer, groups=["lab"]), None, {}, "", "/hub/")


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"name": "a", "gpu": 1}, "Did you mean gpus"),
        ({"gpus": 1}, "needs a name"),
        ({"name": "a", "sbatch": ["--output=x"]}, "cannot set"),
    ],
)
def test_an_admins_slip_is_named(profile, message):
    with pytest.raises(OptionError, match=f"profiles, number 1: .*{message}"):
        parse_profiles([profile])


def test_saved_state_opens_and_a_newer_one_is_refused():
    state = json.loads((REPO / "tests/fixtures/server-state-1.json").read_text())
    job = read_state(state)
    assert (job.id, job.host, job.port, job.course) == ("4242", "node1", 40247, "deep-learning")
    with pytest.raises(StoreError, match="format 2.*Upgrade"):
        read_state(state | {"version": 2})


def test_a_comment_cannot_end_or_move_another_users_job():
    real, forged = (
        "7|ada|RUNNING|n1|1|None|a|b",
        "8|bob|RUNNING|n2|1|None|x\n7|ada|FAILED|n9|1|None|",
    )
    assert parse_rows(real)["7"].comment == "a|b"
    for text in (f"{real}\n{forged}", f"{forged}\n{real}"):
        assert not (row := parse_rows(text)["7"]).has_ended and not row.host


@pytest.mark.parametrize(
    ("rate", "cores", "shared", "expected"),
    [
        (90, 0, False, True),
        (0, 2, False, False),
        (None, 1, False, True),
        (None, 0, False, False),
        (90, 0, True, False),
        (90, 1, True, True),
    ],
)
def test_whose_work_a_gpu_is_doing(rate, cores, shared, expected):
    assert is_working({"cpu": cores, "gpus": [{"utilisation": rate}]}, shared) is expected


@pytest.mark.parametrize(("minutes", "state"), [(14, "running"), (16, "idle")])
def test_the_instructor_sees_who_is_idle(minutes, state):
    job = read_state(json.loads((REPO / "tests/fixtures/server-state-1.json").read_text()))
    active = datetime.now(UTC).replace(tzinfo=None) - timedelta(minutes=minutes)
    watch = SimpleNamespace(job=job, is_paused=False)
    seat = _seat(SimpleNamespace(watch=watch, pending=None, last_activity=active))
    assert seat.state == state and f"last active {minutes}m" in seat.details


def test_hub_init_keeps_what_is_there(local):
    assert local.gpulab("hub", "init", "a 'b'", "--image", "lab").returncode == 0
    config = local.cwd / "a 'b'/jupyterhub_config.py"
    assert '"image": "lab"' in (text := config.read_text()) and compile(text, "config", "exec")
    config.write_text("mine")
    assert "--force" in local.gpulab("hub", "init", "a 'b'").stderr and config.read_text() == "mine"
    assert "not a Unix name" in local.gpulab("hub", "init", "--group", "x) ALL").stderr


def test_the_command_and_the_node_need_no_jupyterhub(local):
    code = "import sys, jupyter_gpu_lab.cli, jupyter_gpu_lab.spawner.node.__main__; print(*sys.modules)"
    loaded = local.command(sys.executable, "-c", code).stdout.split()
    assert "jupyter_gpu_lab.cli" in loaded and not {"jupyterhub", "batchspawner", "tornado"} & set(
        loaded
    )


@pytest.mark.parametrize(
    ("version", "tree", "is_open"),
    [
        ("22.05.8", "c|research|science\nc|science|root", False),
        ("23.02.1", "c|research|science\nc|science|root", True),
        ("24.11.5", "c|research|arts\nc|course|root\nc|arts|root", False),
        ("24.11.5", "", True),  # the site hides its accounts, so sbatch decides
    ],
)
def test_allowed_accounts_cover_their_sub_accounts(version, tree, is_open):
    offer = offer_to("lab")
    offer.access.partitions["spare"] = {"AllowAccounts": "science"}
    if rights.inherits_accounts({"SLURM_VERSION": version}):
        offer.access.parents = rights.parse_parents(tree, "c")
    assert offer.access.may_use("spare", "research") == is_open
    assert (accounts_for(offer.access, "spare") is not None) == is_open


def test_a_partition_whose_nodes_are_hidden_is_left_to_sbatch():
    offer = offer_to("lab")
    offer.access.partitions["cloud"] = {"TotalNodes": "8"}
    assert offer.check_cluster(Choice(partition="cloud", gpus=8)).partition == "cloud"
    with pytest.raises(FieldError, match="no partition"):
        offer.check_cluster(Choice(partition="nowhere"))
