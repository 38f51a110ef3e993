"""The manual's examples run, its links lead somewhere, and its reference is whole."""

import json
import re
import shlex
import shutil
from contextlib import closing

import pytest
from conftest import missing
from support.harness import REPO, eventually
from support.hub import IMAGE, Hub, lacking, run
from support.lab import Server

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.config import GpuLab
from jupyter_gpu_lab.jobs.options.parser import options_help

PAGES = [*REPO.glob("*.md"), *REPO.glob("docs/*.md")]
EXAMPLE_ID = "j2vdrkmq6avy"
AFTER_THE_GUIDE = "everywhere jobs ranks sweeps pipelines checkpoints allocations"
# The pages whose examples run in order, in one kernel.
NOTEBOOKS = [
    ["README.md"],
    ["docs/guide.md", *(f"docs/{name}.md" for name in AFTER_THE_GUIDE.split())],
    ["docs/templates.md", "docs/writing-templates.md"],
    ["docs/search.md"],
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPO / page).read_text(), re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize("pages", NOTEBOOKS, ids=lambda pages: pages[0])
def test_the_examples_run(slurm, pages):
    for text in blocks("docs/writing-templates.md", "toml"):
        slurm.write("count.toml", text)
    for text in blocks("docs/reference.md", "py"):
        (slurm.private / "gpulab_config.py").write_text(text)
    kernel = slurm.kernel(load=False)
    for page in pages:
        for cell in blocks(page, "python"):
            kernel.ok(cell)
    assert {job["state"] for job in slurm.jobs() if job["kind"] != "allocation"} == {"completed"}


@pytest.mark.slow
def test_the_teachers_commands_run(slurm):
    slurm.write("deep-learning.toml", *blocks("docs/course-file.md", "toml"))
    slurm.write("roster.csv", f"username\n{slurm.user}\n")
    (lines,) = blocks("docs/teaching.md", "sh")
    done = [slurm.command(*shlex.split(line, comments=True)) for line in lines.splitlines()]
    assert [each.stderr for each in done if each.returncode] == []
    check, setup, link, usage = (each.stdout for each in done)
    assert "1 student" in check and "sacctmgr --immediate add account dl2026" in setup
    assert link == "https://hub.example.org/hub/course/deep-learning\n"
    assert usage.splitlines()[1].startswith(f"{slurm.user},student,")


@pytest.mark.slow
@pytest.mark.cluster
def test_the_admins_profiles_start_a_server(cluster_is_up):
    if why := lacking():
        missing(why)
    page = (REPO / "docs/admin.md").read_text()
    with closing(Hub(extra="".join(blocks("docs/hub-profiles.md", "python")))) as hub:
        (hub.folder / "images/lab.sif").symlink_to(IMAGE)
        hub.save_settings()
        doctor = re.search("^gpulab doctor .*", page, re.M)[0].replace("SOMEONE", "gpulab1")
        done = hub.shell.command(*doctor.replace("/shared/hub", str(hub.folder)).split())
        assert done.returncode == 0, done.stdout + done.stderr
        profiles = (REPO / "docs/hub-profiles.md").read_text()
        body = json.loads(re.search(r"NAME/server` with `(.*?)`", profiles)[1])
        job = hub.start().spawn("gpulab1", **body)
        assert run("squeue", "-ho%l %c", "-j", job) == "2:00:00 4"


@pytest.mark.slow
def test_the_apis_examples_are_answered(local):
    if not shutil.which("curl"):
        missing("needs curl")
    (local.home / "templates").mkdir(parents=True)
    template = 'script = "echo {{ epochs }} ${PWD##*/}; sleep 600"\n[fields.epochs]'
    (local.home / "templates/train.toml").write_text(template)
    (local.cwd / "project").mkdir()
    server = Server(local)
    status, _, form = blocks("docs/server.md", "json")
    job = server.api("templates/train", "POST", body=json.loads(form))["id"]
    status = json.loads(status.replace(EXAMPLE_ID, job))
    shown = eventually(
        lambda: server.api("status", "POST", body=status)["views"][0]["output"]["outputs"]
    )
    assert shown[0]["text"] == "5 project\n"
    local.environment |= {"TOKEN": server.token, "SERVER": server.url.rstrip("/")}
    listed = json.loads(local.command("sh", "-c", *blocks("docs/server.md", "sh")).stdout)
    assert [each["id"] for each in listed["jobs"]] == [job]
    (card,) = blocks("docs/saved-cards.md", "json")
    assert json.loads(card.replace(EXAMPLE_ID, job)) in server.api(f"jobs/{job}/card").values()


def anchors(page):
    """Those of its headings, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_index_has_every_page():
    index = (REPO / "README.md").read_text().partition("## Manual")[2]
    listed = re.findall(r"\]\(docs/([\w-]+\.md)\)", index)
    assert sorted(listed) == sorted(page.name for page in REPO.glob("docs/*.md"))


def test_the_reference_is_whole():
    text = (REPO / "docs/reference.md").read_text()
    names = [*re.findall(r"^ +(?:-\w \S+, )?(--[\w-]+)", options_help(), re.M), *gpulab.__all__]
    names += [*GpuLab.class_trait_names(config=True), *gpulab.State, *gpulab.checkpoint.__all__]
    names += [name for name in vars(gpulab.Job) if not name.startswith("_")]
    assert len(names) > 70
    assert not [name for name in names if not re.search(rf"[`.]{name}\b", text)]
