"""People at a real hub: the form, a container, a course, and the guards around them."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
import requests
from conftest import missing
from playwright.sync_api import expect
from support.harness import eventually
from support.hub import IMAGE, Hub, Lab, lacking, run, screenshot, write_materials
from support.lab import Notebook, button, until

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

STUDENT, TEACHER = "gpulab1", "gpulab2"
SMALL = {"cpus": 1, "memory": "4G", "time": "20m"}
PROFILES = [
    {"name": "cpu", "title": "No GPU", "description": "Edit here, and %%submit the rest."} | SMALL,
    {"name": "gpu", "title": "One A100", "gpus": "a100:1", "image": "bare"} | SMALL,
    {"name": "later", "title": "Tonight", "gpus": 1, "sbatch": "--begin=now+2hours"} | SMALL,
    {"name": "pair", "title": "Two GPUs for the course", "gpus": 2, "account": "course"} | SMALL,
    {"name": "odd", "groups": TEACHER, "sbatch": "--constraint=none-such"},
    {"name": "never", "groups": TEACHER, "partition": "short", "qos": "normal", "time": "2h"},
]
LIMITS = {
    "*": {
        "gpus": 2,
        "shards": 4,
        "cpus": 4,
        "memory": "8G",
        "time": "2h",
        "images": ["bare", "none"],
    },
    TEACHER: {"gpus": 4, "partitions": ["*"], "gpu_types": ["*"], "images": ["*"]},
}
COURSE = """\
title = "Deep <Learning>"
instructors = ["{teacher}"]
roster = "roster.csv"
profile = "{profile}"
account = "course"
qos = "onegpu"
timezone = "Asia/Kolkata"
[materials]
repository = "{repository}"
branch = "main"
notebook = "week 1/first.ipynb"
[[sessions]]
day = "{start:%A}"
start = "{start:%H:%M}"
end = "{end:%H:%M}"
reservation = "{reservation}"
"""


@pytest.fixture(scope="module")
def shared_hub(cluster_is_up):
    if why := lacking():
        missing(why)
    settings = {"GpuLabSpawner.profiles": PROFILES, "GpuLabSpawner.limits": LIMITS}
    hub = Hub(settings | {"JupyterHub.log_level": "DEBUG"})
    try:
        hub.settings["GpuLabSpawner.binds"] = [hub.give_gpus(61), str(hub.root / "shared")]
        hub.settings["Spawner.environment"]["GREETING"] = "$(id) `id` 'a'"
        now = datetime.now(UTC) + timedelta(hours=5.5)
        values = {"repository": write_materials(hub.root / "shared"), "reservation": hub.root.name}
        values |= {"start": now - timedelta(minutes=10), "end": now + timedelta(hours=1)}
        for name, teacher, profile in [("dl", TEACHER, "gpu"), ("night", "carol", "later")]:
            text = COURSE.format(teacher=teacher, profile=profile, **values)
            (hub.courses / f"{name}.toml").write_text(
                text.replace("Deep", "Night" if name == "night" else "Deep")
            )
        (hub.courses / "broken.toml").write_text('title = "Broken"\naccount = course\n')
        (hub.courses / "roster.csv").write_text(
            f"Name;E-Mail\nA;{STUDENT.upper()}@uni.example\nB;bea@uni.example\n", "utf-16"
        )
        yield hub.start()
    finally:
        hub.close()


def job_field(job, name):
    return re.search(rf"\b{name}=(\S*)", run("scontrol", "show", "job", job))[1]


TRAIN = f"""\
from tensorboard.summary import Writer
writer = Writer(os.environ["GPULAB_TENSORBOARD"])
for step in range(5):
    writer.add_scalar("loss", 1 / (step + 1), step)
