"""After one `gpulab connect`, a laptop's notebook trains the digits elsewhere and scores them."""

import re

import pytest
from jobs.test_main_job import EARLIER_CELLS, TRAINING
from playwright.sync_api import expect
from support.lab import Notebook, Server, button

pytestmark = pytest.mark.slow

SCORE = 'print(f"score {accuracy():.0%}, epoch {epoch}, by {user} on {host}")'


@pytest.mark.parametrize("name", ["cluster", pytest.param("server", marks=pytest.mark.long)])
def test_the_button_trains_the_digits(bed, page, name):
    host = getattr(bed, name)
    host.connect()
    bed.laptop.configure(defaults=f"--ssh {name} --gpus 1")
    server = Server(bed.laptop)
    notebook = Notebook(page, server, EARLIER_CELLS, TRAINING.strip(), SCORE, name=f"{name}.ipynb")
    notebook.run(0)
    notebook.select(1)
    notebook.cell(1).get_by_role("button", name="Submit this cell as a job").click()
    card = notebook.card(2)
    expect(card).to_contain_text("Completed")
    button(card, "Load results").click()
    expect(card).to_contain_text(re.compile("Pulled from job .*model"))
    notebook.run(3)
    where = "node[12]" if name == "cluster" else ""
    far_user = host.private.stat().st_uid
    expect(notebook.cell(3)).to_contain_text(
        re.compile(rf"score 9\d%, epoch 7, by {far_user} on {where}")
    )
    notebook.screenshot(f"ssh-{name}")
    assert host.logins() == 1 and len(host.folders()) == 1
    server.kill()


@pytest.mark.long
@pytest.mark.parametrize("has_slurm", [True, False])
def test_the_digits_train_under_wait(bed, has_slurm):
    host = bed.add_host(f"waited{has_slurm:d}", has_slurm)
    host.connect()
    kernel = bed.laptop.kernel()
    kernel.ok(EARLIER_CELLS)
    assert kernel.value("accuracy()") < 0.3
    ran = kernel.ok(f"%%submit --ssh {host.name} --gpus 1 --wait{TRAINING}")
    assert ran.stdout.split() == list("01234567")
    assert kernel.value("accuracy()") > 0.9
    assert (kernel.value("host") in ("node1", "node2")) == has_slurm
    assert host.logins() == 1
