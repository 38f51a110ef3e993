"""The manual's examples run, its links lead somewhere, and its reference is whole."""

import re

import pytest
from harness import REPO

import jupyter_gpu_lab as gpulab
from jupyter_gpu_lab.config import GpuLab
from jupyter_gpu_lab.jobs.options import options_help

PAGES = [*REPO.glob("*.md"), *REPO.glob("docs/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPO / page).read_text(), re.M | re.S)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/guide.md", "docs/templates.md"])
def test_the_examples_run(slurm, page):
    for text in blocks(page, "toml"):
        slurm.write("count.toml", text)
    for text in blocks("docs/reference.md", "py"):
        (slurm.private / "gpulab_config.py").write_text(text)
    kernel = slurm.kernel(load=False)
    for cell in blocks(page, "python"):
        kernel.ok(cell)
    assert {job["state"] for job in slurm.jobs() if job["kind"] != "allocation"} == {"completed"}


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_the_reference_is_whole():
    text = (REPO / "docs/reference.md").read_text()
    names = [*re.findall(r"^ +(?:-\w \S+, )?(--[\w-]+)", options_help(), re.M), *gpulab.__all__]
    names += [*GpuLab.class_trait_names(config=True), *gpulab.State, *gpulab.checkpoint.__all__]
    names += [name for name in vars(gpulab.Job) if not name.startswith("_")]
    assert len(names) > 70
    assert not [name for name in names if not re.search(rf"[`.]{name}\b", text)]