writer.flush()
{until("go")}weights *= 2
where = open("/etc/image-name").read().strip(), os.environ["SLURM_JOB_ID"], os.environ["GREETING"]
"""


def test_from_login_to_a_result_in_the_next_server(hub, page):
    hub.log_in(page, STUDENT, "/hub/profile/GPU")
    expect(page.locator("[value=gpu]")).to_be_checked()
    expect(page.locator(".gpulab-card", has_text="One A100")).to_contain_text(
        re.compile(r"\d of 8 GPUs free now")
    )
    expect(page.locator("[value=pair]")).to_be_disabled()
    page.get_by_text("Advanced").click()
    screenshot(page, "form")
    page.fill("[name=memory]", "9 GB")
    button(page, "Start").click()
    expect(page.locator(".spawn-error-msg")).to_contain_text(
        "memory: 9 GiB is over your limit of 8 GiB"
    )
    expect(page.locator("[name=memory].is-invalid")).to_have_value("9 GB")
    screenshot(page, "form-refused")
    page.fill("[name=memory]", "5G")
    button(page, "Start").click()
    page.wait_for_url("**/user/gpulab1/lab*")
    server = hub.job_of(STUDENT)
    assert job_field(server, "MinMemoryNode") == "5G" and job_field(server, "Requeue") == "0"

    lab = Lab(hub, STUDENT)
    lab.write(".jupyter/gpulab_config.json", '{"GpuLab": {"defaults": "--tensorboard -t 10m"}}')
    look = "print(open('/etc/image-name').read(), os.uname()[1], os.path.exists('/usr/bin/sbatch'))"
    first = f"%load_ext jupyter_gpu_lab\nimport os, numpy\nweights = numpy.ones(2)\n{look}"
    notebook = Notebook(page, lab, first, TRAIN, "%gpus", "%board run")
    notebook.run(0)
    expect(notebook.cell(0)).to_contain_text(re.compile(r"gpulab-test-image\s+node\d False"))
    notebook.select(1)
    notebook.command("gpulab:submit-cell")
    expect(notebook.card(1)).to_contain_text("Running")
    (folder,) = lab.cwd.glob(".gpulab/jobs/*")
    eventually(lambda: list(folder.glob("tensorboard/events*")))
    notebook.run(2)
    expect(notebook.cell(2)).to_contain_text(re.compile(r"61\s?%"))
    page.evaluate(
        "text => jupyterapp.shell.currentWidget.model.cells.get(3).sharedModel.setSource(text)",
        f"%board {folder.name}",
    )
    notebook.run(3)
    notebook.cell(3).locator("iframe").scroll_into_view_if_needed()
    expect(notebook.cell(3).frame_locator("iframe").locator("scalar-card")).to_contain_text("loss")
    notebook.screenshot("hub-lab")
    notebook.save()
    (lab.cwd / ".jupyter/gpulab_config.json").unlink()

    page.goto(f"{hub.url}/hub/home")
    page.click("#stop")
    eventually(lambda: hub.server(STUDENT) is None and server not in hub.jobs())
    ((job, state),) = hub.jobs().items()
    assert state == "RUNNING" and not list(lab.cwd.glob(".gpulab/sessions/*"))
    lab.write("go", "")
    page.goto(f"{hub.url}/hub/spawn")
    expect(page.locator("[name=memory]")).to_have_value("5G")
    page.get_by_text("No GPU").click()
    button(page, "Start").click()
    page.wait_for_url("**/user/gpulab1/lab*")
    pull = f"run = __import__('jupyter_gpu_lab').get_job({folder.name!r}); run.wait(90); run.pull()"
    notebook = Notebook(page, lab, f"{pull}\nprint(weights, *where)", name="next.ipynb")
    notebook.run(0)
    expect(notebook.cell(0)).to_contain_text(f"[2. 2.] gpulab-test-image {job} $(id) `id` 'a'")


def test_a_students_link_leads_to_the_notebook_under_the_courses_account(hub, page):
    reserved = [
        f"ReservationName={hub.root.name}",
        "StartTime=now",
        "Duration=30",
        "Accounts=course",
    ]
    run("scontrol", "create", *reserved, "Nodes=node2", "CoreCnt=1", "Flags=FLEX,IGNORE_JOBS")
    try:
        hub.begin(STUDENT, profile="later")
        link = hub.shell.ok("gpulab", "course", "link", "courses/dl.toml", "--hub", hub.url)
        hub.log_in(page, STUDENT, link.removeprefix(hub.url))
        screenshot(page, "switch")
        button(page, "Stop it and join the course").click()
        page.wait_for_url("**/lab/**/dl/week%201/first.ipynb")
        expect(page.locator(".jp-Notebook:visible")).to_contain_text("Week 1: a first job")
        job = hub.job_of(STUDENT)
        assert [job_field(job, name) for name in ("Account", "QOS", "Reservation")] == [
            "course",
            "onegpu",
            hub.root.name,
        ]
        check_submits_from_a_container(hub)

        teacher = page.context.browser.new_page(viewport={"width": 1280, "height": 600})
        hub.log_in(teacher, TEACHER, "/hub/course/dl/class")
        expect(teacher.locator("#gpulab-counts")).to_have_text("1 running, 1 not started")
        expect(teacher.locator("h1")).to_have_text("Deep <Learning>")
        screenshot(teacher, "class")
        teacher.on("dialog", lambda dialog: dialog.accept())
        button(teacher, "Stop the class's servers").click()
        expect(teacher.locator("#gpulab-counts")).to_have_text("2 not started")
        eventually(lambda: not hub.jobs())
    finally:
        hub.cancel_jobs()
        run("scontrol", "delete", reserved[0])


def check_submits_from_a_container(hub):
    with hub.kernel(STUDENT) as kernel:
        kernel.ok("%load_ext jupyter_gpu_lab\nimport os; os.environ['OWN_PATH'] = '/kept'")
        token = kernel.ok("print(os.environ['JUPYTERHUB_API_TOKEN'])")
        show = "print(*map(os.environ.get, ['SLURM_JOB_ACCOUNT', 'SLURM_JOB_RESERVATION', 'OWN_PATH']))"
        assert kernel.ok(f"%%submit --wait -t5m\n{show}") == f"course {hub.root.name} /kept"
        assert kernel.ok("%%submit --wait -t5m\nprint(hash('a'))") == kernel.ok("print(hash('a'))")
        error = kernel.run("%%submit --gpus 2 -t5m --wait\npass")[1]
        assert "more than the QOS onegpu allows (gres/gpu=1)" in error
        kernel.ok(
            "[job.cancel() for job in __import__('jupyter_gpu_lab').list_jobs() if job.state == 'pending']"
        )
        on_host = kernel.ok("%submit --wait -A research --image none -- env")
        assert "SLURM_JOB_QOS=normal" in on_host and "APPTAINER_CONTAINER" not in on_host
        assert "JUPYTERHUB" not in on_host and token not in on_host
        other = hub.root / "shared/other.sif"
        other.symlink_to(IMAGE)
        name = "import os; print(os.environ['APPTAINER_NAME'])"
        assert kernel.ok(f"%%submit --wait -A research --image {other}\n{name}") == "other.sif"
        kernel.ok("%alloc -A research --nodes 2 -t5m")
        assert kernel.ok(f"%%submit --wait -A research --nodes 2\n{name}") == "bare.sif"
        kernel.ok("%alloc release")
        assert "gpulab-server" in kernel.ok("!squeue --me -o %j")
        sockets = kernel.ok("import ipykernel; print(ipykernel.get_connection_info())")
        assert json.loads(sockets)["transport"] == "ipc"
    stored = [path for path in hub.home(STUDENT).glob(".gpulab/**/*") if path.is_file()]
    assert not [path for path in [*stored, hub.log] if token.encode() in path.read_bytes()]
    assert {path.stat().st_mode & 0o77 for path in hub.home(STUDENT).glob(".gpulab*")} == {0}
    check_a_server_cannot_set_up_its_spawner(hub, token)


def check_a_server_cannot_set_up_its_spawner(hub, token):
    before = hub.server(STUDENT)["state"]
    for path, news, status in [
        ("/batchspawner", {"batch_cancel_cmd": "true"}, 404),
        ("/gpulab/server", {"exec_prefix": "true"}, 400),
        ("/gpulab/server", {"host": "node2"}, 400),
        ("/gpulab/server", {"port": "8081"}, 400),
        ("/gpulab/server", {"port": before["job"]["port"] + 1}, 409),
    ]:
        assert hub.api("POST", path, news, token=token).status_code == status
    assert hub.api("POST", "/gpulab/server", {"ended": "by another token"}).status_code == 410
    assert hub.server(STUDENT)["state"] == before


def test_the_instructors_page_is_closed_to_others_and_stops_only_their_class(hub):
    student, teacher, other = map(hub.browser, (STUDENT, TEACHER, "carol"))
    night = f"{hub.url}/hub/course/night/class"
    assert "spawn-pending" in student.get(f"{hub.url}/hub/course/night").url
    hub.begin(TEACHER, profile="later")
    eventually(lambda: "earliest start time" in other.get(night).text)
    assert "1 queued" in other.get(night).text and TEACHER not in other.get(night).text

    def stop(session, **form):
        return session.post(
            night, {"stop": "*", "_xsrf": session.cookies["_xsrf"]} | form
        ).status_code

    for outsider in (student, teacher):
        assert (outsider.get(night).status_code, stop(outsider)) == (403, 403)
    assert "/hub/login" in requests.Session().get(night, proxies={"http": ""}).url
    assert stop(other, _xsrf="") == 403 and stop(other, stop=TEACHER) == 200
    assert len(hub.jobs()) == 2
    assert stop(other) == 200
    eventually(lambda: list(hub.jobs()) == [hub.job_of(TEACHER)])
    assert hub.server(STUDENT) is None

    for session, name, status, words in [
        (teacher, "night", 403, "not on the roster"),
        (student, "broken", 503, "has a fault"),
        (student, "nigt", 404, "Did you mean night"),
    ]:
        response = session.get(f"{hub.url}/hub/course/{name}")
        assert response.status_code == status and words in response.text
    assert "broken.toml, line 2" in hub.log.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "1h\n#SBATCH --time=9-0"}, "time: It holds a line break"),
        ({"prologue": "true"}, "prologue: There is no such option"),
        ({"gpus": "3"}, "gpus: 3 GPUs is over your limit"),
        ({"profile": "pair"}, "gpus: It asks for more than the QOS onegpu allows (gres/gpu=1)"),
    ],
)
def test_form_link_and_rest_get_the_same_refusal(hub, options, message):
    session, spawn = hub.browser(STUDENT), f"{hub.url}/hub/spawn"
    for response in (
        session.post(spawn, options | {"_xsrf": session.cookies["_xsrf"]}),
        session.get(spawn, params=options),
        hub.begin(STUDENT, **options),
    ):
        assert response.status_code == 400 and message in response.text
    assert not hub.jobs()


def test_the_progress_page_gives_the_reason_and_every_failure_its_cause(hub, page):
    hub.log_in(page, TEACHER, "/hub/spawn?opt-profile=later")
    expect(page.locator("#progress-message")).to_contain_text(
        re.compile(r"earliest start time \(BeginTime\).*expects it to start in about (2h|1h 59m)")
    )
    screenshot(page, "progress")
    page.click("#stop-server-btn")
    eventually(lambda: hub.server(TEACHER) is None and not hub.jobs())
    expect(page.locator("body")).not_to_contain_text("starting up")
    page.goto(f"{hub.url}/hub/spawn?opt-image=<i>gone")
    expect(page.locator("body")).to_contain_text("There is no image '<i>gone'")
    screenshot(page, "died")

    assert "Invalid feature specification" in hub.outcome(TEACHER, profile="odd")["message"]
    assert "more time than the partition allows" in hub.outcome(TEACHER, profile="never")["message"]
    eventually(lambda: not hub.jobs())
    for user, words in {"stranger": "no user 'stranger'", "root": "do not run as root"}.items():
        hub.api("POST", f"/users/{user}")
        assert words in hub.begin(user).text


@pytest.mark.parametrize("how", ["stopped", "failed"])
def test_the_progress_page_says_when_the_start_has_ended(hub, page, how):
    hub.log_in(page, TEACHER, "/hub/spawn?opt-profile=later")
    expect(page.locator("#progress-message")).to_contain_text("BeginTime")
    expect(page.get_by_text("Your server is starting up")).to_be_visible()
    hub.halt(TEACHER) if how == "stopped" else run("scancel", hub.job_of(TEACHER))
    expect(page.get_by_role("alert")).to_contain_text("Your server did not start")
    expect(page.locator("#progress-message")).to_contain_text(re.compile("cancelled", re.I))
    assert "starting up" not in page.inner_text("body")
    screenshot(page, f"start-{how}")
    page.get_by_role("link", name="Start again").click()
    expect(page.locator("#gpulab-form")).to_be_visible()


@pytest.mark.long
def test_the_progress_page_hears_of_a_job_that_ended_while_the_hub_was_down(hub, page):
    hub.log_in(page, TEACHER, "/hub/spawn?opt-profile=later")
    expect(page.locator("#progress-message")).to_contain_text("BeginTime")
    hub.stop(crash=True)
    hub.cancel_jobs()
    hub.start()
    expect(page.locator("h1:visible")).to_contain_text(re.compile("not running|did not start"))


@pytest.mark.parametrize("refused", [{"gpus": 9}, {"profile": "odd"}], ids=["by us", "by sbatch"])
def test_refused_options_do_not_stick(hub, refused):
    hub.begin(TEACHER, profile="later", time="7m")
    hub.job_of(TEACHER)
    hub.halt(TEACHER)
    assert hub.outcome(TEACHER, **refused)["failed"]
    assert hub.api("POST", f"/users/{TEACHER}/server").ok
    assert job_field(hub.job_of(TEACHER), "TimeLimit") == "00:07:00"


def test_options_that_are_no_longer_allowed_are_refused_only_once(hub):
    assert hub.api("POST", f"/groups/{TEACHER}", {"users": [STUDENT]}).ok
    try:
        hub.begin(STUDENT, profile="later", gpus=4)
        hub.job_of(STUDENT)
        hub.halt(STUDENT)
    finally:
        hub.api("DELETE", f"/groups/{TEACHER}")
    assert "4 GPUs is over your limit" in hub.api("POST", f"/users/{STUDENT}/server").text
    assert hub.api("POST", f"/users/{STUDENT}/server").ok


def test_the_form_shows_what_may_be_combined(hub, page):
    hub.log_in(page, TEACHER, "/hub/profile/gpu")
    expect(page.locator("#gpulab-age")).to_contain_text(re.compile(r"these figures \d+s ago"))
    page.locator("#gpulab-advanced").evaluate("details => { details.open = true; }")
    rows = page.locator("[data-table]:visible tbody tr")
    expect(rows).to_have_text(["2 GPUs4 shards4 CPUs8 GiB2h", "4 GPUsNone1 CPU4 GiB20m"])
    page.fill("[name=memory]", "512")
    expect(page.locator("#gpulab-unit")).to_contain_text("For 512 GiB, write 512G")
    page.fill("[name=memory]", "")
    page.fill("[name=gpus]", "4")
    page.fill("[name=cpus]", "4")
    button(page, "Start").click()
    expect(page.locator(".spawn-error-msg")).to_contain_text("can have it with at most 1 CPU")
    page.set_viewport_size({"width": 1280, "height": 1400})
    screenshot(page, "form-combined")
    page.select_option("[name=partition]", "short")
    expect(rows).to_have_count(0)
    expect(page.locator("[data-hint=cpus]")).to_have_text("Up to 1 CPU")


def test_doctor_checks_the_hub_side(hub):
    def failures(*lines):
        config = hub.shell.write("other.py", "\n".join([hub.config.read_text(), *lines]))
        found = json.loads(
            hub.shell.gpulab("doctor", "--hub", config, "--user", user, "--json").stdout
        )
        return {each["check"]: each["message"] for each in found if not each["ok"]}

    user = STUDENT
    own = "c.GpuLabSpawner.profiles = [{'name': 'gpu', 'image': 'bare'}, {'name': 'later', 'image': 'bar'}]"
    found = failures(own)
    assert list(found) == ["course broken", "compute node in bar"]
    assert "Did you mean bare" in found["compute node in bar"]

    user = "nobody"
    found = failures(
        "c.JupyterHub.cleanup_servers = True; c.JupyterHub.services = []",
        "c.SlurmSpawner.req_partition = 'gpu'; c.GpuLabSpawner.profiles = [{'name': 'big', 'gpus': 9}]",
    )
    assert {"hub config", "restarts", "idle culler", "profile big", "acting as a user"} < set(found)
    assert "dl.toml, line 4" in found["course dl"] and "sudoers" in found["acting as a user"]
