"""Runs the programs that make images and install packages."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ..debug import note_command
from ..errors import OptionError


def run_tool(
    argv: Sequence[str | Path],
    failure: str,
    timeout: float,
    environment: dict[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Its output. A failure raises `failure`, followed by the program's last words."""
    note_command(argv)
    try:
        done = subprocess.run(
            argv,
            env=environment,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
            encoding="utf-8",
            errors="replace",
        )
    except subprocess.TimeoutExpired:
        raise OptionError(f"{failure}: it took over {timeout:g} s.") from None
    except OSError as error:
        raise OptionError(
            f"{failure}: cannot run {os.fspath(argv[0])} ({error.strerror})."
        ) from None
    if done.returncode:
        lines = [line.strip() for line in (done.stderr or done.stdout).splitlines()]
        errors = [line for line in lines if line.upper().startswith(("ERROR", "FATAL"))]
        raise OptionError(f"{failure}: {' '.join((errors or lines)[-2:])[-600:]}")
    return done.stdout
