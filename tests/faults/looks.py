"""Reads a home under one fault after another, and prints each wrong answer or raw error.

`python looks.py damage|stale JOBS`, where JOBS is JSON that gives the ids of test_faults_reading.py.
Each look is made in a forked process, which remembers nothing of the others.
"""

import errno
import itertools
import json
import os
import pickle
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import pandas  # noqa: F401 (so that no look has to import it)
from IPython import InteractiveShell

import jupyter_gpu_lab as gpulab
import jupyter_gpu_lab.jobs.models.loading
import jupyter_gpu_lab.jobs.results
import jupyter_gpu_lab.jobs.runs.index
from jupyter_gpu_lab.store import files, nfs

HOME, JOBS = Path(os.environ["GPULAB_HOME"]), json.loads(sys.argv[2])
WHOLE = HOME.with_name("whole")
shell = InteractiveShell.instance()


def pulled(name):
    gpulab.get_job(JOBS[name]).pull()
    return shell.user_ns.get("total")


def values_in(table):
    """A fault may cost a value. It may also cost a run its state, its times or its curve's end."""
    columns = [name for name in ("k", "total", "loss", "tags") if name in table]
    cells = table[columns].stack().dropna().items()
    return {
        (*place, repr(value) if place[1] == "tags" else value) for place, value in cells if value
    }


LOOKS = {
    "interrupted": lambda: pulled("interrupted"),
    "snapshot": lambda: pulled("snapshot"),
    "search": lambda: dict(gpulab.get_job(JOBS["search"]).result())["total"],
    # A kernel that lacks this package leaves no scalars either.
    "notebook": lambda: gpulab.get_job(JOBS["notebook"]).result().get("total", "refused"),
    "models": lambda: gpulab.load("kept"),
    "runs": lambda: values_in(gpulab.runs()),
}


def apart(look):
    """What it gives or raises."""
    reading, writing = os.pipe()
    if not os.fork():
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            try:
                outcome = look()
            except gpulab.GpulabError:
                outcome = "refused"
            except Exception as error:
                outcome = f"raised {error!r}"
        os.write(writing, pickle.dumps(outcome))
        os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        outcome = pickle.load(pipe)
    os.wait()
    return outcome


def is_sound(outcome, right):
    return outcome in (right, "refused") or (isinstance(outcome, set) and outcome <= right)


def restore():
    shutil.rmtree(HOME)
    shutil.copytree(WHOLE, HOME)


def damage(right):
    for path in sorted(path for path in WHOLE.rglob("*") if path.is_file() and path.stat().st_size):
        data, place = path.read_bytes(), path.relative_to(WHOLE)
        names = [name for name in LOOKS if JOBS.get(name, name) in place.parts]
        if not names and place.name != "runs.json":  # the older suite damages the shared blobs
            continue
        changed = data.replace(b"314", b"315").replace(b"\x3a\x01", b"\x3b\x01")
        ways = {"cut": data[: len(data) // 2], "zeroed": bytes(len(data)), "lost": None}
        ways |= {"changed": changed} if changed != data else {}
        if "search" in names and place.name == "end.json":  # as if that trial had been killed
            del ways["lost"]
        for way, damaged in ways.items():
            restore()
            (HOME / place).unlink() if damaged is None else (HOME / place).write_bytes(damaged)
            for name in [*names, *["runs"] * (path.suffix in (".json", ".zip"))]:
                if not is_sound(outcome := apart(LOOKS[name]), right[name]):
                    yield f"{place}, {way}: {name} {outcome}"


def failing_at(step, look):
    """From that step on, every use of that one file or folder meets a stale handle."""
    steps, stale = itertools.count(), []

    def hook(event, arguments):
        if event in ("open", "os.listdir", "os.scandir") and str(HOME) in str(arguments[0]):
            stale.extend([str(arguments[0])] * (next(steps) == step))
            if str(arguments[0]) in stale:
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(arguments[0]))

    sys.addaudithook(hook)
    try:
        outcome = look()
    except gpulab.GpulabError:
        outcome = "refused"
    except Exception as error:
        is_named = isinstance(error, OSError) and error.errno == errno.ESTALE
        outcome = "refused" if is_named else f"raised {error!r}"
    return outcome, stale


def stale(right):
    """Nothing that a reader saves meanwhile may outlast the fault."""
    for name, look in LOOKS.items():
        seen = set()
        for step in itertools.count():
            restore()
            outcome, paths = apart(lambda: failing_at(step, look))  # noqa: B023
            if not paths:
                break
            if not is_sound(outcome, right[name]):
                yield f"{paths[0]}: {name} {outcome}"
            if paths[0] not in seen and (later := apart(look)) != right[name]:
                yield f"after {paths[0]}: {name} {right[name] - later if name == 'runs' else later}"
            seen.add(paths[0])


files.FILE_DELAY, nfs._STALE_PAUSES = 0, (0,)
shutil.rmtree(WHOLE, ignore_errors=True)
answers = {name: apart(look) for name, look in LOOKS.items()}
shutil.copytree(HOME, WHOLE)
faults = sorted(set({"damage": damage, "stale": stale}[sys.argv[1]](answers)))
restore()
print(json.dumps({"answers": {**answers, "runs": len(answers["runs"])}, "faults": faults}))
