"""Starts a Python program without paying for its imports each time.

A helper process imports some modules once, and forks for each start. The child takes a workspace's
user, folder and variables, and runs the real program as `python -m` would. It has no memory of an
earlier child, but it shares the helper's hash seed and what Python and the linker read as they
start. Jobs are not started this way.
"""

import atexit
import gc
import importlib
import json
import os
import pwd
import runpy
import subprocess
import sys
import threading
import time
from functools import cache

_READ_AT_START = ("PYTHON", "LD_", "OMP_", "LANG", "LC_")


def read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


class Process:
    """As much of `subprocess.Popen` as the harness uses."""

    def __init__(self, ask, pid):
        self._ask, self.pid, self.returncode = ask, pid, None

    def poll(self):
        if self.returncode is None:
            self.returncode = self._ask("poll", self.pid)
        return self.returncode

    def wait(self, timeout):
        began = time.monotonic()
        while self.poll() is None:
            waited = time.monotonic() - began
            if waited > timeout:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            time.sleep(0.01 + waited / 10)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def start(workspace, imported, argv, stdout=os.devnull, stderr=os.devnull, variables=None):
    """Runs `python -m *argv`, with the modules `imported` loaded. The outputs are files' names."""
    ask = _helper(imported, frozenset(read_at_start(workspace.environment).items()))
    place = [workspace.user, str(workspace.cwd), workspace.environment | (variables or {})]
    return Process(ask, ask("start", *place, argv, stdout, stderr))


@cache
def _helper(imported, variables):
    """Starts one, which ends with this process, and gives the function that asks it."""
    argv = [sys.executable, __file__, *imported]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    helper = subprocess.Popen(argv, env=dict(variables), text=True, **pipes)
    atexit.register(helper.communicate, timeout=60)
    lock = threading.Lock()

    def ask(*request):
        with lock:
            print(json.dumps(request), file=helper.stdin, flush=True)
            return json.loads(helper.stdout.readline())

    return ask


def _serve():
    """Answers requests. It returns only in a child, with that child's request."""
    for line in sys.stdin:
        verb, *arguments = json.loads(line)
        if verb == "start":
            answer = os.fork()
            if answer == 0:
                return arguments
        else:
            pid, status = os.waitpid(arguments[0], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        print(json.dumps(answer), flush=True)
    sys.exit()


def _become(user, cwd, environment, argv, stdout, stderr):
    os.setsid()
    for target, path in enumerate([os.devnull, stdout, stderr]):
        opened = os.open(path, os.O_RDWR | os.O_APPEND)
        os.dup2(opened, target)
        os.close(opened)
    if user:
        account = pwd.getpwnam(user)
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    del sys.path[0]  # not with -P, under which a kernel cannot import from its own folder
    for module in sys.argv[1:]:
        importlib.import_module(module)
    gc.freeze()  # or each child's collections would copy all of its pages
    _become(*_serve())
