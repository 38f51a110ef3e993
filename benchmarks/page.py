"""What a JupyterLab page costs with 50 live cards, and with a job that floods its output."""

import os
import shutil
import time
from collections import Counter
from typing import Any

from measuring import workspace
from playwright.sync_api import expect, sync_playwright

from support.lab import HIDE, Notebook, Server, note_queries  # isort: skip

LOAD = "%load_ext jupyter_gpu_lab"
FLOOD = """%%submit
import time
for block in range(100):
    print("".join(f"step {block} of the epoch {n:74} loss\\n" for n in range(10_000)), end="")
    time.sleep(0.2)
print("the", "end")"""
# How late a timer of 10 ms fires is how long a key or a click would have waited.
STALLS = """() => {
    let last = performance.now();
    window.stalls = [];
    setInterval(() => stalls.push(-last + (last = performance.now()) - 10), 10);
}"""


def cards(page: Any, server: Server) -> None:
    place = server.workspace
    waiting = "%%submit --sbatch=--begin=now+1hour\nx = 1"
    notebook = Notebook(page, server, LOAD, *[waiting] * 50)
    notebook.command("notebook:run-all-cells")
    expect(page.locator(".gpulab-status")).to_contain_text("50 waiting")
    notebook.command("gpulab:show-jobs")
    time.sleep(60)  # for as long after a cell, the kernel asks too
    notebook.save()
    routes: Counter[str] = Counter()
    page.on("request", lambda r: routes.update(r.url.split("?")[0].split("gpulab/api/")[1:]))
    for hidden in (False, True):
        page.evaluate(HIDE, hidden)
        page.wait_for_timeout(1000)
        routes.clear()
        calls = place.write("calls", "")
        page.wait_for_timeout(60_000)
        print(
            f"50 cards and the list of jobs, {'hidden' if hidden else 'visible'}, in a minute: "
            f"requests {dict(routes)}, {len(calls.read_text().splitlines())} scheduler queries, "
            f"notebook changed: {notebook.is_changed()}"
        )
    place.command("scancel", "--quiet", *(job["slurm_id"] for job in server.api("jobs")["jobs"]))


def flood(page: Any, server: Server) -> None:
    notebook = Notebook(page, server, LOAD, FLOOD, name="flood.ipynb")
    notebook.run(0, 1)
    expect(notebook.card(1)).to_be_visible()
    sizes: list[int] = []
    page.on("response", lambda r: "gpulab/api" in r.url and sizes.append(len(r.body())))
    page.evaluate(STALLS)
    page.wait_for_function(
        "document.querySelector('.gpulab-card').dataset.tone == 'completed'", polling=1000
    )
    stalls = sorted(page.evaluate("stalls"))
    expect(notebook.card(1)).to_contain_text("the end")
    print(
        f"A job prints 100 MB: the page is sent {sum(sizes) / 1e6:.1f} MB, and stalls for "
        f"{stalls[-1]:.0f} ms at most, {stalls[len(stalls) * 99 // 100]:.0f} ms at the 99th centile"
    )


if __name__ == "__main__":
    expect.set_options(timeout=120_000)
    for measure in (flood, cards):
        with workspace() as place, sync_playwright() as playwright:
            note_queries(place)
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium-headless-shell") or shutil.which("chromium"),
                args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
                chromium_sandbox=os.geteuid() != 0,
            )
            page = browser.new_page()
            page.set_default_timeout(120_000)
            measure(page, Server(place))
