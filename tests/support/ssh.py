"""A laptop, and hosts that it reaches only by SSH, with a password and a one-time code.

Each has a mount namespace with its own accounts, SSH and PAM files, so the machine's stay as they
are. The laptop also has its own network and user. Installed software is all that they share.

    bed.cluster.connect()
    bed.laptop.kernel().ok("%%submit --ssh cluster --wait\\nx = 1")
    bed.cluster.wire.cut()
"""

import ctypes
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pexpect

from support.harness import BIN, CLUSTER_CONF, CLUSTER_USER, Workspace, eventually, free_port
from support.wire import Wire

LAPTOP_USER, PASSWORD = "gpulab2", "correct horse"
_SEED = "3132333435363738393031323334353637383930"  # RFC 4226's example
_SLURM = ["sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun"]
_NEW_NETWORK = 0x40000000
_SSHD = """\
ListenAddress 127.0.0.1:{port}
HostKey {etc}/host_key
PidFile none
UsePAM yes
KbdInteractiveAuthentication yes
PasswordAuthentication no
AuthorizedKeysFile {etc}/authorized_keys
StrictModes no
AllowUsers {user}
AcceptEnv *
Subsystem sftp internal-sftp
"""
_PAM = """\
auth requisite pam_unix.so nodelay
auth required pam_oath.so usersfile={etc}/users.oath window=5 digits=6
account required pam_permit.so
session required pam_permit.so
"""
# Its arguments are pairs of a source and a target to bind, then `--` and a command.
_BIND = 'while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done; shift; exec "$@"'


def _run(*argv):
    done = subprocess.run(argv, check=True, capture_output=True, text=True, timeout=60)
    return done.stdout.strip()


def _in_namespaces(binds, *argv, more=(), **options):
    """Starts a program that sees each source of `binds` in the place of its target."""
    hidden = {path: os.devnull for name in _SLURM if (path := shutil.which(name))}
    pairs = [word for target, source in (hidden | binds).items() for word in (source, target)]
    words = ["unshare", "--mount", *more, "sh", "-c", _BIND, "sh", *pairs, "--", *argv]
    return subprocess.Popen(list(map(str, words)), start_new_session=True, **options)


def _end_all_with(process):
    """Ends it and all that it led to, which is all that is in its mount namespace."""
    if process.poll() is not None:
        return
    space = os.readlink(f"/proc/{process.pid}/ns/mnt")
    assert space != os.readlink("/proc/self/ns/mnt")
    with open(f"/proc/{process.pid}/ns/mnt"):  # so that no new one gets its number meanwhile
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(path / "ns/mnt") == space:
                    os.kill(int(path.name), signal.SIGKILL)
    process.wait(30)


def _accounts(user, home, shell="/bin/bash"):
    entry = pwd.getpwnam(user)
    lines = Path("/etc/passwd").read_text().splitlines()
    others = [line for line in lines if not line.startswith(f"{user}:")]
    return "\n".join([*others, f"{user}:x:{entry.pw_uid}:{entry.pw_gid}::{home}:{shell}", ""])


