"""The chart on a card grows with its job."""

import pytest
from playwright.sync_api import expect
from support.lab import Notebook, Server, until

pytestmark = pytest.mark.slow

SET_UP = "%load_ext jupyter_gpu_lab\nimport math\nfrom jupyter_gpu_lab import report"
TRAIN = f"""%%submit -J training
for step in range(2000):
    report(step, loss=2 * 0.995**step * (1.2 + math.sin(step) / 5), **{{"<b>acc": step / 2000}})
report(0, val_loss=0.5)
{until("go")}report(2000, loss=math.nan)"""
SWEEP = """%%submit --sweep rate=0.1,0.2,0.3
for step in range(40):
    report(step, loss=1 / (1 + rate * step))"""


def test_a_card_draws_curves_as_they_come_and_a_sweeps_overlaid(local, page):
    notebook = Notebook(page, Server(local), SET_UP, TRAIN, SWEEP)
    notebook.run(0, 1)
    loss = notebook.card(1).locator('[data-curve="loss"]')
    expect(notebook.card(1).locator('[data-curve="<b>acc"]')).to_contain_text("best 0.9995")
    expect(loss).to_contain_text("log scale")
    loss.get_by_role("img").first.hover()
    expect(loss).to_contain_text("Step ")
    notebook.screenshot("curves")
    local.write("go", "")
    expect(loss).to_contain_text("last nan")

    notebook.run(2)
    notebook.card(2).scroll_into_view_if_needed()
    expect(notebook.card(2).locator(".gpulab-curve-line")).to_have_count(3)
    notebook.card(2).locator(".gpulab-curve-plot").hover()
    expect(notebook.card(2).locator(".gpulab-curve-readout")).to_contain_text("Task 2")
    notebook.screenshot("curves-of-a-sweep")
