"""Real kernels and commands, run as a user would run them."""

import ast
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jupyter_client import BlockingKernelClient
from jupyter_client.connect import write_connection_file

from support import forking

REPO = Path(__file__).parents[2]
CLUSTER_CONF = Path(os.environ.get("GPULAB_TEST_SLURM_CONF", "/var/tmp/gpulab-cluster/slurm.conf"))
CLUSTER_USER = "gpulab1"
BIN = Path(sys.executable).parent
STARTUP = REPO / "tests/support/startup/site-packages"
# Clears a shared kernel for the next test. Frozen, its libraries are not searched for garbage again.
RESET = "%reset -f\n__import__('gc').freeze()\n"

# For `Workspace.kernel(imported=...)`. Making an optimizer imports the second.
TORCH = ("torch", "torch._dynamo", "sklearn.datasets")
_KERNEL = ("ipykernel.kernelapp", "ipykernel.debugger", "jupyter_gpu_lab.magics.submitting")
_CLI = ("jupyter_gpu_lab.cli", "jupyter_gpu_lab.cli.jobs")
_PORTS = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def eventually(condition, seconds=60):
    """Gives the condition's first true value. The longer it has waited, the less often it looks."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still false after {seconds} s"
        time.sleep(min(0.1 + waited / 5, 1))
    return value


def free_port():
    """One that stays free until its server has started.

    So not the system's choice, which it may give out again, or use for an outgoing connection.
    """
    for port in _PORTS:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("", port))
            return port
    raise OSError("No port is free.")


def _output_of(done):
    assert done.returncode == 0, f"{done.args}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


@dataclass
class Ran:
    messages: list = field(default_factory=list)
    error: str = ""  # the exception's type
    evalue: str = ""

    def of_kind(self, *kinds):
        return [content for kind, content in self.messages if kind in kinds]

    def stream(self, name):
        return "".join(each["text"] for each in self.of_kind("stream") if each["name"] == name)

    @property
    def stdout(self):
        return self.stream("stdout")

    @property
    def stderr(self):
        return self.stream("stderr")

    @property
    def traceback(self):
        text = "\n".join(line for each in self.of_kind("error") for line in each["traceback"])
        return re.sub(r"\x1b\[[0-9;]*m", "", text)

    @property
    def said(self):
        """The product's own words."""
        shown = self.of_kind("display_data", "update_display_data")
        ours = [each["data"]["text/plain"] for each in shown if "gpulab" in each["metadata"]]
        return "\n".join([*ours, self.stderr, self.traceback])

    @property
    def meaning(self):
        """What the user's code showed, in order."""
        shown = []
        for kind, content in self.messages:
            if kind == "stream" and content["name"] == "stdout":
                before = shown.pop()[1] if shown and shown[-1][0] == "stdout" else ""
                shown.append(("stdout", before + content["text"].replace("\r\n", "\n")))
            elif kind in ("display_data", "execute_result") and "gpulab" not in content["metadata"]:
                data = content["data"]
                shown.append((kind, data.get("image/png") or data.get("text/plain")))
            elif kind == "clear_output":
                shown.append((kind, ""))
        return [(k, re.sub(r"0x[0-9a-fA-F]{6,}", "0x", text)) for k, text in shown], self.error