class Laptop(Workspace):
    """Its kernels, commands and servers start in its namespaces."""

    def __init__(self, root, hidden):
        root.mkdir(mode=0o700)
        super().__init__(root, "auto", LAPTOP_USER)
        self.start_quickly()
        self._account, self._wires = pwd.getpwnam(LAPTOP_USER), []
        self.ssh_folder, self.sockets = self.private / ".ssh", root / "sockets"
        usual_sockets = Path(f"/tmp/gpulab-ssh-{self._account.pw_uid}")
        for folder in (self.ssh_folder, self.sockets, usual_sockets, root / "empty"):
            folder.mkdir(mode=0o700, exist_ok=True)
            self.hand_over(folder)
        for name in ("config", "known_hosts"):
            (self.ssh_folder / name).touch(0o600)
            self.hand_over(self.ssh_folder / name)
        (root / "passwd").write_text(_accounts(LAPTOP_USER, self.private))
        binds = dict.fromkeys([hidden, CLUSTER_CONF.parent, "/etc/ssh"], root / "empty")
        binds |= {"/etc/passwd": root / "passwd", usual_sockets: self.sockets}
        holder = ["sh", "-c", "ip link set lo up && echo && exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = _in_namespaces(binds, *holder, more=["--net"], **pipes)
        assert self._holder.stdout.readline(), "the laptop's namespaces could not be made"

    def starts_as_usual(self):
        return False

    def _inside(self, argv, cwd=None):
        ids = [f"--setuid={self._account.pw_uid}", f"--setgid={self._account.pw_gid}"]
        enter = ["/usr/bin/nsenter", f"--target={self._holder.pid}", "--mount", "--net", *ids]
        return list(map(str, [*enter, "/usr/bin/env", f"--chdir={cwd or self.cwd}", *argv]))

    def start(self, argv, cwd=None, **options):
        """A server's `--port=N` is also opened outside, for the test and its browser."""
        for word in map(str, argv):
            if word.startswith("--port="):
                self._open_port(int(word.removeprefix("--port=")))
        usual = {"env": self.environment, "stdin": subprocess.DEVNULL}
        return subprocess.Popen(self._inside(argv, cwd), start_new_session=True, **usual | options)

    def terminal(self, *argv):
        """A command in a terminal of its own, as a pexpect child."""
        program, *words = self._inside(argv)
        return pexpect.spawn(program, words, env=self.environment, encoding="utf-8", timeout=300)

    def socket(self):
        """One on its network. Only a thread of its own enters that, so the test stays outside."""

        def make():
            with open(f"/proc/{self._holder.pid}/ns/net") as space:
                assert ctypes.CDLL(None).setns(space.fileno(), _NEW_NETWORK) == 0
            return socket.socket()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def _open_port(self, port):
        def connect():
            inner = self.socket()
            if number := inner.connect_ex(("127.0.0.1", port)):
                inner.close()
                raise OSError(number, os.strerror(number))
            return inner

        self._wires.append(Wire(socket.create_server(("127.0.0.1", port)), connect))

    def let_reach(self, port):
        """Its own loopback then leads to this port of the test's."""
        listener = self.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen()
        self._wires.append(Wire(listener, lambda: socket.create_connection(("127.0.0.1", port))))

    def add_to(self, name, text):
        """Adds to a file in its ~/.ssh."""
        with open(self.ssh_folder / name, "a") as file:
            print(text, file=file)

    def close(self):
        for kernel in self.kernels:
            kernel.kill()
        for wire in self._wires:
            wire.close()
        _end_all_with(self._holder)


class Host(Workspace):
    """An sshd, and its user's account: `private` is the home folder, and `home` has the jobs.

    As a `Workspace`, it is that user at work on the host itself.
    """

    def __init__(self, root, laptop, has_slurm):
        root.mkdir()
        super().__init__(root, "slurm" if has_slurm else "local", CLUSTER_USER)
        self.name, self.laptop, self.etc, self.codes_used = root.name, laptop, root / "etc", 0
        self.home = self.private / ".gpulab"
        self.environment["GPULAB_HOME"] = str(self.home)
        self.private.chmod(0o700)
        self.port = free_port()
        self._write_settings()
        self._write_profile(has_slurm)
        self.python = self._make_environment()
        self._start_sshd(has_slurm)
        listener = laptop.socket()
        listener.bind(("127.0.0.1", self.port))
        listener.listen()
        self.wire = Wire(listener, lambda: socket.create_connection(("127.0.0.1", self.port)))
        entry = f"Host {self.name}\n HostName 127.0.0.1\n Port {self.port}\n User {self.user}"
        laptop.add_to("config", entry)
        key = (self.etc / "host_key.pub").read_text()
        laptop.add_to("known_hosts", f"[127.0.0.1]:{self.port} {key}")

    def _write_settings(self):
        (self.etc / "pam.d").mkdir(parents=True)
        words = {"etc": self.etc, "port": self.port, "user": self.user}
        (self.etc / "sshd_config").write_text(_SSHD.format(**words))
        (self.etc / "pam.d/sshd").write_text(_PAM.format(**words))
        (self.etc / "users.oath").write_text(f"HOTP {self.user} - {_SEED}\n")
        hashed = _run("openssl", "passwd", "-6", PASSWORD)
        (self.etc / "shadow").write_text(f"{self.user}:{hashed}:19000:0:99999:7:::\n")
        self.set_shell("/bin/bash")
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.etc / "host_key")

    def _write_profile(self, has_slurm):
        """It chatters, and only a login shell finds Slurm. `programs` is first on its PATH."""
        self.programs = self.root / "bin"
        self.programs.mkdir()
        lines = ["echo Welcome", f"export PATH={self.programs}:$PATH OMP_NUM_THREADS=1"]
        if has_slurm:
            lines.append(f"export SLURM_CONF={CLUSTER_CONF}")
            for path in filter(None, map(shutil.which, _SLURM)):
                shutil.copy(path, self.programs)
        (self.private / ".profile").write_text("\n".join([*lines, ""]))
        (self.private / ".bashrc").write_text("printf 'You have used 3%% of your quota'\n")
        self.hand_over(self.private / ".profile", self.private / ".bashrc")

    def _make_environment(self):
        """With the tests' libraries, for --python. It cannot import an editable install of ours."""
        folder = self.root / "environment"
        _run(sys.executable, "-m", "venv", "--without-pip", folder)
        [packages] = folder.glob("lib/*/site-packages")
        (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        return folder / "bin/python"

    def _start_sshd(self, has_slurm):
        Path("/run/sshd").mkdir(exist_ok=True)
        (empty := self.etc / "empty").mkdir()
        binds = {f"/etc/{name}": self.etc / name for name in ("passwd", "shadow", "pam.d")}
        binds |= dict.fromkeys(["/etc/ssh", self.laptop.root], empty)
        if not has_slurm:
            binds[CLUSTER_CONF.parent] = empty
        self.log = self.etc / "sshd.log"
        self.log.touch()
        argv = ["/usr/sbin/sshd", "-D", "-f", self.etc / "sshd_config", "-E", self.log]
        self._sshd = _in_namespaces(binds, *argv, stdin=subprocess.DEVNULL)
        eventually(lambda: "listening" in self.log.read_text() or self._sshd.poll() is not None)
        assert self._sshd.poll() is None, self.log.read_text()
        self.inside = ["nsenter", f"--target={self._sshd.pid}", "--mount"]  # before a command

    def set_shell(self, path):
        """The user's login shell, from the next login on."""
        (self.etc / "passwd").write_text(_accounts(self.user, self.private, path))

    def trust_key(self):
        """From now on the laptop needs no password and no code, so a cut link mends by itself."""
        key = self.laptop.ssh_folder / "id_ed25519"
        if not key.exists():
            self.laptop.ok("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        shutil.copy(key.with_suffix(".pub"), self.etc / "authorized_keys")

    def logins(self):
        return self.log.read_text().count("Accepted ")

    def next_code(self):
        self.codes_used += 1
        return _run("oathtool", "--hotp", f"--counter={self.codes_used - 1}", _SEED)

    def at_terminal(self, *argv, password=PASSWORD, trust="no"):
        """Runs a command on the laptop and answers ssh's prompts. Gives its status and its text."""
        answers = {
            r"One-time password[^\n]*: ": self.next_code,
            r"Password: ": lambda: password,
            r"continue connecting[^\n]*\? ": lambda: trust,
        }
        child, shown = self.laptop.terminal(*argv), ""
        while (index := child.expect([*answers, pexpect.EOF])) < len(answers):
            shown += child.before + child.after
            child.sendline(list(answers.values())[index]())
        child.wait()
        child.close()
        return child.exitstatus, (shown + child.before).replace("\r", "")

    def connect(self, *words):
        """`gpulab connect`, by default with `python`. Gives what it printed."""
        words = words or ("--python", self.python)
        status, shown = self.at_terminal(BIN / "gpulab", "connect", self.name, *words)
        assert status == 0, shown
        return shown

    def log_in(self):
        """Mends the wire and opens the link again, with nothing else of `gpulab connect`."""
        self.wire.mend()
        code = f"from jupyter_gpu_lab.ssh.link import Link; Link({self.name!r}).log_in()"
        status, shown = self.at_terminal(sys.executable, "-c", code)
        assert status == 0, shown

    def close(self):
        self.wire.close()
        super().close()
        _end_all_with(self._sshd)


class Bed:
    """Each host starts when it is first named."""

    def __init__(self, root):
        self.root, self._hosts = root, []
        root.chmod(0o755)
        (root / "far").mkdir()
        self.laptop = Laptop(root / "laptop", hidden=root / "far")

    def add_host(self, name, has_slurm=False):
        self._hosts.append(Host(self.root / "far" / name, self.laptop, has_slurm))
        return self._hosts[-1]

    @cached_property
    def cluster(self):
        return self.add_host("cluster", has_slurm=True)

    @cached_property
    def server(self):
        return self.add_host("server")

    def close(self):
        self.laptop.close()
        for host in self._hosts:
            host.close()


@contextmanager
def open_bed():
    """Needs root and the test cluster."""
    bed = Bed(Path(tempfile.mkdtemp(prefix="gpulab-bed-")))
    try:
        yield bed
    finally:
        bed.close()
        shutil.rmtree(bed.root, ignore_errors=True)
