"""Runs Slurm's client commands."""

import os
import re
import subprocess

from ...errors import SchedulerError

_CHANGES_OUTPUT = re.compile(r"(SQUEUE|SACCT|SINFO|SCANCEL|SCONTROL|SBATCH)_|SLURM_CLUSTERS")
_LOST_ANSWER = re.compile(r"timed out|Zero Bytes|receive failure|Connection reset", re.I)


class NoAnswer(SchedulerError):
    """Slurm may or may not have done what was asked."""


def run(argv: list[str], timeout: float, environment: dict[str, str] | None = None) -> str:
    """The command's output. A failure raises with Slurm's own words."""
    if environment is None:
        environment = {k: v for k, v in os.environ.items() if not _CHANGES_OUTPUT.match(k)}
        environment["SLURM_TIME_FORMAT"] = "%s"
    try:
        done = subprocess.run(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            encoding="utf-8",
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(
            f"Slurm's {argv[0]} did not answer in {timeout:g} s. Try again, or tell your admins."
        ) from None
    except OSError as error:
        raise SchedulerError(f"Cannot run Slurm's {argv[0]}: {error.strerror}.") from None
    if done.returncode:
        lines = [
            re.sub(r"^\w+: (error: |fatal: )?", "", s) for s in done.stderr.strip().splitlines()
        ]
        words = "; ".join(dict.fromkeys(lines)) or f"exit status {done.returncode}"
        raise (NoAnswer if _LOST_ANSWER.search(words) else SchedulerError)(f"{argv[0]}: {words}")
    return done.stdout
