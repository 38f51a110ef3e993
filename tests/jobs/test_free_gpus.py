"""A GPU that counts as free can be had. Slurm is the judge, on a cluster of the tests' own."""

import json
import re
import shutil
import time
from contextlib import closing

import pytest
from conftest import missing
from playwright.sync_api import expect
from support.harness import CLUSTER_CONF, eventually
from support.hub import Hub, lacking, screenshot
from support.lab import Notebook, Server
from support.own_cluster import OwnCluster

pytestmark = pytest.mark.slow


class Scene:
    """One node with 8 CPUs and 4 GPUs of 4 shards each, as the user gpulab1 sees it."""

    def __init__(self, cluster, workspace):
        self.cluster, self.workspace = cluster, workspace

    def is_granted(self, *options):
        """Whether the user gets an allocation at once, which they then keep."""
        done = self.workspace.command("salloc", "--immediate=1", "--no-shell", *options)
        return done.returncode == 0

    def reserve(self, name, *settings, start="now"):
        times = [f"StartTime={start}", "Duration=60"]
        self.cluster.admin(
            "scontrol", "create", f"ReservationName={name}", "Nodes=n1", *times, *settings
        )

    def overview(self):
        shutil.rmtree(self.workspace.home / "cache", ignore_errors=True)
        return json.loads(self.workspace.gpulab("cluster", "--json").stdout)

    def partition(self):
        (partition,) = self.overview()["partitions"]
        return partition

    def clear(self):
        self.cluster.admin("scancel", "--partition=main")
        eventually(lambda: not self.cluster.admin("squeue", "-h"))
        for line in self.cluster.admin("scontrol", "-o", "show", "reservation").splitlines():
            if line.startswith("ReservationName="):
                self.cluster.admin("scontrol", "delete", line.split()[0])
        self.workspace.configure()


@pytest.fixture(scope="module")
def shared_scene(shared_slurm):
    gres = {"gres.conf": CLUSTER_CONF.with_name("gres.conf").read_text()}
    node = "CPUs=8 RealMemory=16000 Gres=gpu:a100:4,shard:16"
    with closing(OwnCluster("GresTypes=gpu,shard", node=node, files=gres)) as cluster:
        cluster.start()
        shared_slurm.environment["SLURM_CONF"] = str(cluster.conf)
        yield Scene(cluster, shared_slurm)


@pytest.fixture
def scene(shared_scene):
    yield shared_scene
    shared_scene.clear()


def test_a_gpu_that_is_shared_by_shards_is_not_free(scene):
    assert scene.is_granted("--gres=shard:3") and scene.is_granted("--gres=shard:3")
    assert scene.is_granted("--gres=gpu:1")
    partition = scene.partition()
    assert partition["gpus"]["a100"] == {"total": 4, "busy": 3, "free": 1}
    assert partition["shards"] == {"total": 16, "busy": 6, "free": 6}
    assert partition["notes"] == ["GPUs that are not free: 2 shared by shards or MPS."]
    assert not scene.is_granted("--gres=gpu:2") and scene.is_granted("--gres=gpu:1")
    assert scene.partition()["shards"]["free"] == 2


@pytest.mark.parametrize("is_in_use", [False, True])
def test_a_node_that_is_reserved_for_others_has_nothing_free(scene, is_in_use):
    assert not is_in_use or scene.is_granted()  # sinfo then calls the node "mix"
    scene.reserve("theirs", "Users=gpulab2", "Flags=IGNORE_JOBS")
    partition = scene.partition()
    assert partition["gpus"]["a100"] == {"total": 4, "busy": 0, "free": 0}
    assert partition["shards"]["free"] == partition["cpus"]["free"] == 0
    assert partition["notes"] == ["GPUs that are not free: 4 reserved."]
    assert not scene.is_granted("--gres=gpu:1")


def test_ones_own_reservation_is_free_once_it_is_named(scene):
    scene.reserve("ours", "Groups=gpulab1")
    partition = scene.partition()
    assert partition["gpus"]["a100"]["free"] == 0
    assert "You can have 4 more GPUs with --reservation ours." in partition["notes"]
    scene.workspace.configure(defaults="--reservation ours")
    assert scene.partition()["gpus"]["a100"]["free"] == 4
    assert scene.is_granted("--gres=gpu:4", "--reservation=ours")


