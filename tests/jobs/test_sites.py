"""The rules of real sites. Slurm is configured that way where it can be, and wrapped where not."""

import json
import re
import shutil
import socket
import struct
import subprocess
import threading
import time
from contextlib import closing

import psutil
import pytest
from conftest import missing
from support.faults import GATED, begin, finishes_once, stand_in
from support.harness import BIN, CLUSTER_CONF, Driver, Workspace, eventually
from support.hub import Hub, lacking
from support.lab import Server
from support.own_cluster import HOST, OwnCluster

pytestmark = pytest.mark.slow

GPUS = {
    "node": "CPUs=8 RealMemory=16000 Gres=gpu:2",
    "files": {"gres.conf": "Name=gpu File=/var/tmp/gpulab-cluster/nvidia[0-1] Flags=amd_gpu_env\n"},
}
SHOW = "import subprocess; print(subprocess.getoutput('scontrol show job $SLURM_JOB_ID'))"


@pytest.fixture
def site(slurm):
    """Starts a cluster with these settings, and points the workspace at it."""
    clusters = []

    def start(*lines, **more):
        clusters.append(cluster := OwnCluster(*lines, **more))
        cluster.start()
        slurm.environment["SLURM_CONF"] = str(cluster.conf)
        return cluster

    yield start
    slurm.close()  # while its cluster still answers
    shutil.rmtree(slurm.home, ignore_errors=True)
    for cluster in clusters:
        cluster.close()


def plugin(body):
    text = f"function slurm_job_submit(job, partitions, user)\n{body}\nreturn slurm.SUCCESS\nend\n"
    return {"job_submit.lua": text + "function slurm_job_modify() return slurm.SUCCESS end\n"}


def refusing(condition, words):
    return f"if {condition} then slurm.log_user('{words}'); return slurm.ERROR end"


def states(workspace):
    shutil.rmtree(workspace.home / "cache", ignore_errors=True)
    return [job["state"] for job in workspace.jobs()]


def test_one_home_on_two_clusters(slurm, site):
    kernel = begin(slurm)
    kernel.ok("%alloc --time 5 --wait\n%submit --begin now+3600 --as waiting -- true")
    site()
    time.sleep(2)  # until a new job's state is asked of Slurm
    assert states(slurm) == ["unknown"] * 3 and "cluster gpulab" in slurm.jobs()[0]["message"]
    done = slurm.gpulab("submit", "--wait", "--", "printenv", "SLURM_CLUSTER_NAME")
    assert done.stdout == "other\n", done.stderr  # and not in the first cluster's allocation
    assert (
        "another cluster"
        in slurm.gpulab("submit", "--after", kernel.value("run.id"), "true").stderr
    )
    assert "will stop itself" in slurm.gpulab("cancel", slurm.jobs()[2]["id"]).stderr

    # A job from a release that recorded no cluster is known to live by what it writes.
    record = slurm.folders()[0] / "queued.json"
    record.write_text(
        json.dumps({key: json.loads(record.read_text())[key] for key in ("ids", "time")})
    )
    eventually(lambda: "may be on another" in slurm.jobs()[-1]["message"])
    slurm.environment["SLURM_CONF"] = str(CLUSTER_CONF)
    kernel.ok("waiting.cancel()")
    finishes_once(slurm, kernel)
    assert states(slurm) == ["completed", "cancelled", "cancelled", "completed"]


def test_what_a_job_wrote_beats_a_saved_guess(slurm):
    stand_in(slurm, "squeue", '[ -e hidden ] || exec /usr/bin/squeue "$@"')
    stand_in(slurm, "sacct", "true")
    (kernel := slurm.kernel()).ok(f"%%submit --hold --as run{GATED}1 / 0")
    slurm.write("hidden", "")
    eventually(lambda: states(slurm) == ["failed"])
    (slurm.cwd / "hidden").unlink()
    slurm.ok("scontrol", "release", slurm.jobs()[0]["slurm_id"])
    eventually(lambda: states(slurm) == ["running"])
    slurm.write("go", "")
    assert kernel.value("run.wait(100).value") == "failed"
    assert "ZeroDivisionError" in slurm.jobs()[0]["message"]


