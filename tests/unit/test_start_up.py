"""What every job and every first submit is spared."""

import re
import subprocess
import sys

from jupyter_gpu_lab import patterns

RARELY_NEEDED = {"difflib", "decimal", "hashlib", "psutil", "jupyter_gpu_lab.state.apply"}
RUN_A_CELL = """
import os, sys, types
from jupyter_gpu_lab.runner import cell, leader, shell, worker
channel = types.SimpleNamespace(send=lambda **_: None)
ipython = shell.start_shell(channel, sys.argv[1])
assert ipython.run_cell("answer = 1 + 1").success and not os.listdir(sys.argv[1])
loaded = list(sys.modules)
assert ipython.run_cell("%bookmark here").success and "here" in ipython.db["bookmarks"]
print(*loaded)
"""
ONLY_IPYTHON = """
import sys
from IPython.core.interactiveshell import InteractiveShell
print(*sys.modules)
"""


def modules_after(code, *arguments):
    argv = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_a_job_leaves_what_is_rarely_needed_until_it_is(tmp_path):
    ours = modules_after(RUN_A_CELL, str(tmp_path)) - modules_after(ONLY_IPYTHON)
    assert "jupyter_gpu_lab.state.collect" in ours
    assert ours & RARELY_NEEDED == set()


def test_a_lazy_pattern_acts_as_the_compiled_one():
    pattern = patterns.lazy_pattern(r"(a)b", re.I)
    assert pattern.fullmatch("AB")[1] == "A"
    assert pattern.sub("-", "xaby") == "x-y"
    assert pattern.pattern == "(a)b"
