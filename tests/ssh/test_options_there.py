"""Images, `--pip`, `--notify`, templates and the sidebar, for jobs on another machine."""

from contextlib import closing

import pytest
from playwright.sync_api import expect
from ssh.test_built_environment import make_wheel, use_index
from support.harness import RESET, eventually
from support.images import APPTAINER, PYTHON_IMAGE, with_apptainer
from support.lab import Notebook, Server, button, until
from support.notifications import Listener, files_holding
from support.pictures import digit_files, write_zip

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture(scope="module")
def host(bed):
    host = with_apptainer(bed.cluster)
    make_wheel(host.root / "wheels", "gadget", "1.0", "VERSION = 1")
    use_index(host, host.root / "wheels")
    with open(host.private / ".profile", "a") as profile:
        print(f"export PATH=$PATH:{APPTAINER}/tools/bin", file=profile)
    host.connect()
    bed.laptop.configure(defaults="--ssh cluster --time 5m")
    return host


@pytest.fixture(scope="module")
def shared_kernel(host):
    return host.laptop.kernel()


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.ok(RESET)
    return shared_kernel


def test_pip_installs_there(host, kernel):
    host.laptop.write("needs.txt", "gadget\n")
    kernel.ok("%%submit --pip needs.txt --wait\nfrom gadget import VERSION")
    assert kernel.value("VERSION") == 1 and not (host.laptop.home / "site-packages").exists()
    assert "No matching distribution" in kernel.refused("%%submit --pip nothing-like-it\npass")


def test_a_cell_runs_in_an_image_of_the_hosts(host, kernel):
    assert host.gpulab("images", "add", "bare", PYTHON_IMAGE).returncode == 0
    host.laptop.write("helper.py", "N = 2")
    kernel.ok("import helper; items = [1]")
    kernel.ok(
        "%%submit --image bare --pip gadget --wait --as job\nfrom gadget import VERSION\n"
        "items += [helper.N, VERSION, open('/etc/image-name').read().strip()]"
    )
    assert kernel.value("items") == [1, 2, 1, "gpulab-test-image"]
    assert kernel.value("str(job.rerun().wait())") == "completed"
    ran = kernel.ok("%submit --wait --image bare -- cat /etc/image-name")
    assert ran.stdout == "gpulab-test-image\n"
    assert "On cluster: There is no image" in kernel.refused("%%submit --image nope\npass")


def test_a_host_notifies_with_the_link_down(bed, kernel):
    bed.server.connect()
    with closing(Listener()) as listener:
        go = bed.server.cwd / "go"
        kernel.ok(
            f"%%submit --ssh server -J far --as job --notify {listener.url}\n{until(str(go))}"
        )
        bed.server.wire.cut()
        go.touch()
        eventually(listener.titles)
        bed.server.log_in()
        assert kernel.value("str(job.wait())") == "completed"
        assert listener.titles() == ['Job "far" completed']
        assert files_holding(listener.secret, bed.server.home) == {"urls.json"}


def test_our_server_sends_what_a_node_could_not(host, kernel):
    with closing(Listener()) as listener:
        host.laptop.let_reach(int(listener.url.split(":")[2].split("/")[0]))
        kernel.ok(f"%%submit -J near --notify {listener.url}\nx = 1")
        server = Server(host.laptop)
        eventually(listener.titles, 120)
        server.kill()
        assert listener.titles() == ['Job "near" completed']


def test_the_classifier_trains_on_the_hosts_pictures(host, kernel):
    write_zip(host.private / "digits.zip", digit_files(400))
    host.laptop.write("seven.png", "").write_bytes(digit_files(20)["my digits/seven/17.png"])
    layers = "nn.Flatten(), nn.Linear(64, num_classes)"
    network = f"from torch import nn\ndef make(num_classes):\n    return nn.Sequential({layers})"
    host.laptop.write("net.py", network)
    fields = "pictures=~/digits.zip network=net.py size=8 channels=1 epochs=8 learning_rate=0.02"
    words = " ".join(f"--set {field}" for field in fields.split())
    kernel.ok(f"%submit --template image-classifier --wait --as job {words}")
    kernel.ok("job.pull()")
    assert kernel.value("accuracy") > 0.8
    assert "seven" in kernel.value("str(model.predict('seven.png'))")
    kernel.ok("%jobs fetch job")
    assert list(host.laptop.cwd.glob("classifier-*/report.json"))


def test_the_sidebar_shows_a_job_and_cancels_it_across_a_lost_link(host, page):
    server = Server(host.laptop)
    server.set_preferences(refreshSeconds=1, notifyWhenEnded=False)
    job = host.laptop.submit("-J", "far-away", "--", "sh", "-c", "echo begun; sleep 300")
    notebook = Notebook(page, server, "1")
    notebook.command("gpulab:show-jobs")
    side = page.get_by_role("region", name="Jobs and GPUs")
    side.locator(".gpulab-row .gpulab-name", has_text="far-away").click()
    detail = page.locator(".gpulab-detail")
    expect(detail).to_contain_text("begun")
    notebook.screenshot("ssh-sidebar")
    host.wire.cut()
    expect(detail).to_contain_text("gpulab connect cluster")
    button(detail, "Cancel").click()
    notebook.answer("Cancel Job")
    expect(page.locator("body")).to_contain_text("not cancelled yet")
    notebook.screenshot("ssh-sidebar-down")
    assert job in host.ok("squeue", "--me", "-h", "-o%o")
    host.log_in()
    expect(detail).to_contain_text("Cancelled")
    eventually(lambda: job not in host.ok("squeue", "--me", "-h", "-o%o"))
    server.kill()
