"""`gpulab doctor --hub`: checks a hub's config against the cluster."""

import asyncio
import getpass
import logging
import os
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

from jupyterhub.app import JupyterHub
from jupyterhub.objects import Server
from traitlets.config import Config
from traitlets.config.loader import PyFileConfigLoader

from jupyter_gpu_lab.courses.catalogue import Catalogue
from jupyter_gpu_lab.courses.course import Course
from jupyter_gpu_lab.courses.existing import overridden, read_existing, unapplied
from jupyter_gpu_lab.courses.policy import Policy, caveats, describe, unenforced, without_qos
from jupyter_gpu_lab.debug import suppress
from jupyter_gpu_lab.errors import GpulabError, OptionError, SchedulerError, suggest
from jupyter_gpu_lab.resources import count_of
from jupyter_gpu_lab.schedulers.slurm import commands, rights
from jupyter_gpu_lab.schedulers.slurm.reasons import state_of
from jupyter_gpu_lab.schedulers.slurm.sbatch import job_id_in
from jupyter_gpu_lab.spawner.options.choices import Choice, Profile
from jupyter_gpu_lab.spawner.options.offer import Offer
from jupyter_gpu_lab.spawner.options.schema import parse_limits, parse_profiles
from jupyter_gpu_lab.spawner.settings import ignored_settings
from jupyter_gpu_lab.spawner.setup.starter import AS_USERS
from jupyter_gpu_lab.spawner.slurm import script
from jupyter_gpu_lab.spawner.slurm.client import Slurm, find_user, run_as
from jupyter_gpu_lab.spawner.spawner import GpuLabSpawner


class Result(NamedTuple):
    name: str
    passed: bool
    words: str


def examine(path: Path, user: str | None, timeout: int) -> Iterator[Result]:
    try:
        checkup = _Checkup.of_file(path)
    except Exception as error:  # a config is a program, and can raise anything
        yield Result("hub config", False, f"Cannot use {path}: {error}")
        return
    for name, check in checkup.checks(user, timeout):
        try:
            yield Result(name, True, check())
        except (GpulabError, OSError) as error:
            yield Result(name, False, str(error))