class Kernel:
    """Forked with the modules `imported` already loaded, unless it is to start `anew`."""

    def __init__(self, workspace, prefix=(), ip=None, load=True, imported=(), anew=False):
        folder = workspace.private / f"kernel-{os.urandom(4).hex()}"
        folder.mkdir()
        where = {"ip": ip} if ip else {"ip": str(folder / "k"), "transport": "ipc"}
        path, _ = write_connection_file(
            str(folder / "c.json"), key=os.urandom(8).hex().encode(), **where
        )
        workspace.hand_over(folder, path)
        argv = ["ipykernel_launcher", "-f", path]
        # A second kernel starts anew, so that it shares no hash seed or address with the first.
        if workspace.starts_as_usual() and not (anew or prefix or workspace.kernels):
            self.process = forking.start(workspace, _KERNEL + imported, argv)
        else:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            self.process = workspace.start([*prefix, sys.executable, "-m", *argv], **quiet)
        self.client = BlockingKernelClient(connection_file=path)
        self.client.load_connection_file()
        self.client.start_channels(hb=False)
        self.client.is_alive = self.client._async_is_alive = self._is_alive
        self.client.wait_for_ready(120)
        if load:
            self.ok("%load_ext jupyter_gpu_lab\nimport jupyter_gpu_lab as gpulab")

    async def _is_alive(self):
        return self.process.poll() is None

    def run(self, code, on_message=None, timeout=240):
        ran = Ran()

        def collect(message):
            ran.messages.append((message["msg_type"], message["content"]))
            if on_message:
                on_message(ran)

        reply = self.client.execute_interactive(
            code, output_hook=collect, timeout=timeout, allow_stdin=False, stop_on_error=False
        )["content"]
        ran.error, ran.evalue = reply.get("ename", ""), reply.get("evalue", "")
        return ran

    def ok(self, code, **options):
        ran = self.run(code, **options)
        assert not ran.error, f"{ran.error}: {ran.evalue}\n{ran.stdout}\n{ran.said}"
        return ran

    def value(self, expression):
        return ast.literal_eval(self.ok(f"print(repr({expression}))").stdout)

    def refused(self, code):
        """The message, which must be short and free of our frames."""
        ran = self.run(code)
        assert ran.error, f"not refused: {ran.said}"
        assert "jupyter_gpu_lab/" not in ran.traceback and ran.traceback.count("\n") < 3, (
            ran.traceback
        )
        return ran.evalue

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait(30)
        self.client.stop_channels()


