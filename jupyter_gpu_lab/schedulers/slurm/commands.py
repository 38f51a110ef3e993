"""Runs Slurm's client commands."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from typing import Any

from ...debug import note_command
from .errors import CannotRun, NoAnswer, classify

_CHANGES_OUTPUT = re.compile(r"(SQUEUE|SACCT|SINFO|SCANCEL|SCONTROL|SBATCH)_|SLURM_CLUSTERS")


def locate(name: str) -> str | None:
    """In a hub session's container it is the relay's stand-in, whatever has become of PATH."""
    session = os.environ.get("GPULAB_SESSION")
    return (session and shutil.which(name, path=f"{session}/bin")) or shutil.which(name)


def on(cluster: str | None, argv: Sequence[str]) -> list[str]:
    """The command for a named cluster. sacctmgr has no need: its database serves them all."""
    where = [f"--clusters={cluster}"] if cluster and argv[0] != "sacctmgr" else []
    return [argv[0], *where, *argv[1:]]


def run(
    argv: list[str],
    timeout: float,
    environment: dict[str, str] | None = None,
    prefix: Sequence[str] = (),
    **options: Any,
) -> str:
    """The command's output. A failure raises one of `errors`' classes, with Slurm's own words.

    `prefix` is a command such as sudo to run it under. `options` go to `subprocess.run`.
    """
    if environment is None:
        environment = {k: v for k, v in os.environ.items() if not _CHANGES_OUTPUT.match(k)}
        environment["SLURM_TIME_FORMAT"] = "%s"
    options.setdefault("input", "")
    command = [*prefix, locate(argv[0]) or argv[0], *argv[1:]]
    began = time.monotonic()
    try:
        done = subprocess.run(
            command,
            env=environment,
            capture_output=True,
            timeout=timeout,
            encoding="utf-8",
            errors="replace",
            **options,
        )
    except subprocess.TimeoutExpired as late:
        note_command(command, f"no answer in {timeout:g} s")
        # When the queue is full, sbatch says so and goes on trying.
        words = _in_one_line((late.stderr or b"").decode(errors="replace"))
        aside = f" ({words})" if words else ""
        raise NoAnswer(
            f"Slurm's {argv[0]} did not answer in {timeout:g} s{aside}. "
            "Try again, or tell your admins."
        ) from None
    except OSError as error:
        note_command(command, str(error))
        raise CannotRun(f"Cannot run Slurm's {argv[0]}: {error.strerror}.") from None
    outcome = f"status {done.returncode} after {time.monotonic() - began:.2f} s"
    note_command(command, f"{outcome} {_in_one_line(done.stderr)}".strip())
    if done.returncode:
        said = done.stderr.strip() or done.stdout.strip()[-300:]  # sacctmgr complains on stdout
        words = _in_one_line(said) or f"exit status {done.returncode}"
        raise classify(argv[0], words)(f"{argv[0]}: {words}")
    return done.stdout


def _in_one_line(said: str) -> str:
    """Without the lines' `sbatch: error: ` beginnings, and without repeats."""
    lines = [re.sub(r"^\w+: (error: |fatal: )?", "", line).strip() for line in said.splitlines()]
    return "; ".join(dict.fromkeys(lines))