@dataclass
class _Checkup:
    """Each check returns what it found, or raises with the fault and its remedy."""

    config: Config
    hub: JupyterHub
    spawner: GpuLabSpawner
    profiles: list[Profile]
    choices: list[Choice]  # the profiles', and those of the courses that have passed
    offer: Offer | None = None  # once Slurm has answered
    policy: Policy = Policy({})

    @classmethod
    def of_file(cls, path: Path) -> "_Checkup":
        config = PyFileConfigLoader(path.name, str(path.parent)).load_config()
        hub = JupyterHub(config=config)
        if not issubclass(hub.spawner_class, GpuLabSpawner):
            raise OptionError('Set c.JupyterHub.spawner_class = "gpulab".')
        spawner = hub.spawner_class(config=config)
        profiles = parse_profiles(spawner.profiles)
        return cls(config, hub, spawner, profiles, [each.choice for each in profiles])

    def checks(self, user: str | None, timeout: int) -> Iterator[tuple[str, Callable[[], str]]]:
        """Each must be run before the next is asked for, since later ones depend on it."""
        yield from {
            "hub config": self.settings,
            "restarts": self.restarts,
            "idle culler": self.culler,
            "proxy": self.proxy,
            "Slurm": self.slurm,
        }.items()
        if self.offer is None:
            return
        yield "accounting", partial(describe, self.policy)
        for profile in self.profiles:
            yield f"profile {profile.name}", partial(self.fits, profile.choice)
        if folder := self.spawner.course_folder:
            courses = Path(folder).expanduser()
            if not courses.is_dir():
                yield "courses", partial(_fail, f"There is no folder {folder}. Create it.")
            for name, course in Catalogue(courses).read().items():
                yield f"course {name}", partial(self.course, course)
                if isinstance(course, Course) and course.limits.given():
                    yield f"limits of {name}", partial(self.limits, course)
        if user is None:
            yield "compute node", partial(_fail, "Add --user NAME, to try sudo and a job as them.")
            return
        yield "acting as a user", partial(self.sudo, user)
        first_with_image = {each.image: each for each in reversed(self.choices)}
        for image, choice in first_with_image.items():
            where = f" in {image}" if image else ""
            yield f"compute node{where}", partial(self.on_node, user, choice, timeout)

    def settings(self) -> str:
        known = self.spawner.trait_names(config=True)
        for name in self.config.GpuLabSpawner:
            if name not in known:
                _fail(f"c.GpuLabSpawner has no setting {name!r}.{suggest(name, known)}")
        if ignored := ignored_settings(self.config):
            _fail(f"batchspawner's {', '.join(ignored)} would be ignored. Use profiles instead.")
        return f"read, with {count_of(len(self.profiles), 'profile')}"

    def restarts(self) -> str:
        if self.hub.cleanup_servers:
            _fail("Stopping the hub would stop them. Set c.JupyterHub.cleanup_servers = False.")
        return "servers outlive the hub"

    def culler(self) -> str:
        if "idle_culler" not in str(self.hub.services).replace("-", "_"):
            _fail("No service frees idle GPUs. Add jupyterhub-idle-culler, as `hub init` does.")
        return "idle servers are stopped"

    def proxy(self) -> str:
        given = self.config.ConfigurableHTTPProxy
        is_ours = given.get("should_start", True) and "proxy_class" not in self.config.JupyterHub
        command = given.get("command", "configurable-http-proxy")
        name = command if isinstance(command, str) else command[0]
        if is_ours and not shutil.which(name):
            _fail(f"{name} is not on PATH. Run: npm install -g configurable-http-proxy")
        return f"{name} is there" if is_ours else "run by other means"

    def slurm(self) -> str:
        spawner, me = self.spawner, getpass.getuser()
        config = rights.parse_config(commands.run(rights.CONFIG, spawner.slurm_timeout))
        self.policy = Policy(config)
        if self.policy.hides_jobs and os.geteuid():
            ask = ["sacctmgr", "-nP", "show", "user", f"name={me}", "format=AdminLevel"]
            if commands.run(ask, spawner.slurm_timeout).strip() in ("", "None"):
                _fail(
                    "PrivateData hides users' jobs from the hub. Run: "
                    f"sacctmgr modify user {me} set AdminLevel=Operator"
                )
        slurm = Slurm(spawner.slurm_timeout, spawner.exec_prefix, logging.getLogger(__name__))
        limits, nodes = parse_limits(spawner.limits), asyncio.run(slurm.nodes())
        self.offer = Offer(me, (), self.profiles, limits, {}, rights.Access(), nodes)
        return f"{config.get('SLURM_VERSION')} answers, and shows the hub its users' jobs"

    def fits(self, choice: Choice) -> str:
        assert self.offer
        return f"fits the cluster: {self.offer.check_cluster(choice).resources() or 'no request'}"

    def course(self, course: Course | OptionError) -> str:
        assert self.offer
        if isinstance(course, OptionError):
            raise course
        choice = self.offer.check_cluster(self.offer.choice_of(course))
        self.choices.append(choice)
        if course.bad_rows:
            _fail(f"It leaves out {count_of(len(course.bad_rows), 'row')}. {course.bad_rows[0]}")
        students = count_of(len(course.students), "student")
        warning = course.limits.used_up_by(asdict(choice))
        return f"{students}. {warning}" if warning else students

    def limits(self, course: Course) -> str:
        policy = self.policy
        faults = without_qos(course) + unenforced(course, policy)
        if policy.keeps_accounts:
            existing = read_existing(course, policy, self.spawner.slurm_timeout)
            faults += overridden(course, existing) + unapplied(course, existing, policy)
        if faults:
            _fail(" ".join(faults))
        return " ".join(["Slurm enforces them.", *caveats(course, policy)])

    def _run_as(self, user: str, argv: list[str], **given: Any) -> str:
        spawner = self.spawner
        return run_as(user, argv, spawner.slurm_timeout, spawner.exec_prefix, **given)

    def sudo(self, user: str) -> str:
        try:
            for name in AS_USERS:
                self._run_as(user, [name, "--version"])
        except SchedulerError as error:
            _fail(f"{error}. Install the sudoers rule of `hub init`, and put {user} in its group.")
        return f"{getpass.getuser()} can start and stop jobs as {user}"

    def on_node(self, user: str, choice: Choice, timeout: int) -> str:
        """A job that does all that a server's does, short of starting Jupyter."""
        spawner = self.spawner
        spawner.unix_user = find_user(user)
        given = {k: v for k, v in spawner.environment.items() if not callable(v)}
        environment = spawner.user_env(given)
        log = spawner.log_path(environment, os.urandom(4).hex())
        plan = replace(spawner.plan_for(choice, log, environment), check_only=True)
        argv = script.sbatch_for(replace(choice, time=300).resources(), "", log, "gpulab-doctor")
        text = script.render_script(spawner.python, spawner.req_prologue, "")
        with self._hub_address() as url:
            environment |= {"JUPYTERHUB_API_URL": url, "JUPYTERHUB_API_TOKEN": ""}
            variables = script.wrapped(environment, plan)
            job = job_id_in(self._run_as(user, argv, variables=variables, script=text))
            try:
                state, node = self._end_of(job, timeout)
            finally:
                self._run_as(user, ["scancel", "--quiet", job])
        if state != "COMPLETED":
            words = f"It left no log at {log}. Can the node write there?"
            with suppress(SchedulerError):
                words = " ".join(self._run_as(user, ["tail", "-n", "3", "--", log]).split())
            _fail(f"A test job on {node} ended as {state}. {words}")
        return f"{node} has the server's software, and reaches the hub at {url}"

    def _end_of(self, job: str, timeout: int) -> tuple[str, str]:
        ask = ["squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T|%B|%r"]
        deadline = time.monotonic() + timeout
        while True:
            time.sleep(1)
            state, node, reason = commands.run(ask, self.spawner.slurm_timeout).strip().split("|")
            if state_of(state).is_final:
                return state, node
            if time.monotonic() > deadline:
                _fail(f"A test job was still {state} ({reason}). In a long queue, raise --timeout.")

    @contextmanager
    def _hub_address(self) -> Iterator[str]:
        """If the hub is not running, something answers in its place."""
        hub = self.hub
        bound = urlsplit(hub.hub_bind_url)
        ip, port = (bound.hostname or "", bound.port) if bound.port else (hub.hub_ip, hub.hub_port)
        usual = Server(ip=ip, port=port, connect_ip=hub.hub_connect_ip).url
        url = self.spawner.hub_connect_url or hub.hub_connect_url or usual
        quiet = type("Quiet", (BaseHTTPRequestHandler,), {"log_message": lambda *_: None})
        try:
            stand_in = HTTPServer((ip, port), quiet)
        except socket.gaierror:
            raise OptionError(f"c.JupyterHub.hub_ip, {ip}, is not a known address.") from None
        except OSError:
            yield url
            return
        with stand_in:
            threading.Thread(target=stand_in.serve_forever, daemon=True).start()
            try:
                yield url
            finally:
                stand_in.shutdown()


def _fail(message: str) -> NoReturn:
    raise OptionError(message) from None