def test_gpus_come_with_the_node(slurm, site):
    site("JobSubmitPlugins=lua", files=plugin(refusing("job.min_mem_per_node", "no --mem here")))
    Driver(slurm).use(70, 70)
    kernel = slurm.kernel()
    assert "0 GPUs" in kernel.refused("%submit --gpus 1 -- true")
    slurm.configure(whole_nodes={"*": 2})
    look = "\nimport os, time; print(os.environ.get('CUDA_VISIBLE_DEVICES')); time.sleep({})"
    assert kernel.ok("%%submit --gpus 1 --mem 1G --wait" + look.format(0)).stdout == "None\n"
    kernel.ok("%%submit --as run" + look.format(600))
    readings = lambda: json.loads(slurm.gpulab("gpus", kernel.value("run.id"), "--json").stdout)  # noqa: E731
    assert [gpu["utilisation"] for gpu in eventually(lambda: readings()["nodes"])[0]["gpus"]] == [
        70,
        70,
    ]
    assert "has 2" in kernel.refused("%submit --gpus 3 -- true")
    kernel.ok("run.cancel()\n%alloc --wait")
    assert kernel.ok("%%submit --wait" + look.format(0)).stdout == "0,1\n"
    assert kernel.ok("%%submit --wait --gpus 1" + look.format(0)).stdout == "0\n"
    kernel.ok("%alloc release")
    slurm.configure()  # with no setting, an allocation still hides nothing that a job would see
    assert (
        kernel.ok(
            "%alloc --wait\n%submit --wait -- sh -c 'echo ${CUDA_VISIBLE_DEVICES-all}'"
        ).stdout
        == "all\n"
    )


@pytest.mark.parametrize("lines", [["PrivateData=nodes"], ["PrivateData=partitions,nodes,jobs"]])
def test_sinfo_is_denied(slurm, site, lines):
    site(*lines)
    assert slurm.command("sinfo", "-Nh").stdout == ""
    assert slurm.gpulab("submit", "--wait", "-t", "30", "-c", "2", "--", "true").returncode == 0
    assert "Slurm did not take" in slurm.gpulab("submit", "-p", "nope", "--", "true").stderr
    assert (done := slurm.gpulab("doctor")).returncode == 0, done.stdout


def test_cloud_nodes_are_hidden(slurm, site):
    site(
        "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=600\nSuspendExcNodes=n1",
        "NodeName=big CPUs=64 RealMemory=500000 State=CLOUD",
        "PartitionName=main Nodes=ALL Default=YES\nPartitionName=burst Nodes=big",
    )
    stand_in(slurm, "sinfo", '/usr/bin/sinfo "$@" | grep -v ^big')  # newer releases show it
    for options in (["-c", "64"], ["-p", "burst"]):
        done = slurm.gpulab("submit", "--hold", *options, "--", "true")
        assert done.returncode == 0, done.stderr
    assert "8 CPUs" in slurm.gpulab("submit", "-c", "65", "--", "true").stderr


@pytest.mark.parametrize("way", ["-M gpulab", "SLURM_CLUSTERS", "defaults"])
def test_clusters_is_mandatory(slurm, way):
    for name in ("sbatch", "squeue", "scancel", "sinfo", "sacct"):
        check = 'case "$*" in *--clusters=gpulab*) ;; *) echo "error: give -M" >&2; exit 1;; esac'
        stand_in(slurm, name, f'{check}\nexec /usr/bin/{name} "$@"')
    slurm.environment |= {way: "gpulab"} if way == "SLURM_CLUSTERS" else {}
    slurm.configure(defaults="--clusters=gpulab" if way == "defaults" else "")
    kernel = begin(slurm, f"--gpus 1 {way if way.startswith('-') else ''}")
    time.sleep(2)
    assert states(slurm) == ["running"] and slurm.jobs()[0]["cluster"] == "gpulab"
    kernel.ok("run.cancel()")
    assert not slurm.command("/usr/bin/squeue", "-htR", "-j", slurm.jobs()[0]["slurm_id"]).stdout
    assert way.startswith("-") or "gpu" in slurm.gpulab("cluster").stdout


