"""What an instructor sees of a class is true: who runs, who failed, and who is idle."""

import html
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from conftest import missing
from playwright.sync_api import expect
from support.harness import eventually
from support.hub import SHOTS, Hub, Lab, lacking, screenshot
from support.lab import Notebook

from jupyter_gpu_lab.courses.progress import Progress, ProgressFile

pytestmark = [pytest.mark.slow, pytest.mark.cluster]

ONE, TWO, TEACHER = "gpulab1", "gpulab2", "carol"
SMALL = {"cpus": 1, "memory": "2G", "time": "20m"}
HELD = {"sbatch": "--hold"} | SMALL
PROFILES = [
    {"name": "cpu"} | SMALL,
    {"name": "held"} | HELD,  # under the users' default account, research
    {"name": "own", "account": "course", "gpus": 1} | HELD,
    {"name": "gone", "image": "gone"} | SMALL,
]
COURSES = {
    "dl": 'account = "course"\nprofile = "gone"',
    "seminar": 'account = "research"\nprofile = "own"\n[limits]\ngpus = 1',
}
UNATTENDED_AT_ONCE = """\
%load_ext jupyter_gpu_lab
import jupyter_gpu_lab.magics.cards as cards
cards._ATTENDED_SECONDS = 0"""
LONGER_THAN_LABS_POLLS = timedelta(seconds=12)


@pytest.fixture(scope="module")
def shared_hub(cluster_is_up):
    if why := lacking():
        missing(why)
    hub = Hub(
        {
            "GpuLabSpawner.profiles": PROFILES,
            "GpuLabSpawner.report_interval": 1,
            "JupyterHub.last_activity_interval": 1,
            "JupyterHub.log_level": "DEBUG",
        }
    )
    try:
        yield hub.start()
    finally:
        hub.close()


@pytest.fixture
def teacher(hub):
    for name, rest in COURSES.items():
        text = f'instructors = ["{TEACHER}"]\nroster = "roster.csv"\n{rest}\n'
        (hub.courses / f"{name}.toml").write_text(text)
    write_roster(hub, ONE, TWO, "bea")
    return Teacher(hub)


def write_roster(hub, *rows):
    (hub.courses / "roster.csv").write_text("\n".join(["username", *rows]))


class Teacher:
    def __init__(self, hub):
        self.hub, self.session = hub, hub.browser(TEACHER)

    def read(self, course="dl"):
        response = self.session.get(f"{self.hub.url}/hub/course/{course}/class")
        assert response.ok, response.text
        return html.unescape(response.text)

    def states(self, course="dl"):
        return dict(
            re.findall(r'<td>(\w+)</td>\s*<td><span class="badge.*?>(.*?)<', self.read(course))
        )

    def stop_all(self):
        form = {"stop": "*", "_xsrf": self.session.cookies["_xsrf"]}
        self.session.post(f"{self.hub.url}/hub/course/dl/class", form).raise_for_status()

    def screenshot(self, request, name, course="dl"):
        if SHOTS:
            page = request.getfixturevalue("page")
            self.hub.log_in(page, TEACHER, f"/hub/course/{course}/class")
            screenshot(page, name)


def test_the_page_shows_how_far_grading_is(hub, teacher, request):
    counts = {"total": 30, "graded": 12, "with_notes": 2, "sent": 18, "running": 4}
    assert ProgressFile(hub.courses, "dl", "<ps1>").write(Progress(**counts, is_followed=True))
    assert "12 of 30 graded (2 with problems), 4 running, 14 queued." in teacher.read()
    assert "<ps1>" not in teacher.session.get(f"{hub.url}/hub/course/dl/class").text
    assert "graded" not in teacher.read("seminar")
    teacher.screenshot(request, "class-grading")


def test_a_server_on_the_courses_account_is_the_courses_whatever_its_profile(hub, teacher, request):
    hub.begin(ONE, profile="own")
    hub.begin(TWO, profile="held")
    eventually(lambda: teacher.states()[ONE] == teacher.states("seminar")[TWO] == "queued")
    assert teacher.states() == {ONE: "queued", TWO: "not started", "bea": "not started"}
    assert teacher.states("seminar") == {TWO: "queued", ONE: "not started", "bea": "not started"}
    assert "takes all of the limit on gpus" in teacher.read("seminar")
    teacher.screenshot(request, "class-account", "seminar")

    write_roster(hub, TWO)  # an account can serve people who are not this instructor's
    assert teacher.states() == {TWO: "not started"}
    write_roster(hub, ONE, TWO)
    teacher.stop_all()
    eventually(lambda: list(hub.jobs()) == [hub.job_of(TWO)])
    eventually(lambda: teacher.states() == {ONE: "not started", TWO: "not started"})


