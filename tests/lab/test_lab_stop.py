"""Stop in the browser keeps a model that two ranks were training."""

import re

import pytest
from playwright.sync_api import expect
from support.keeping import DDP, EARLIER_CELLS, ENDLESS
from support.lab import Notebook, Server, button

pytestmark = [pytest.mark.slow, pytest.mark.long]

SETUP = "%load_ext jupyter_gpu_lab" + EARLIER_CELLS
TRAIN = "%%submit --nodes 2 --time 20m -J training" + ENDLESS.format(spread=DDP)
SCORE = "print(f'score {score(model):.3f}')"


def test_stop_keeps_a_model_that_two_ranks_were_training(slurm, page):
    notebook = Notebook(page, Server(slurm), SETUP, TRAIN, SCORE)

    def score():
        notebook.run(2)
        shown = notebook.cell(2).locator(".jp-OutputArea-output").inner_text()
        print(shown)  # for `pytest -s`
        return float(shown.split()[1])

    notebook.run(0)
    assert score() < 0.5
    notebook.run(1)
    card = notebook.card(1)
    expect(card).to_contain_text("learned", timeout=300_000)
    button(card, "Stop").click()
    notebook.answer("Stop Job")
    expect(card).to_contain_text(re.compile(r"kept as of .*line \d+"), timeout=180_000)
    button(card, "Load kept work").click()
    expect(card).to_contain_text(re.compile("Pulled .*model"))
    assert score() > 0.8
    notebook.screenshot("stopped")