def test_a_plugin_wants_a_comment_and_rewrites_it(slurm, site):
    body = refusing("job.comment ~= 'project-7'", "give your project as --comment")
    cluster = site("JobSubmitPlugins=lua", files=plugin(body + "\njob.comment = 'a|b\\nc'"))
    # It also loses the answer, so the job can be found by nothing but its folder.
    stand_in(slurm, "sbatch", '/usr/bin/sbatch "$@" || exit; echo Socket timed out >&2; exit 1')
    kernel = slurm.kernel()
    assert "give your project" in kernel.refused("%submit -- true")
    kernel.ok(f"%%submit --comment project-7 --hold --as run{GATED}")
    kernel.ok("%submit --comment project-7 --hold --sweep n=1,2 -- true")
    time.sleep(3)
    assert states(slurm) == ["pending"] * 2 and all(
        "Held" in job["message"] for job in slurm.jobs()
    )
    cluster.admin("scontrol", "release", ",".join(job["slurm_id"] for job in slurm.jobs()))
    finishes_once(slurm, kernel)


@pytest.mark.parametrize("ending", ["", ">/dev/null; echo Thank you"])
def test_a_wrapper_drops_parsable(slurm, ending):
    drop = 'for word; do shift; [ "$word" = --parsable ] || set -- "$@" "$word"; done'
    stand_in(slurm, "sbatch", f'{drop}\necho Welcome\n/usr/bin/sbatch "$@" {ending}')
    kernel = begin(slurm)
    assert slurm.command(
        "squeue", "-ho%Z", "-j", slurm.jobs()[0]["slurm_id"]
    ).stdout.strip() == str(slurm.folders()[0])
    finishes_once(slurm, kernel)


def serve_dns(server, port):
    """Answers every question with one SRV record, for a controller on this host."""
    target = b"".join(bytes([len(part)]) + part.encode() for part in HOST.split(".")) + b"\0"
    record = struct.pack(">HHH", 0, 0, port) + target
    while question := server.recvfrom(512):
        data, asker = question
        if not data:
            return
        head = (
            data[:2]
            + struct.pack(">HHHHH", 0x8180, 1, 1, 0, 0)
            + data[12 : data.index(b"\0", 12) + 5]
        )
        server.sendto(head + struct.pack(">HHHIH", 0xC00C, 33, 1, 60, len(record)) + record, asker)


def test_configless_by_dns(slurm, site):
    cluster = site("SlurmctldParameters=enable_configless")
    del slurm.environment["SLURM_CONF"]
    resolver, hosts = (
        slurm.write("resolv.conf", "nameserver 127.0.0.153\n"),
        slurm.write("hosts", f"127.0.0.1 {HOST} localhost\n"),
    )
    munge = re.search(r"socket=([^,]+)", CLUSTER_CONF.read_text())[1]
    private = (
        'mount --bind "$1" /etc/resolv.conf && mount --bind "$2" /etc/hosts && mount -t tmpfs none /run'
        ' && mkdir /run/munge && ln -s "$3" /run/munge/munge.socket.2 && shift 3 && exec "$@"'
    )
    as_user = ["setpriv", f"--reuid={slurm.user}", f"--regid={slurm.user}", "--clear-groups"]
    argv = ["unshare", "--mount", "sh", "-c", private, "sh", resolver, hosts, munge, *as_user]
    argv += [BIN / "gpulab", "submit", "--wait", "--", "printenv", "SLURM_CLUSTER_NAME"]
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.153", 53))
        (thread := threading.Thread(target=serve_dns, args=[server, cluster.port])).start()
        try:
            done = subprocess.run(
                argv,
                env=slurm.environment,
                cwd=slurm.cwd,
                capture_output=True,
                text=True,
                timeout=120,
            )
        finally:
            server.sendto(b"", server.getsockname())
            thread.join(10)
    assert done.stdout == "other\n", done.stderr
    assert "local backend" in slurm.gpulab("doctor").stdout  # where DNS knows of no cluster


