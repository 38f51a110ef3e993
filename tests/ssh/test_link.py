"""The link, and what `gpulab connect` says when a login or a host is not as it should be."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pexpect
import psutil
import pytest
from support.harness import BIN, REPO, eventually

pytestmark = pytest.mark.slow

PRELUDE = """
from jupyter_gpu_lab.ssh.far import Far
from jupyter_gpu_lab.ssh.link import Link
def run(host, *argv, **options):
    with Link(host).start(["/bin/sh", "-c", 'exec "$@" >&4', "sh", *argv], **options) as session:
        return session.reader.read().decode()
"""


@pytest.fixture(scope="module")
def kernel(bed):
    started = bed.laptop.kernel(load=False)
    started.ok(PRELUDE)
    return started


@pytest.fixture
def host(bed, request):
    """A new one, to which nobody has logged in."""
    return bed.add_host(f"host{abs(hash(request.node.name))}")


def connect(host, *words, **answers):
    status, shown = host.at_terminal(BIN / "gpulab", "connect", host.name, *words, **answers)
    assert status and "Traceback" not in shown, shown
    return shown


def test_the_laptop_has_no_slurm_and_none_of_the_hosts_files(bed, kernel):
    bed.cluster.log_in()
    assert kernel.value("__import__('shutil').which('sbatch')") is None
    assert not kernel.value(f"__import__('os').path.exists({str(bed.cluster.root)!r})")
    assert kernel.value(f"run('cluster', 'ls', {str(bed.laptop.root)!r})") == ""
    assert "gpu" in kernel.value("run('cluster', 'sinfo')")  # which only its profile provides


def test_one_login_serves_every_process_until_the_link_drops(bed, kernel, host):
    assert "One-time password" in host.connect()
    assert "as before" in bed.laptop.ok(BIN / "gpulab", "connect", f" {host.name.upper()} ")
    assert kernel.value(f"Far({host.name!r}).call('os:getcwd')") == str(host.private)
    assert host.logins() == 1
    assert all(not path.stat().st_mode & 0o077 for path in bed.laptop.sockets.iterdir())

    host.wire.cut()
    eventually(lambda: not kernel.value(f"Link({host.name!r}).is_open()"))
    host.wire.mend()
    before = host.log.read_text().count("port")
    for _ in range(3):
        assert f"Type `gpulab connect {host.name}`" in kernel.refused(f"run({host.name!r}, 'true')")
    in_a_cell = kernel.ok(f"!gpulab connect {host.name}").stdout  # has a terminal that nobody sees
    assert "in a terminal" in in_a_cell and "Password" not in in_a_cell
    assert host.log.read_text().count("port") <= before + 1  # so no site bans the user
    assert "as before" in host.connect()

    assert "closed" in bed.laptop.ok(BIN / "gpulab", "connect", host.name, "--close")
    assert not kernel.value(f"Link({host.name!r}).is_open()")


def test_keys_and_a_jump_host_mend_the_link_by_themselves(bed, kernel, host):
    inner = bed.add_host("inner")
    # None of these may get in the way.
    habits = "RemoteCommand tmux\n RequestTTY force\n SendEnv *\n ControlMaster auto"
    bed.laptop.add_to("config", f"Host inner\n ProxyJump {host.name}\n {habits}")
    inner.trust_key()
    assert "in a terminal" in kernel.refused("run('inner', 'true')")  # for the jump host's code
    inner.at_terminal = host.at_terminal
    inner.log_in()
    kernel.ok("%env LAPTOPS_SECRET=1")
    assert "LAPTOPS_SECRET" not in kernel.value("run('inner', 'env')")

    host.trust_key()
    host.wire.cut()
    eventually(lambda: not kernel.value("Link('inner').is_open()"))
    assert "Cannot reach inner" in kernel.refused("run('inner', 'true')")
    host.wire.mend()
    assert kernel.value("run('inner', 'echo', 'back')") == "back\n"


@pytest.mark.long
def test_ctrl_c_ends_a_login_through_a_jump_host_but_not_its_link(bed, kernel, host):
    inner = bed.add_host("behind")
    bed.laptop.add_to("config", f"Host behind\n ProxyJump {host.name}")
    inner.trust_key()
    child = bed.laptop.terminal(BIN / "gpulab", "connect", "behind")
    child.expect("Password: ")
    started = psutil.Process(child.pid).children(recursive=True)
    child.sendintr()
    child.expect(pexpect.EOF)
    child.close()
    eventually(lambda: not any(map(is_alive, started)))
    assert len(started) == 2 and "Failed" not in host.log.read_text()

    host.trust_key()
    child = bed.laptop.terminal(BIN / "gpulab", "connect", "behind", "--python", inner.python)
    child.expect("Logged in")
    child.sendintr()
    child.expect(pexpect.EOF)
    child.close()
    assert kernel.value("run('behind', 'echo', 'up')") == "up\n" and inner.logins() == 1


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("shell", "file", "profile"),
    [
        ("bash", ".profile", "echo Hello; read answer; export SITE='a\n\"b'; cd /; sleep 9 &"),
        ("bash", ".profile", "export SITE='a\n\"b'; exec /bin/sh"),
        ("tcsh", ".login", "echo -n Hello; setenv SITE 'a\\\n\"b'"),
        ("fish", ".config/fish/config.fish", "echo Hi; status is-login; and set -x SITE 'a\n\"b'"),
    ],
    ids=["questions", "exec", "tcsh", "fish"],
)
def test_text_stays_text_in_any_login_shell(kernel, host, shell, file, profile):
    assert shutil.which(shell), f"install Debian's {shell}"
    host.set_shell(shutil.which(shell))
    host.ok("mkdir", "-p", (host.private / file).parent)
    (host.private / file).write_text(f"{profile}\n")
    host.log_in()
    text = "$(touch made) `touch made`; '\"\\ !! * ~ \n é {a,b}"
    assert kernel.value(f"run({host.name!r}, 'printf', '%s', {text!r})") == text
    assert (
        kernel.value(f"run({host.name!r}, 'printenv', 'SITE', 'PWD')") == f'a\n"b\n{host.private}\n'
    )
    assert not (host.private / "made").exists()


@pytest.mark.long
def test_logging_in_replaces_a_link_that_has_died_unnoticed(kernel, host):
    host.log_in()
    host.wire.stall()
    assert "in 1 s" in kernel.refused(f"run({host.name!r}, 'true', seconds=1)")
    with ThreadPoolExecutor() as threads:
        code = f"{PRELUDE}\nLink({host.name!r}).log_in()"
        login = threads.submit(host.at_terminal, sys.executable, "-c", code)
        eventually(lambda: not kernel.value(f"Link({host.name!r}).is_open()"))
        host.wire.mend()
        assert login.result()[0] == 0
    assert kernel.value(f"run({host.name!r}, 'echo')") == "\n" and host.logins() == 2


def test_a_profile_that_runs_no_command_is_named(kernel, host):
    host.log_in()
    (host.private / ".bashrc").write_text("echo Your account has expired; exit 1")
    said = kernel.refused(f"run({host.name!r}, 'true')")
    assert "Your account has expired" in said and "only when interactive" in said
    (host.private / ".bashrc").write_text("echo -n 'Which project? '; sleep 600")
    assert "ran no command in 2 s" in kernel.refused(f"run({host.name!r}, 'true', seconds=2)")


def test_host_keys_are_checked_as_ssh_checks_them(bed, kernel, host):
    known = bed.laptop.ssh_folder / "known_hosts"
    others = "".join(known.read_text().splitlines(True)[:-2])
    known.write_text(others)
    assert "not yet known" in kernel.refused(f"run({host.name!r}, 'true')")
    assert "not yet known" in connect(host, trust="no")
    assert known.read_text() == others

    wrong = (bed.server.etc / "host_key.pub").read_text()
    bed.laptop.add_to("known_hosts", f"[127.0.0.1]:{host.port} {wrong}")
    host.trust_key()
    for said in (kernel.refused(f"run({host.name!r}, 'true')"), connect(host).splitlines()[-1]):
        assert "has changed" in said and "ssh-keygen -f" in said and "fingerprint" in said
    assert host.logins() == 0


def test_a_refused_login_and_an_unknown_host(bed, host):
    bed.laptop.add_to("config", f"Host {host.name}\n NumberOfPasswordPrompts 1")
    assert "refused the login" in connect(host, password="wrong")
    assert (
        "Cannot find the host nowhere.invalid"
        in bed.laptop.gpulab("connect", "nowhere.invalid").stderr
    )
    assert not list(bed.laptop.home.glob(f"connections/{host.name}*"))


def test_a_python_that_does_not_match(host):
    assert "/no/such/python is not a Python that runs" in connect(
        host, "--python", "/no/such/python"
    )
    folder = host.private / "an older's"
    host.ok(sys.executable, "-m", "venv", "--without-pip", folder)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "older.pth").write_text("import sys; sys.version_info = (3, 9, 0)")
    said = connect(host, "--python", "~/an older's")
    assert "is Python 3.9, which cannot load" in said and "--python auto" in said


def test_a_full_quota(host):
    small = host.root / "small"
    small.mkdir()
    subprocess.run(
        [*host.inside, "mount", "-t", "tmpfs", "-o", "size=200k", "none", small],
        check=True,
        timeout=30,
    )
    with open(host.private / ".profile", "a") as profile:
        print(f"export GPULAB_HOME={small}", file=profile)
    said = connect(host, "--python", host.python)
    assert "is full" in said and "export GPULAB_HOME" in said
    subprocess.run(
        [*host.inside, "mount", "-o", "remount,size=900m", small], check=True, timeout=30
    )
    assert f"{small} can be written" in host.connect()


def add_package(folder, name, version, requires=""):
    about = folder / f"{name}-{version}.dist-info"
    for old in folder.glob(f"{name}-*"):
        shutil.rmtree(old)
    about.mkdir(parents=True)
    (about / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{requires}")
    (about / "top_level.txt").write_text(name)


def test_packages_that_change_after_connecting(bed, kernel, host):
    host.connect()
    here, [there] = bed.laptop.root / "site-packages", host.python.parents[1].glob("lib/*/site*")
    add_package(here, "maps", "2.1", "Requires-Dist: tiles")
    add_package(here, "tiles", "1.0")
    kernel.ok(f"import sys; sys.path.append({str(here)!r})")
    kernel.ok("from jupyter_gpu_lab.ssh.matching import check_packages")
    check = f"check_packages(Far({host.name!r}), ['maps'])"
    assert kernel.value(check.replace("maps", "numpy")) == []
    said = kernel.refused(check)
    assert "maps (2.1 here, none there)" in said and "--python auto" in said
    add_package(there, "maps", "1.9")
    assert "maps (2.1 here, 1.9 there)" in kernel.refused(check)
    add_package(there, "maps", "2.1+cuda")
    add_package(there, "tiles", "1.2")
    [warning] = kernel.value(check)
    assert "tiles (1.0 here, 1.2 there)" in warning and "maps" not in warning
    assert kernel.value(check) == []


@pytest.mark.long
def test_our_own_code_follows_the_laptops(bed, host):
    host.connect()
    newer = bed.laptop.root / "newer"
    shutil.copytree(REPO / "jupyter_gpu_lab", newer / "jupyter_gpu_lab")
    (newer / "jupyter_gpu_lab/added.py").write_text("def answer(): return 42")
    code = f"{PRELUDE}\nprint(Far({host.name!r}).call('jupyter_gpu_lab.added:answer'))"
    assert json.loads(bed.laptop.ok(sys.executable, "-c", code, cwd=newer)) == 42
    assert len(list(host.home.glob("ssh/code-*/python"))) == 2  # a queued job needs the older

    for path in host.home.glob("ssh/code-*/site-packages/*/config.py"):
        path.unlink()  # as a purge of scratch space does
    assert "is ready" in host.connect()
