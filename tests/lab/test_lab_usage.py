"""The Usage tab and its route."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest
from playwright.sync_api import expect
from support.lab import Notebook, Server, button

from jupyter_gpu_lab.resources import Resources
from jupyter_gpu_lab.store.home import Home
from jupyter_gpu_lab.store.records import End, Spec

pytestmark = pytest.mark.slow

ACCOUNTS = ["vision", "speech", "<b>course</b>", "=robots", "bio", "geo", "astro", "chem"]


def add_past_job(home, account, days_ago, hours, gpus):
    """A job cannot be run last week, so its records are written as its leader would."""
    day = date.today() - timedelta(days_ago)
    start = datetime(day.year, day.month, day.day, 9, tzinfo=UTC).timestamp()
    resources = Resources(gpus_per_node=gpus, gpu_type="a100", account=account)
    folder = Home(home).create()
    folder.write_spec(Spec("command", "past", "local", resources, "/", "python", start))
    attempt = folder.task(0).begin_attempt(may_repeat=False)
    attempt.write_start({"time": start, "nodes": "node1"})
    attempt.write_end(End("completed", min(start + 3600 * hours, time.time())))
    return hours * gpus


def test_usage_is_charted_priced_and_exported(local, page):
    total = sum(
        add_past_job(local.home, ACCOUNTS[n * n % 11 % 8 if n > 7 else n], 3 + n % 23, 1 + n % 5, 2)
        for n in range(40)
    )
    server = Server(local)
    assert server.request("gpulab/api/usage", token=False)[0] == 403
    assert server.request("gpulab/api/usage?since=soon")[0] == 400
    assert server.api("usage?by=total&rate=2")["total"]["cost"] == 2 * total

    notebook = Notebook(page, server, "1")
    notebook.command("launcher:create")
    page.locator(".jp-LauncherCard", has_text="Usage").click()
    tab = page.locator("#gpulab-usage-tab")
    totals = tab.get_by_role("row").filter(has_text="Total").get_by_role("cell")
    expect(totals).to_have_text(["40", f"{total}.00", f"{total // 2}.00"])
    expect(tab.locator(".gpulab-usage-bar")).to_have_count(30)
    expect(tab.get_by_role("img", name="Chart of GPU-hours")).to_contain_text("2 others")
    expect(tab.get_by_role("table")).to_contain_text("<b>course</b>")
    notebook.screenshot("usage")

    tab.get_by_label("Price of a GPU-hour").fill("0,50")
    tab.get_by_role("combobox", name="Period").select_option("total")
    expect(totals.last).to_have_text(f"{total // 2}.00")
    tab.get_by_role("combobox", name="Chart of").select_option("cost")
    expect(tab.get_by_role("img", name="Chart of Cost")).to_contain_text("speech")
    notebook.screenshot("usage-in-all")
    with page.expect_download() as download:
        button(tab, "Export CSV").click()
    header, *rows = download.value.path().read_text("utf-8-sig").splitlines()
    assert header == "account,jobs,gpu_hours,cpu_hours,cost" and rows[1].startswith("'=robots,")
    assert sum(float(row.split(",")[-1]) for row in rows) == total / 2

    tab.get_by_role("combobox", name="Jobs of").select_option("account")
    tab.get_by_label("Names").fill("vision")
    page.keyboard.press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("Only your own jobs can be counted")
    expect(tab.get_by_role("table")).to_have_count(0)
