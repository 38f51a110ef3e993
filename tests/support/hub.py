"""A real JupyterHub on the test cluster, set up by `gpulab hub init` and run without root."""

import fcntl
import grp
import json
import os
import pwd
import re
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import requests

from support.harness import BIN, CLUSTER_CONF, STARTUP, Driver, Workspace, eventually, free_port
from support.lab import NO_NODE

APPTAINER = Path("/var/tmp/gpulab-apptainer")
IMAGE, PROXY = APPTAINER / "python.sif", APPTAINER / "proxy/node_modules/.bin"
ACCOUNT, GROUP = "gpulab-hub", "gpulab-hub-users"
USERS = ("gpulab1", "gpulab2")
HEAD = "10.88.0.1"
QUERIES = ("squeue", "sinfo", "scontrol", "sacctmgr", "sacct")
SHOTS = os.environ.get("GPULAB_SCREENSHOTS")

# Appended to the config that `hub init` wrote.
OVERRIDES = """
import json
for key, value in json.load(open({settings!r})).items():
    section, name = key.split(".")
    c[section][name] = value
c.Spawner.args += [
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
c.JupyterHub.services += [{{"name": "tests", "api_token": {token!r}}}]
c.JupyterHub.load_roles += [
    {{"name": "tests", "services": ["tests"], "scopes": ["admin:users", "admin:groups", "admin:servers", "admin:server_state", "tokens", "access:servers"]}}
]
"""


def run(*argv, check=True, **options):
    environment = os.environ | {"SLURM_CONF": str(CLUSTER_CONF), "PATH": "/usr/sbin:/usr/bin:/bin"}
    done = subprocess.run(
        list(map(str, argv)),
        capture_output=True,
        text=True,
        timeout=120,
        **{"env": environment} | options,
    )
    assert done.returncode == 0 or not check, done.stderr + done.stdout
    return done.stdout.strip()


def lacking():
    """What this machine lacks for a hub, or None."""
    if not (IMAGE.exists() and PROXY.exists() and shutil.which("sudo")):
        return "needs sudo, Apptainer and the hub's proxy: run `sudo tools/test-image`"
    return None


def _node():
    """Node itself. The environment's `node` is a Python script, whose child a stop would miss."""
    return run(shutil.which("node") or BIN / "node", "--print", "process.execPath")


def _add_accounts(users):
    with open(__file__) as lock:  # useradd does not wait for another
        fcntl.flock(lock, fcntl.LOCK_EX)
        run("groupadd", "--force", GROUP)
        if ACCOUNT not in {entry.pw_name for entry in pwd.getpwall()}:
            run("useradd", "--system", "--user-group", ACCOUNT)
        for user in set(users) - set(grp.getgrnam(GROUP).gr_mem):
            run("usermod", "--append", "--groups", GROUP, user)


