"""The Images tab, and its routes."""

import pytest
from playwright.sync_api import expect
from support.images import small_root, with_apptainer
from support.lab import Notebook, Server, button

pytestmark = [pytest.mark.slow, pytest.mark.cluster]


def test_images_are_listed_added_built_and_removed(slurm, page):
    with_apptainer(slurm).configure(image_folders=[str(slurm.root / "site")])
    slurm.ok("gpulab", "images", "add", "--site", "shared", small_root(slurm))
    server = Server(slurm)
    server.set_preferences(refreshSeconds=1, notifyWhenEnded=False)
    lab = Notebook(page, server, "")
    lab.command("gpulab:show-images")
    tab, dialog = page.locator("#gpulab-images-tab"), page.locator(".jp-Dialog")
    images = tab.get_by_role("table", name="Images")
    names = images.get_by_role("rowheader")
    expect(names).to_have_text(["shared"])
    expect(button(images, "Remove")).to_have_count(0)

    button(tab, "Add…").click()
    dialog.get_by_label("Name").fill("base")
    dialog.get_by_label("Source").fill(str(slurm.root / "site/shared.sif"))
    button(dialog, "Add").click()
    expect(names).to_have_text(["base", "shared"], timeout=120_000)

    button(tab, "Build…").click()
    dialog.get_by_label("Name").fill("mine")
    dialog.get_by_label("Dockerfile").fill("project/Dockerfile")
    dialog.get_by_label("Options").fill("--build-arg N=6 --time 5m")
    slurm.write("project/Dockerfile", "FROM base\nARG N\nONBUILD RUN true")
    button(dialog, "Build").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Dockerfile, line 3: ONBUILD")
    lab.screenshot("images-refused")
    slurm.write("project/Dockerfile", "FROM base\nARG N\nRUN echo answer $((N * 7))")
    button(dialog, "Build").click()
    expect(names).to_have_text(["base", "mine", "shared"], timeout=120_000)
    lab.screenshot("images")

    button(images, "Remove").first.click()
    assert "base will be removed" in lab.answer("Remove")
    expect(names).to_have_text(["mine", "shared"])
    button(tab, "Show the log").first.click()
    expect(page.get_by_text("answer 42")).to_be_visible()

    for method, path, body, message in [
        ("DELETE", "images/shared", None, "no personal image"),
        ("DELETE", "images/..%2Fx", None, "cannot name an image"),
        ("POST", "images", {"name": "mine", "source": "a.sif"}, "exists"),
        ("POST", "images", {"name": "x", "source": "a.sif"}, "There is no file"),
        ("POST", "images", {"name": "x", "source": " "}, "Name the file"),
        ("POST", "images", {"name": "--site", "source": "project"}, "cannot name an image"),
    ]:
        status, answer = server.request(f"gpulab/api/{path}", method, body=body)
        assert status == 400 and message in answer["message"]
    assert server.request("gpulab/api/images", token=False)[0] == 403