def test_a_job_that_may_yet_start_is_left_to_wait(slurm, site):
    cluster = site(
        "NodeName=n2 NodeHostname=absent NodeAddr=127.0.0.2 CPUs=8 RealMemory=16000",
        "PartitionName=main Nodes=ALL Default=YES",
        "PartitionName=quick Nodes=n1 MaxTime=5 MaxNodes=1 PriorityTier=2",
        "PartitionName=one Nodes=ALL MaxNodes=1",
    )
    cluster.admin("scontrol", "update", "node=n1,n2", "state=drain", "reason=repair")
    for options in ("", "-p quick,main -t 60", "-p one -N 2"):
        slurm.submit(*options.split(), "--", "true")

    def settled():
        states(slurm)
        jobs = slurm.jobs()
        return all(job["message"] for job in jobs) and jobs

    assert [job["never"] for job in eventually(settled)] == [True, False, False]
    # The reasons that Slurm gives to such jobs as well as to hopeless ones.
    for reason in ("PartitionNodeLimit", "PartitionConfig", "BadConstraints", "PartitionTimeLimit"):
        stand_in(slurm, "squeue", f'/usr/bin/squeue "$@" | sed -E "/PENDING/s/[^|]*$/{reason}/"')
        assert [job["never"] for job in settled()[1:]] == [False, reason == "PartitionTimeLimit"]
    cluster.admin("scontrol", "update", "node=n1", "state=resume")
    eventually(lambda: states(slurm)[1:] == ["completed"] * 2)


def test_a_line_from_a_manual_and_sbatchs_variables(slurm, site):
    site(
        "GresTypes=gpu",
        "DefMemPerCPU=100",
        node=GPUS["node"] + " Features=ib,big",
        files=GPUS["files"],
    )
    slurm.environment |= {"SBATCH_CONSTRAINT": "ib", "SBATCH_TIMELIMIT": "7", "SBATCH_OUTPUT": "x"}
    kernel = slurm.kernel()
    ran = kernel.ok(f"%%submit --wait\n{SHOW}")
    assert "Features=ib" in ran.stdout and "TimeLimit=00:07:00" in ran.stdout
    assert "do not follow SBATCH_OUTPUT" in ran.stderr
    line = "--ntasks-per-node=2 --gpus-per-task=1 -C 'ib&big' --mem-per-cpu=1.5G -w n1 --exclusive --comment 'a b' --nice=5"
    ran = kernel.ok(
        f"%%submit {line} --wait --as run\n{SHOW}\nimport os; size = os.environ['WORLD_SIZE']"
    )
    for part in (
        "Features=ib&big",
        "MinMemoryCPU=1.50G",
        "ReqNodeList=n1",
        "OverSubscribe=NO",
        "Comment=a b",
        "Nice=5",
    ):
        assert part in ran.stdout
    assert (
        kernel.value("size") == "2" and slurm.jobs()[0]["gpus"] == 2 and "SBATCH" not in ran.stderr
    )
    assert "are comments" in kernel.ok("%%submit --dry-run\n#SBATCH --gres=gpu:1\npass").said


def test_doctor_starts_from_the_defaults(slurm, site):
    site(
        "JobSubmitPlugins=lua",
        node="CPUs=8 Features=ib",
        files=plugin(refusing("not job.features", "give -C")),
    )
    assert "give -C" in slurm.gpulab("doctor").stdout
    slurm.configure(defaults="-C ib --mail-user a@b.c")
    done = slurm.gpulab("doctor", "--json")
    checks = {finding["check"] for finding in json.loads(done.stdout)}
    assert done.returncode == 0 and {"quota", "locks", "lag", "writing from nodes"} < checks, (
        done.stdout
    )


@pytest.fixture
def limited(cluster_is_up, slurm):
    """A workspace of the user who may have six jobs in the queue."""
    (root := slurm.root / "limited").mkdir()
    slurm.root.chmod(0o755)
    workspace = Workspace(root, "slurm", "gpulab3")
    workspace.start_quickly()
    yield workspace
    workspace.close()


