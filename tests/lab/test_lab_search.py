"""A search's card."""

import pytest
from playwright.sync_api import expect
from support.lab import Notebook, Server, button

pytestmark = [pytest.mark.slow, pytest.mark.long]

LOAD = "%load_ext jupyter_gpu_lab\nimport os\nfrom jupyter_gpu_lab import report"
SEARCH = """%%submit --search lr=1e-5:1e-1:log --search opt=adam,sgd --trials 6 --max-parallel 1 --minimize loss
level = [3, 4, 5, 6, 9, 1][int(os.environ['GPULAB_TASK'])]
print(lr, opt)
for epoch in range(10):
    report(step=epoch, loss=level + 1 / (epoch + 1))"""


def test_the_best_trial_is_named_and_loaded(shared_local, page):
    server = Server(shared_local)
    notebook = Notebook(page, server, LOAD, SEARCH, "level", name="search.ipynb")
    notebook.run(0, 1)
    card = notebook.card(1)
    expect(card).to_contain_text("The best trial is 5, with loss 1.1", timeout=120_000)
    expect(card.locator("tbody tr").nth(4)).to_contain_text("Pruned")
    expect(card.locator("tbody tr").nth(5)).to_contain_text("Best")
    button(card, "Load results").click()
    expect(card).to_contain_text("Pulled from job")
    notebook.screenshot("search")
    button(card, "Show it").click()
    expect(card).to_contain_text("Task 5")
    notebook.run(2)
    expect(notebook.cell(2).locator(".jp-OutputArea-output")).to_have_text("1")
