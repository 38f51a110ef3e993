"""A student's container, as the node sees it: its command, its limits, and the pipe to it."""

import json
import os
import selectors
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from ..containers.apptainer import mount_option, python_in
from ..debug import note_command, suppress
from ..errors import GpulabError, OptionError
from ..gpus import vendors
from ..resources import format_size
from ..schedulers.processes import die_with_parent, kill_descendants
from ..store.files import make_folder, read_tail
from . import containment
from .batch import Plan
from .containment import NotContained
from .limits import Limits

WORK, _RUNTIME = "/gpulab/work", "/gpulab/runtime"
_CGROUPS = "/sys/fs/cgroup"  # hidden, as the user may own those of the other students' jobs
_MOST_REPLY = 32 * 2**20
_START_SECONDS = 900
_TICK = 0.2
_CODE = "from jupyter_gpu_lab.grading.inside import main; main()"
# All else is withheld from Apptainer, since APPTAINER_BIND and the like would open the container.
_FOR_APPTAINER = ("PATH", "HOME", "LD_LIBRARY_PATH", "APPTAINER_TMPDIR", "SINGULARITY_TMPDIR")


class Stopped(GpulabError):
    """The container can do no more. The message goes on from "Cell 3 ..."."""


class Broken(GpulabError):
    """The node or the image has failed, before the student's code could be the cause."""


def _command(plan: Plan, work: Path, own: Path) -> list[str]:
    try:
        argv, _ = python_in(plan.image, _RUNTIME, _CODE, [], plan.has_gpus)
    except OptionError:
        raise NotContained("neither Apptainer nor Singularity is on PATH") from None
    options = [*containment.OPTIONS, f"--workdir={own}", f"--home={own}/home:/gpulab/home"]
    read_only = {_RUNTIME: plan.runtime, _CGROUPS: f"{own}/empty"} | {at: at for at in plan.data}
    options.append(f"--mount={mount_option(work, WORK)}")
    options += [f"--mount={mount_option(path, at, True)}" for at, path in read_only.items()]
    at = argv.index(plan.image)
    return [*argv[:at], *options, *argv[at:]]


class Container:
    """For one notebook. `scratch` holds all that it can write: `work`, and a new home and /tmp."""

    def __init__(self, plan: Plan, scratch: Path) -> None:
        self._plan, self._scratch = plan, scratch
        self._is_checked = False  # until then, its mounts are still being made
        own = scratch / os.urandom(4).hex()
        make_folder(own / "home")
        make_folder(own / "empty")
        self._log, self._unread = own / "log", bytearray()
        self._limits = Limits(plan.memory_mb, scratch)
        argv = _command(plan, scratch / "work", own)
        note_command(argv)
        with open(self._log, "wb") as log:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                env={name: os.environ[name] for name in _FOR_APPTAINER if name in os.environ},
                start_new_session=True,  # or `kill 0` would reach this process
                preexec_fn=die_with_parent,
            )
        assert self._process.stdin and self._process.stdout
        self._to, self._from = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._to, False)

    def start(self, variables: dict[str, str]) -> None:
        """Check that it contains, and only then start the kernel."""
        plan, deadline = self._plan, time.monotonic() + _START_SECONDS
        private = containment.private_paths([*plan.private, str(self._scratch)])
        question = {"private": private, "read_only": ["/", _RUNTIME, _CGROUPS, *plan.data]}
        gpus = {name: os.environ[name] for name in vendors.VARIABLES if name in os.environ}
        try:
            reach = self.ask(question | {"has_gpus": plan.has_gpus}, deadline)["reach"]
            containment.check(reach, private)
            if plan.has_gpus and os.path.exists("/dev/nvidiactl") and reach["cuda"] != 0:
                raise Broken(f"Its GPU does not work: cuInit gave {reach['cuda']}.")
            self._is_checked = True
            self.ask({"cwd": WORK, "variables": plan.variables | gpus | variables}, deadline)
        except (Stopped, TimeoutError) as error:
            last_words = " ".join(read_tail(self._log, 600).strip().splitlines()[-2:])
            if "ImportError" in last_words or "ModuleNotFoundError" in last_words:
                last_words += f". The image needs Python 3.{sys.version_info.minor}."
            raise Broken(f"The container did not start: {last_words or error}") from None

    def ask(self, request: dict[str, Any], deadline: float) -> dict[str, Any]:
        """Its reply. Nothing that it does or fails to do can block this past the deadline."""
        unsent = json.dumps(request).encode() + b"\n"
        with selectors.DefaultSelector() as selector:
            selector.register(self._from, selectors.EVENT_READ)
            selector.register(self._to, selectors.EVENT_WRITE)
            while True:
                for key, _ in selector.select(_TICK):
                    if key.fd == self._to:
                        unsent = self._send(unsent)
                        if not unsent:
                            selector.unregister(self._to)
                    elif (reply := self._receive()) is not None:
                        return reply
                if time.monotonic() > deadline:
                    raise TimeoutError("it took too long")
                if self._is_checked and (breach := self._limits.breach()):
                    raise Stopped(breach)

    def _send(self, data: bytes) -> bytes:
        """Returns what is left to send."""
        try:
            return data[os.write(self._to, data) :]
        except BlockingIOError:
            return data
        except BrokenPipeError:
            raise Stopped("crashed the kernel") from None

    def _receive(self) -> dict[str, Any] | None:
        """A reply, once all of it has come. Other lines are from the image's start-up scripts."""
        data = os.read(self._from, 2**20)
        if not data:
            raise Stopped("crashed the kernel")
        self._unread += data
        if len(self._unread) > _MOST_REPLY:
            raise Stopped(f"gave over {format_size(_MOST_REPLY)} of output")
        if b"\n" not in data:
            return None
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            with suppress(ValueError, RecursionError):
                if isinstance(reply := json.loads(line), dict):
                    return reply
        return None

    def close(self) -> None:
        self._process.kill()
        kill_descendants()