@pytest.mark.xdist_group("limited")
@pytest.mark.parametrize("nodes_can_submit", [True, False])
def test_a_sweep_over_the_limit_on_queued_jobs(limited, nodes_can_submit):
    if not nodes_can_submit:
        stand_in(
            limited, "sbatch", 'case $(hostname) in node*) exit 1;; esac\nexec /usr/bin/sbatch "$@"'
        )
    count = 14 if nodes_can_submit else 8
    job = limited.submit("--sweep", f"n=range({count})", "--", "sh", "-c", "echo $0 >>runs")
    if nodes_can_submit:  # and then nothing needs to watch it
        eventually((limited.folders()[0] / "packed.zip").exists, 180)
    assert limited.gpulab("logs", "-f", job).returncode == 0
    assert sorted((limited.cwd / "runs").read_text().split()) == sorted(
        f"--n={n}" for n in range(count)
    )


@pytest.mark.xdist_group("limited")
def test_the_rest_of_such_a_sweep_goes_with_a_cancel(limited):
    for by_slurm in (False, True):
        job = limited.submit("--hold", "--sweep", "n=range(20)", "--", "true")
        assert "cannot hold all" in limited.gpulab("submit", "--after", job, "--", "true").stderr
        limited.ok(*(["scancel", "--me"] if by_slurm else ["gpulab", "cancel", job]))
        eventually(lambda: states(limited)[0] == "cancelled")
        assert not limited.ok("squeue", "--me", "-h")


def test_the_grace_time_warns_a_job_of_one_rank(slurm, site):
    site(
        "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE",
        "PartitionName=main Nodes=ALL Default=YES PriorityTier=2\nPartitionName=spare Nodes=ALL GraceTime=600",
    )
    cell = "\nimport time\nfrom jupyter_gpu_lab import checkpoint as c\nprint('began')\n"
    cell += "while not (c.attempt() or c.requested()): time.sleep(0.05)\nif not c.attempt(): print('warned'); c.requeue()"
    kernel = begin(slurm, "-p spare --requeue 1", cell)
    eventually(lambda: listens_for_grace(slurm))
    kernel.ok("%submit --exclusive --wait -- true")  # long before the ten minutes are up
    assert kernel.value("(run.wait(100).value, run.logs())") == (
        "completed",
        "began\nwarned\nbegan\n",
    )


@pytest.mark.parametrize(
    ("default", "variables", "expected"),
    [
        ("cray_shasta", {}, None),
        ("none", {"SLURM_MPI_TYPE": "pmi2"}, None),
        ("none", {}, "--mpi=pmix"),
    ],
)
def test_the_sites_mpi_plugin_is_kept(slurm, default, variables, expected):
    stand_in(
        slurm, "scontrol", f'/usr/bin/scontrol "$@" | sed "s/^MpiDefault.*/MpiDefault = {default}/"'
    )
    stand_in(slurm, "srun", f'echo "$SLURM_MPI_TYPE $*" >{slurm.cwd}/srun; exec /usr/bin/srun "$@"')
    slurm.environment |= variables
    slurm.submit("--wait", "--template", "mpi", "--set", "command=true")
    words = (slurm.cwd / "srun").read_text().split()
    assert next((word for word in words if word.startswith("--mpi")), None) == expected
    assert ("pmi2" in words) == bool(variables)


def test_options_for_srun_and_where_ranks_meet(slurm):
    slurm.configure(srun_options="--job-name='my step' --cpu-bind=none", rendezvous_host="{host}i")
    look = [
        "--wait",
        "--",
        "sh",
        "-c",
        "echo $MASTER_ADDR $(squeue -hs -o%j -j $SLURM_JOB_ID | grep my)",
    ]
    assert slurm.gpulab("submit", *look).stdout == "my step\n"
    assert slurm.gpulab("submit", "-N2", *look).stdout == "node1i my step\n"
    slurm.configure(rendezvous_host="node1i")
    assert "must hold {host}" in slurm.gpulab("submit", "true").stderr