class Workspace:
    """A working folder, a job folder and settings of its own, for one user."""

    def __init__(self, root, backend, user=None):
        self.root, self.backend, self.user, self.kernels = root, backend, user, []
        self.cwd, self.private, self.home = root / "work", root / "user", root / "gpulab"
        self._usual = self._warm = None
        self.cwd.mkdir()
        self.private.mkdir()
        self.hand_over(root, self.cwd, self.private)
        self.environment = {
            "PATH": f"{BIN}:/usr/bin:/bin",
            "HOME": str(self.private),
            "LANG": "C.UTF-8",
            "GPULAB_HOME": str(self.home),
            "JUPYTER_CONFIG_DIR": str(self.private),
            "MPLCONFIGDIR": f"/tmp/gpulab-test-fonts-{user or os.getuid()}",
            "OMP_NUM_THREADS": "1",
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),  # a real driver may be there
        } | (
            {"SLURM_CONF": str(CLUSTER_CONF)} if backend == "slurm" else {"GPULAB_BACKEND": backend}
        )

    def add_to_path(self, folder):
        """Its programs' Python looks there first."""
        folders = [str(folder), self.environment.get("PYTHONPATH")]
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))

    def start_quickly(self):
        """For tests, and not for benchmarks: see sitecustomize.py in STARTUP, and forking.py."""
        self.add_to_path(STARTUP)
        self._usual = forking.read_at_start(self.environment)

    def keep_warm(self, *imported):
        """The local jobs of later kernels have these modules loaded: see warm_jobs.py in STARTUP."""
        address = str(self.private / "warm")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen()
            argv = [sys.executable, "-P", "-m", "warm_jobs", listener.fileno(), *imported]
            self._warm = self.start(argv, pass_fds=[listener.fileno()])
        self.environment["WARM_JOBS"] = address

    def starts_as_usual(self):
        """Whether a forked Python is like a new one. Not if a test has set LD_PRELOAD, say."""
        return forking.read_at_start(self.environment) == self._usual

    def hand_over(self, *paths):
        for path in paths if self.user else ():
            shutil.chown(path, self.user, self.user)

    def write(self, name, text):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        self.hand_over(path.parent, path)
        return path

    def configure(self, **settings):
        (self.private / "gpulab_config.json").write_text(json.dumps({"GpuLab": settings}))

    def start(self, argv, **options):
        usual = {"cwd": self.cwd, "env": self.environment, "stdin": subprocess.DEVNULL}
        if self.user:
            usual |= {"user": self.user, "group": self.user, "extra_groups": []}
        return subprocess.Popen(list(map(str, argv)), start_new_session=True, **usual | options)

    def command(self, *argv, timeout=180, **options):
        """For a test that looks at the outcome itself. A step of its set-up goes through `ok`."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self.start(argv, text=True, **pipes, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def ok(self, *argv, **options):
        """Runs a command that must succeed, and gives what it printed, stripped."""
        return _output_of(self.command(*argv, **options))

    def gpulab(self, *words, timeout=180):
        """Forked where it can be. `ok` and `command` start the installed program."""
        if not self.starts_as_usual():
            return self.command(BIN / "gpulab", *words, timeout=timeout)
        argv = ["jupyter_gpu_lab.cli", *map(str, words)]
        with tempfile.NamedTemporaryFile("r") as out, tempfile.NamedTemporaryFile("r") as errors:
            status = forking.start(self, _CLI, argv, out.name, errors.name).wait(timeout)
            return subprocess.CompletedProcess(argv, status, out.read(), errors.read())

    def submit(self, *argv):
        """Submits from the command line, and gives the job's id."""
        return _output_of(self.gpulab("submit", *argv))

    def as_admin(self, *argv):
        """Like `ok`, as the user who runs the tests."""
        return self.ok(*argv, user=None, group=None, extra_groups=None)

    def jobs(self):
        """What `gpulab jobs --json` prints. It is cheap enough to poll."""
        return json.loads(_output_of(self.gpulab("jobs", "--json")))

    def folders(self):
        return sorted(self.home.glob("jobs/*"))

    def kernel(self, **options):
        self.kernels.append(Kernel(self, **options))
        return self.kernels[-1]

    def processes(self):
        """Those of this workspace's jobs, known by the mark that the runner leaves them."""
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                words = path.with_name("cmdline").read_bytes()
                inherited = path.read_bytes()
                ours = f"{self.home}/jobs".encode()
                if ours in words or b"GPULAB_CHECKPOINTS=" + ours in inherited:
                    found.append(int(path.parent.name))
        return found

    def close(self):
        for kernel in self.kernels:
            kernel.kill()
        unfinished = [
            path.name for path in self.folders() if not (path / "tasks/0/0/end.json").exists()
        ]
        for job in unfinished:
            self.gpulab("cancel", job)  # one that a test has damaged may refuse
        if self._warm:
            os.killpg(self._warm.pid, signal.SIGKILL)
            self._warm.wait(30)


class Driver:
    """Gives a workspace GPUs whose readings are scripted: see nvml_stand_in.c."""

    def __init__(self, workspace):
        self.folder = workspace.root / "driver"
        self.folder.mkdir()
        source, library = REPO / "tests/support/nvml_stand_in.c", self.folder / "libnvidia-ml.so.1"
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True, timeout=60)
        workspace.environment |= dict.fromkeys(["LD_LIBRARY_PATH", "NVML_SCRIPT"], str(self.folder))

    def script(self, *lines, node="any"):
        (draft := self.folder / "draft").write_text("\n".join(lines))
        draft.replace(self.folder / node)

    def use(self, *rates, node="any"):
        lines = [
            f"GPU-{node}{n} {rate} {400 * rate} 40960 {30 + rate // 2} {50 + 3 * rate} 0"
            for n, rate in enumerate(rates)
        ]
        self.script(*lines, node=node)