def test_a_magnetic_reservation_needs_no_naming(scene):
    scene.reserve("ours", "Users=gpulab1", "Flags=MAGNETIC")
    assert scene.partition()["gpus"]["a100"]["free"] == 4
    scene.workspace.ok("sbatch", "--gres=gpu:4", "--time=5", "--wrap=sleep 300")
    eventually(lambda: scene.cluster.admin("squeue", "-ho", "%T %v") == "RUNNING ours")


def test_reserved_cores_leave_the_gpus_free_while_a_cpu_is_left(scene):
    scene.reserve("cores", "Users=gpulab2", "CoreCnt=6")
    partition = scene.partition()
    assert (partition["gpus"]["a100"]["free"], partition["cpus"]["free"]) == (4, 2)
    assert scene.is_granted("--gres=gpu:1", "--cpus-per-task=2")
    assert scene.partition()["gpus"]["a100"] == {"total": 4, "busy": 1, "free": 0}
    assert not scene.is_granted("--gres=gpu:1")


def test_a_reservation_to_come_is_announced(scene):
    scene.reserve("later", "Users=gpulab2", start="now+2hours")
    partition = scene.partition()
    assert partition["gpus"]["a100"]["free"] == 4
    assert partition["notes"][0].startswith("A reservation takes 4 free GPUs in ")


def test_gpus_with_no_cpu_beside_them_are_not_free(scene):
    assert scene.is_granted("--cpus-per-task=8")
    assert scene.partition()["notes"] == ["GPUs that are not free: 4 with no CPU or memory left."]


def test_a_saved_answer_keeps_its_time(scene):
    scene.overview()
    (path,) = scene.workspace.home.glob("cache/*/overview.json")
    saved = json.loads(path.read_text())
    for name in ("shards", "notes", "time"):  # as an older release saves it
        del saved["value"][0][name]
    path.write_text(json.dumps({**saved, "asked": saved["asked"] - 500}))
    overview = json.loads(scene.workspace.gpulab("cluster", "--json").stdout)
    assert overview["time"] == saved["asked"] - 500 and overview["age"] >= 500
    assert overview["partitions"][0]["notes"] == []


def test_the_hubs_form_promises_no_gpu_that_is_shared(scene, page):
    if why := lacking():
        missing(why)
    assert all(scene.is_granted("--gres=shard:3") for _ in range(4))
    assert not scene.is_granted("--gres=gpu:1")
    profiles = [{"name": "whole", "gpus": 1}, {"name": "share", "shards": 1}]
    with closing(Hub({"GpuLabSpawner.profiles": profiles})) as hub:
        hub.shell.environment["SLURM_CONF"] = str(scene.cluster.conf)
        hub.start().log_in(page, "gpulab1", "/hub/spawn")
        whole, share = (page.locator(".gpulab-card").nth(number) for number in range(2))
        expect(whole).to_contain_text("0 of 4 GPUs free now: you will wait")
        expect(share).to_contain_text("4 of 16 shards free now")
        screenshot(page, "form-shards")


@pytest.mark.long
def test_the_cluster_section_shows_shards_and_the_figures_age(scene, page):
    assert scene.is_granted("--gres=shard:3", "--time=30")
    scene.reserve("later", "Users=gpulab2", start="now+2hours")
    scene.overview()
    notebook = Notebook(page, Server(scene.workspace), "0")
    page.locator(".jp-SideBar [title^='Jobs and GPUs']").click()
    side = page.get_by_role("region", name="Jobs and GPUs")
    side.get_by_role("heading", name="Cluster").click()
    for words in ("3 / 4 free", "13 / 16 free", "1 shared by shards"):
        expect(side).to_contain_text(words)
    page.route("**/gpulab/api/cluster*", lambda route: None)  # no new figures come
    page.clock.set_fixed_time(time.time() + 630)
    expect(side).to_contain_text(re.compile(r"as of 1\dm"))
    notebook.screenshot("cluster-shards")