def test_amd_gpus_and_a_file_system_with_no_locks(slurm, site):
    site("GresTypes=gpu", **GPUS)
    source = slurm.write(
        "no_flock.c", "#include <errno.h>\nint flock(int f, int o) { errno = 524; return -1; }"
    )
    library = slurm.cwd / "no_flock.so"
    slurm.ok("gcc", "-shared", "-fPIC", "-o", library, source)
    slurm.environment["LD_PRELOAD"] = str(library)
    assert "none here (error 524)" in slurm.gpulab("doctor").stdout
    (kernel := slurm.kernel()).ok("%alloc --gpus 2 --wait")
    cell = "\nimport os, time; print([os.environ.get(f'{n}_VISIBLE_DEVICES') for n in ('ROCR', 'CUDA')])"
    for name in "abc":
        kernel.ok(
            f"%%submit --gpus 1 --as {name}{cell}\nwhile not os.path.exists('go'): time.sleep(0.05)"
        )
    given = lambda: sorted(filter(None, kernel.value("[j.logs() for j in (a, b, c)]")))  # noqa: E731
    eventually(lambda: len(given()) == 2)
    assert given() == ["['0', None]\n", "['1', None]\n"]
    slurm.write("go", "")
    assert kernel.value("{job.wait(60).value for job in (a, b, c)}") == {"completed"}


def test_amd_gpus_on_the_local_backend(local):
    local.environment["ROCR_VISIBLE_DEVICES"] = "2,3"
    done = local.gpulab(
        "submit",
        "--wait",
        "--gpus",
        "1",
        "--",
        "sh",
        "-c",
        "echo $ROCR_VISIBLE_DEVICES ${CUDA_VISIBLE_DEVICES-unset}",
    )
    assert done.stdout == "2 unset\n" and "no GPU" not in done.stderr


def test_lab_offers_a_partition_to_members_of_a_sub_account(slurm):
    newer = "s/^SLURM_VERSION.*/SLURM_VERSION = 23.02.7/; /^PartitionName=short/s/AllowAccounts=ALL/AllowAccounts=root/"
    stand_in(slurm, "scontrol", f"/usr/bin/scontrol \"$@\" | sed '{newer}'")
    offered = [each["name"] for each in Server(slurm).api("choices")["partitions"]]
    assert "short" in offered


@pytest.mark.long
@pytest.mark.cluster
def test_a_hub_logs_elsewhere_for_nodes_with_no_home(cluster_is_up):
    if why := lacking():
        missing(why)
    with closing(Hub()) as hub:
        (logs := hub.root / "logs" / "gpulab1").mkdir(parents=True)
        shutil.chown(logs, "gpulab1")
        shutil.rmtree(hub.home("gpulab1"))
        hub.settings["GpuLabSpawner.log_folder"] = f"{logs.parent}/$USER"
        hub.save_settings()
        hub.start().spawn("gpulab1")
        assert len(list(logs.glob(".gpulab-server-*.log"))) == 1


def listens_for_grace(workspace):
    """Slurm lists the step a while before its shell has set the trap."""
    for process in psutil.process_iter(["cmdline", "status", "cwd"]):
        is_the_shell = " ".join(process.info["cmdline"] or ()).startswith("/bin/sh -c trap")
        if is_the_shell and (process.info["cwd"] or "").startswith(str(workspace.root)):
            return process.info["status"] == psutil.STATUS_SLEEPING
    return False


def test_ranks_are_warned_by_the_grace_time_too(slurm, site):
    site(
        "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\nGresTypes=gpu",
        "PartitionName=main Nodes=ALL Default=YES PriorityTier=2\nPartitionName=spare Nodes=ALL GraceTime=600",
        **GPUS,
    )
    # As on a busy node, the ranks end before the step beside them has told of the signal.
    late = '/usr/bin/srun "$@" | while read -r line; do sleep 1; echo "$line"; done'
    stand_in(
        slurm, "srun", f'case "$*" in *gpulab-grace*) {late};; *) exec /usr/bin/srun "$@"; esac'
    )
    script = 'echo began; [ "$GPULAB_ATTEMPT" = 1 ] || exec sleep 600'  # which the signal ends
    job = slurm.submit("-p", "spare", "--requeue", "1", "-n2", "-G2", "--", "sh", "-c", script)
    eventually(lambda: all(slurm.gpulab("logs", job, "--rank", n).stdout for n in (0, 1)))
    eventually(lambda: listens_for_grace(slurm))
    assert slurm.gpulab("submit", "--exclusive", "--wait", "--", "true").returncode == 0
    assert slurm.gpulab("logs", "-f", job).stdout == "began\nbegan\n", slurm.jobs()
    assert states(slurm) == ["completed"] * 2