class Hub:
    def __init__(self, settings=None, users=USERS, account=ACCOUNT, extra=""):
        _add_accounts(set(users) & set(USERS))
        self.root = Path(tempfile.mkdtemp(prefix="gpulab-hub-"))
        self.root.chmod(0o755)
        self.users, self.token, self.process = users, uuid.uuid4().hex, None
        self._children = set()
        (self.root / "hub").mkdir()
        self.shell = shell = Workspace(self.root / "hub", "slurm", account)
        shell.root.chmod(0o755)
        shell.start_quickly()
        self.folder, self.log, self.calls = shell.cwd, self.root / "log", shell.cwd / "calls"
        self.courses, self.config = self.folder / "courses", self.folder / "jupyterhub_config.py"
        self._count_queries()
        shell.environment["PATH"] += f":{PROXY}:{APPTAINER}/tools/bin"
        shell.ok("gpulab", "hub", "init", "--user", ACCOUNT, "--group", GROUP, "--address", HEAD)
        self.rule = Path("/etc/sudoers.d", self.root.name)
        if account:  # root needs no sudo
            run("visudo", "-cf", self.folder / "gpulab.sudoers")
            run("install", "-m440", self.folder / "gpulab.sudoers", self.rule)
        (self.folder / "images/bare.sif").symlink_to(IMAGE)
        for user in users:
            self._make_home(user)
        port, hub_port = free_port(), free_port()
        self.url, self.api_url = f"http://127.0.0.1:{port}", f"http://{HEAD}:{hub_port}/hub/api"
        self.settings = {
            "JupyterHub.bind_url": self.url,
            "JupyterHub.hub_port": hub_port,
            "ConfigurableHTTPProxy.api_url": f"http://127.0.0.1:{free_port()}",
            "ConfigurableHTTPProxy.command": [_node(), str(PROXY / "configurable-http-proxy")],
            "JupyterHub.authenticator_class": "dummy",
            "DummyAuthenticator.password": self.token,
            "Authenticator.allow_all": True,
            "Authenticator.allowed_users": list(users),
            "JupyterHub.tornado_settings": {"slow_spawn_timeout": 2},
        } | (settings or {})
        with open(self.config, "a") as config:
            config.write(
                OVERRIDES.format(settings=str(self.root / "settings.json"), token=self.token)
            )
            homes = str(self.root / "homes")
            home = f"lambda spawner: {homes!r} + '/' + spawner.user.name"
            config.write(f"c.Spawner.environment.update({{'HOME': {home}}})\n")
            quick_start = {"PYTHONPATH": str(STARTUP)} | NO_NODE
            config.write(f"c.Spawner.environment.update({quick_start!r})\n")
            config.write(extra)
        self.web = requests.Session()
        self.web.trust_env = False

    def _make_home(self, user):
        """The cluster's users are shared among tests, so each hub gives them homes of its own."""
        settings = self.home(user) / ".jupyter/lab/user-settings/@jupyterlab/apputils-extension"
        settings.mkdir(parents=True)
        (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
        with suppress(KeyError):
            run("chown", "-R", f"{pwd.getpwnam(user).pw_name}:", self.home(user))

    def _count_queries(self):
        """Slurm's real clients, behind scripts that note each call, and fail it on request."""
        (folder := self.root / "bin").mkdir()
        for name in QUERIES:
            (folder / name).write_text(
                f'#!/bin/sh\necho "$(date +%s.%N) {name}" >> {self.calls}\n'
                f"if [ -e {self.root}/fault ]; then cat {self.root}/fault >&2; exit 1; fi\n"
                f'exec /usr/bin/{name} "$@"\n'
            )
            (folder / name).chmod(0o755)
        self.shell.write("calls", "").chmod(0o666)
        self.shell.environment["PATH"] = f"{folder}:{self.shell.environment['PATH']}"

    def queries(self, since=0):
        calls = [line.split() for line in self.calls.read_text().splitlines()]
        return [(float(when), name) for when, name in calls if float(when) >= since]

    def home(self, user):
        return self.root / "homes" / user

    def give_gpus(self, rate):
        """The stand-in driver, for every server and its jobs. Returns its folder."""
        Driver(self.shell).use(*[rate] * 4)
        names = ("LD_LIBRARY_PATH", "NVML_SCRIPT")
        self.settings["Spawner.environment"] = {n: self.shell.environment[n] for n in names}
        return self.shell.environment["NVML_SCRIPT"]

    def save_settings(self):
        (self.root / "settings.json").write_text(json.dumps(self.settings))

    def start(self):
        self.save_settings()
        with open(self.log, "ab") as log:
            argv = [BIN / "jupyterhub", "-f", self.config]
            self.process = self.shell.start(argv, stdout=log, stderr=log)

        def is_up():
            assert self.process.poll() is None, self.log.read_text()[-4000:]
            with suppress(requests.ConnectionError):
                return self.api("GET", "/").ok

        eventually(is_up, 120)
        self.note_children()
        return self

    def note_children(self):
        """While the hub lives: its proxy has a session of its own, and nothing leads to it later."""
        if self.process and self.process.poll() is None:
            with suppress(psutil.Error):
                self._children.update(psutil.Process(self.process.pid).children(recursive=True))
        self._children = {child for child in self._children if child.is_running()}

    def stop(self, crash=False):
        self.note_children()
        if self.process and self.process.poll() is None:
            self.process.kill() if crash else self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(30)
            self.process.kill()
        for child in self._children:
            with suppress(psutil.Error):
                child.kill()

    def close(self):
        self.stop()
        self.cancel_jobs()
        self.rule.unlink(missing_ok=True)
        errors = (
            re.findall(r"^\[E .*(?:\n    .*)*", self.log.read_text(), re.M)
            if self.log.exists()
            else []
        )
        print(*errors, sep="\n")  # pytest shows it beside a failure
        shutil.rmtree(self.root, ignore_errors=True)

    def jobs(self):
        """The state of each live job that this hub or its users started, by id."""
        rows = run("squeue", "-h", "--Format=JobID:|,State:|,STDOUT:300").splitlines()
        return {row.split("|")[0]: row.split("|")[1] for row in rows if f"{self.root}/" in row}

    def request(self, method, path, token=None, **options):
        headers = {"Authorization": f"token {token or self.token}"}
        return self.web.request(method, self.url + path, headers=headers, timeout=150, **options)

    def api(self, method, path, body=None, **options):
        return self.request(method, f"/hub/api{path}", json=body, **options)

    def server(self, user, name=""):
        return self.api("GET", f"/users/{user}").json()["servers"].get(name)

    def job_of(self, user):
        return eventually(lambda: self.server(user)["state"]["job_id"])

    def begin(self, user, **options):
        # With no options at all, JupyterHub would use the last ones.
        return self.api("POST", f"/users/{user}/server", {"profile": ""} | options)

    def progress(self, user):
        with self.api("GET", f"/users/{user}/server/progress", stream=True) as response:
            assert response.ok, response.text
            deadline = time.monotonic() + 120
            for line in response.iter_lines(1):
                assert time.monotonic() < deadline, "the spawn is still going"
                if line.startswith(b"data:"):
                    yield json.loads(line[5:])

    def outcome(self, user, **options):
        """Start a server, and return the last word on it."""
        if not (response := self.begin(user, **options)).ok:
            return {"failed": True, "message": response.json()["message"]}
        return list(self.progress(user))[-1]

    def spawn(self, user, **options):
        assert (last := self.outcome(user, **options)).get("ready"), last["message"]
        return self.job_of(user)

    def halt(self, user):
        assert self.api("DELETE", f"/users/{user}/server").ok
        eventually(lambda: self.server(user) is None)

    def clear(self):
        try:
            for user in filter(self.server, self.users):
                self.halt(user)
            eventually(lambda: not self.jobs())
        finally:
            self.cancel_jobs()  # so that one failure does not fail the next test

    def cancel_jobs(self):
        if jobs := self.jobs():
            run("scancel", *jobs, check=False)
            eventually(lambda: not self.jobs())

    def browser(self, user):
        """A session with the cookies of a login."""
        session = requests.Session()
        session.trust_env = False
        session.get(f"{self.url}/hub/login", timeout=60)
        form = {"username": user, "password": self.token, "_xsrf": session.cookies["_xsrf"]}
        session.post(f"{self.url}/hub/login?next=/hub/home", form, timeout=60).raise_for_status()
        return session

    def log_in(self, page, user, path):
        page.goto(self.url + path)
        page.fill("#username_input", user)
        page.fill("#password_input", self.token)
        page.click("#login_submit")

    @contextmanager
    def kernel(self, user):
        kernel_id = self.request("POST", f"/user/{user}/api/kernels").json()["id"]
        with closing(Kernel(self, f"/user/{user}/api/kernels/{kernel_id}")) as kernel:
            yield kernel


class Kernel:
    """One in a user's server, reached through the hub as a browser reaches it."""

    def __init__(self, hub, path):
        import websocket

        self.socket = websocket.create_connection(
            f"ws{hub.url[4:]}{path}/channels",
            header=[f"Authorization: token {hub.token}"],
            http_no_proxy=["*"],
            timeout=180,
        )
        self.hub, self.path = hub, path

    def send(self, code):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
        message = {"header": header | {"session": "tests", "username": ""}, "channel": "shell"}
        message |= {"parent_header": {}, "metadata": {}, "content": {"code": code, "silent": False}}
        self.socket.send(json.dumps(message))
        return header["msg_id"]

    def run(self, code):
        """What it printed, and its error."""
        sent, printed, error = self.send(code), "", ""
        while True:
            message = json.loads(self.socket.recv())
            content = message["content"]
            if message["parent_header"].get("msg_id") == sent:
                printed += content["text"] if content.get("name") == "stdout" else ""
                error = f"{content['ename']}: {content['evalue']}" if "ename" in content else error
                if content.get("execution_state") == "idle":
                    return printed.strip(), error

    def ok(self, code):
        printed, error = self.run(code)
        assert not error, f"{error}\n{printed}"
        return printed

    def close(self):
        self.socket.close()


class Lab:
    """A user's server, as the notebook helpers of lab.py see one."""

    def __init__(self, hub, user):
        self.url, self.token, self.workspace = f"{hub.url}/user/{user}/", "", self
        self.cwd, self._user = hub.home(user), user

    def write(self, name, text):
        (self.cwd / name).write_text(text)
        shutil.chown(self.cwd / name, self._user)


def write_materials(folder):
    """A repository in one file, which any user may clone: git distrusts others' folders."""
    import nbformat

    (work := folder / "materials/week 1").mkdir(parents=True)
    cells = [
        nbformat.v4.new_markdown_cell("# Week 1: a first job"),
        nbformat.v4.new_code_cell("%load_ext jupyter_gpu_lab"),
        nbformat.v4.new_code_cell(
            "%%submit --gpus 1 --wait\nimport os\nprint(os.environ['SLURM_JOB_ACCOUNT'])"
        ),
    ]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), work / "first.ipynb")
    git = ["git", "-C", work.parent, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (
        "init -b main",
        "add -A",
        "commit -m Materials",
        "bundle create ../course.bundle HEAD main",
    ):
        run(*git, *words.split())
    return folder / "course.bundle"


def screenshot(page, name):
    """Of one of the hub's own pages, in both its themes."""
    for theme in ("dark", "light") if SHOTS else ():
        page.wait_for_timeout(1000)
        page.evaluate("name => { document.documentElement.dataset.bsTheme = name; }", theme)
        page.wait_for_timeout(400)
        page.screenshot(path=Path(SHOTS, f"{name}-{theme}.png"))