def test_a_failed_start_shows_its_cause_until_the_next(hub, teacher, request):
    assert hub.outcome(ONE, course="dl")["failed"]  # on its node
    hub.browser(TWO).get(f"{hub.url}/hub/spawn", params={"profile": "own", "gpus": "<b>"})
    hub.browser("bea").get(f"{hub.url}/hub/course/dl")
    assert teacher.states() == dict.fromkeys([ONE, TWO, "bea"], "failed")
    for words in ("3 failed", "There is no image 'gone'", "gpus: '<b>'", "has no user 'bea'"):
        assert words in teacher.read()
    assert "<b>" not in teacher.session.get(f"{hub.url}/hub/course/dl/class").text
    assert set(teacher.states("seminar").values()) == {"not started"}
    write_roster(hub, ONE, TWO, "bea", "Alan Turing")
    teacher.screenshot(request, "class-failed")

    hub.begin(ONE, profile="own")
    eventually(lambda: teacher.states()[ONE] == "queued")
    teacher.stop_all()
    eventually(lambda: teacher.states()[ONE] == "not started")


def test_a_fault_in_the_roster_or_the_file_leaves_the_page_open(hub, teacher, request):
    write_roster(hub, ONE, "Alan Turing", TWO)
    assert hub.begin(ONE, course="seminar").ok
    eventually(hub.jobs)
    assert teacher.states("seminar") == {ONE: "queued", TWO: "not started"}
    assert "line 3: 'Alan Turing' is neither" in teacher.read("seminar")

    hub.begin(TWO, profile="own")
    eventually(lambda: len(hub.jobs()) == 2)
    write_roster(hub, ONE, f'"{TWO}')
    assert "quotation mark is never closed" in teacher.read() and teacher.states()[TWO] == "queued"
    (hub.courses / "dl.toml").write_text("account = course")
    assert "dl.toml, line 1" in teacher.read() and teacher.states()[TWO] == "queued"
    teacher.screenshot(request, "class-broken")
    assert hub.browser(TWO).get(f"{hub.url}/hub/course/dl/class").status_code == 403
    teacher.stop_all()
    eventually(lambda: list(hub.jobs()) == [hub.job_of(ONE)])


def last_active(hub):
    return datetime.fromisoformat(hub.server(ONE)["last_activity"])


def idle_time(hub):
    return datetime.now(UTC) - last_active(hub)


def start_again(hub):
    """Until the hub has asked its new proxy about activity, and the server has reported."""
    known = len(hub.log.read_text())
    hub.start()

    def has_heard():
        log = hub.log.read_text()[known:]
        return log.count("Checking routes") > 2 and f"POST /hub/api/users/{ONE}/activity" in log

    eventually(has_heard)


def test_an_untouched_tab_becomes_idle_and_stays_so_through_a_restart(hub, page):
    hub.spawn(ONE)
    hub.log_in(page, ONE, "/hub/home")
    notebook = Notebook(page, Lab(hub, ONE), UNATTENDED_AT_ONCE, "%%submit --sbatch=--hold\npass")
    notebook.run(0)
    notebook.run(1)
    expect(notebook.card(1)).to_contain_text("Held")
    eventually(lambda: idle_time(hub) > LONGER_THAN_LABS_POLLS)
    assert page.evaluate("document.visibilityState") == "visible"

    touched = datetime.now(UTC)
    page.keyboard.press("Shift")
    eventually(lambda: last_active(hub) > touched)
    page.close()

    before = last_active(hub)
    hub.stop()
    start_again(hub)
    assert last_active(hub) == before
    hub.cancel_jobs()


@pytest.mark.long
def test_an_outage_of_the_hub_is_not_idleness(hub):
    hub.spawn(ONE)
    hub.stop()
    with closing(sqlite3.connect(hub.folder / "state/jupyterhub.sqlite")) as database, database:
        for table, ago in {"api_tokens": "-3 hours", "spawners": "-190 minutes"}.items():
            database.execute(f"UPDATE {table} SET last_activity = datetime('now', ?)", [ago])
    hub.start()  # and its culler, for which an hour is enough
    eventually(lambda: "GET /hub/api/users?state=" in hub.log.read_text().rpartition("Running")[2])
    assert hub.server(ONE)["ready"] and idle_time(hub) < timedelta(minutes=20)
