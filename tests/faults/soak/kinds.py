"""The kinds of job in the mix."""

from pathlib import Path

import nbformat
from parts import BACKENDS, Record, dice, shell

BEGIN = """from jupyter_gpu_lab import report
task, rank = int(os.environ["GPULAB_TASK"]), os.environ.get("RANK", 0)
note = lambda word: open(f"evidence/{n}/{word}-{task}-{rank}", "a").write("x")
report(loss=n + 1); note("began"); time.sleep(pause)
"""
WORK = "data.append(n); answer = sum(data) * 3 + task; report(loss=n); note('did')"
ENDLESS = """total = 0
for step in itertools.count(1):
    data.append(step); total += step
    if step == 1: note("looped")
    time.sleep(0.1)
"""
# For each, its share of the mix, its options and its cell.
KINDS = {
    "cell": (12, "", WORK),
    "command": (12, "", None),
    "gpu": (8, "--gpus 1", WORK),
    "ranks": (5, "--nodes 2", WORK),
    "sweep": (6, "--sweep k=0,1", WORK),
    "search": (3, "--search k=0:9 --trials 2 --minimize answer", WORK),
    "after": (12, "--after parent", WORK),
    "notebook": (4, "", WORK),
    "warm": (16, "", WORK),
    "raises": (4, "", "1 / 0"),
    "crashes": (4, "", "os.abort()"),
    "interrupted": (7, "", ENDLESS),
    "interrupted ranks": (3, "--nodes 2", ENDLESS),
    "idle": (4, "--gpus 1 --stop-idle 10s", ENDLESS),
}
SWEEPS = ("sweep", "search")


def choose(going):
    """A kind, and the job that it comes after."""
    (kind,) = dice.choices(list(KINDS), [share for share, _, _ in KINDS.values()])
    if kind != "after":
        return kind, None
    parents = [record for record in going if record.kind in ("command", *SWEEPS)]
    return (kind, parents[-1]) if parents else ("cell", None)


def submit(n, kind, parent, held, url):
    _, options, cell = KINDS[kind]
    backend = parent.backend if parent else dice.choice(BACKENDS)
    allocation = None
    if kind == "warm":
        allocation, backend = held.allocation(), held.backend
    pause, data, notifies = dice.random() * 2, list(range(n)), dice.random() < 0.05
    shell.user_ns.update(n=n, pause=pause, data=data, parent=parent and parent.job, job=None)
    Path("evidence", str(n)).mkdir(parents=True, exist_ok=True)
    line = f"--backend {backend} --as job -J soak-{n} {options}"
    line += " --queue" * (not allocation) + f" --notify {url}" * notifies
    if kind == "command":
        note = f"printf x >>evidence/{n}"
        script = f"{note}/began-0-0; sleep {pause}; {note}/did-0-0; echo {n}"
        shell.run_line_magic("submit", f"{line} -- sh -c '{script}'")
    elif kind == "notebook":
        shell.run_line_magic("submit", f"{line} {_notebook(cell)} --set n={n} --set pause={pause}")
    else:
        gather = "gathered, data = answer, list(range(n))\n" * bool(
            parent and parent.kind in SWEEPS
        )
        shell.run_cell_magic("submit", line, gather + BEGIN + cell)
    record = Record(n, kind, backend, shell.user_ns["job"], data, notifies, parent, allocation)
    held.records += [record] * bool(allocation)
    return record


def _notebook(last):
    new = nbformat.v4.new_code_cell
    cells = [new("n = 0; pause = 0.5", metadata={"tags": ["parameters"]})]
    cells += [new("import os, time; data = list(range(n))"), new(BEGIN), new(last)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "whole.ipynb")
    return "whole.ipynb"
