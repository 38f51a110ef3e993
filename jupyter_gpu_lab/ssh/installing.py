"""Runs pip on a host. Our libraries may not be there yet, so this uses only the standard one.

The host's own pip settings choose the index. pip itself comes with the request, since many an
environment has none.
"""

import errno
import fcntl
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import zipfile
from collections.abc import Callable
from importlib import invalidate_caches, metadata
from pathlib import Path
from typing import IO, Any

from ..debug import suppress
from ..errors import OptionError

_SECONDS = 3600
_WORTH_SAYING = re.compile(r"\s*(Downloading .*\((\d{2,}\.\d MB|.* GB)\)|Building wheel .*started)")
_UNMET = re.compile(r"^(\S+) (\S+) (?:requires|has requirement) ([\w.-]+)", re.MULTILINE)


def _name_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def versions() -> dict[str, str]:
    """Of the installed packages. A copy has the identity that it came with."""
    invalidate_caches()
    found: dict[str, str] = {}
    for each in metadata.distributions():
        about = each.metadata
        if "Name" in about and "Version" in about:
            version = each.read_text("gpulab-identity") or about["Version"]
            found.setdefault(_name_of(about["Name"]), version)
    return found


def torch_build() -> str | None:
    """Such as "cuda 12.8", "hip 6.2" or "cpu", with no import. None if there is no torch."""
    with suppress(metadata.PackageNotFoundError, OSError):
        text = Path(str(metadata.distribution("torch").locate_file("torch/version.py"))).read_text()
        found = re.search(r"^(cuda|hip)\b.*= *['\"]([\d.]+)", text, re.MULTILINE)
        return " ".join(found.groups()) if found else "cpu"
    return None


class Pip:
    def __init__(self, scratch: Path, announce: Callable[[str], None]) -> None:
        self.scratch, self.announce = scratch, announce

    def run(self, *words: str) -> tuple[int, str]:
        argv = [sys.executable, str(self.scratch / "tool/pip"), *words]
        variables = {
            "PIP_CACHE_DIR": str(self.scratch / "cache"),  # or downloads take the quota twice
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_BREAK_SYSTEM_PACKAGES": "1",  # nothing goes into the system
            "PIP_REQUIRE_VIRTUALENV": "0",
            "PIP_NO_INPUT": "1",
            "PIP_USER": "0",
        }
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(argv, env=os.environ | variables, errors="replace", **pipes) as pip:
            timer, said = threading.Timer(_SECONDS, pip.kill), ""
            timer.start()
            try:
                for line in pip.stdout or ():
                    said += line
                    if _WORTH_SAYING.match(line):
                        self.announce(f"  {line.strip()}")
                pip.wait()
            finally:
                timer.cancel()
                pip.kill()
        if pip.returncode and (full := re.search("No space left on device|quota exceeded", said)):
            raise OSError(errno.EDQUOT, f"{full[0]}, in pip, which also needs room in TMPDIR")
        return pip.returncode, said

    def install(self, *words: str) -> str | None:
        """Gives the reason if it fails."""
        status, said = self.run("install", "--prefer-binary", "--progress-bar=off", *words)
        if not status:
            return None
        lines = said.strip().splitlines() or ["pip was killed"]
        errors = [line for line in lines if re.match("ERROR(?!: Exception)", line, re.I)]
        return (errors or lines)[-1].removeprefix("ERROR: ")[:300].rstrip(".")

    def must_install(self, *words: str) -> None:
        if reason := self.install(*words):
            raise OptionError(
                f"pip cannot install what jobs need ({reason}). If it needs a proxy or the site's "
                "index, set that in its settings there. Or name an environment with --python."
            )

    def install_any(self, pins: list[str]) -> dict[str, str]:
        """Installs all that it can, and gives why not for the rest. pip stops at the first."""
        reason = self.install("--no-deps", *pins) if pins else None
        if not reason:
            return {}
        if len(pins) == 1:
            return {pins[0]: reason}
        half = len(pins) // 2
        return self.install_any(pins[:half]) | self.install_any(pins[half:])


def match(pip: Pip, needed: list[str], pins: list[str]) -> dict[str, str]:
    """Installs exactly these, even if their requirements disagree, as they may in the notebook."""
    for folder in Path(sysconfig.get_path("purelib")).glob("*.dist-info"):
        if not (folder / "INSTALLER").exists():  # pip was stopped halfway through it
            shutil.rmtree(folder)
    if needed:
        pip.must_install("--no-deps", *needed)
    failures = pip.install_any(pins)
    add_copies(pip)
    return failures


def add_copies(pip: Pip) -> None:
    if wheels := sorted(map(str, pip.scratch.glob("*.whl"))):
        pip.must_install("--no-deps", "--no-index", "--force-reinstall", *wheels)


def complete(pip: Pip, known: list[str], extras: list[str]) -> dict[str, str]:
    """Adds what only this machine's builds need, such as CUDA's libraries for torch."""
    present = versions()
    kept = [f"{name}=={present[name].partition('#')[0]}" for name in known if name in present]
    (constraints := pip.scratch / "constraints.txt").write_text("\n".join(kept))
    unmet = _UNMET.findall(pip.run("check")[1])
    wanting = {f"{name}=={version}" for name, version, need in unmet if _name_of(need) not in known}
    failures = {}
    for requirement in [*sorted(wanting), *extras]:
        if reason := pip.install("--constraint", str(constraints), requirement):
            failures[requirement] = reason
    return failures


def add_beside(pip: Pip, requirements: list[str], folder: str) -> None:
    """Into a folder, and only what the environment lacks: `--target` alone would fetch it all."""
    report = pip.scratch / "report.json"
    pip.must_install("--dry-run", "--report", str(report), *requirements)
    missing = [item["metadata"] for item in json.loads(report.read_bytes())["install"]]
    if pins := [f"{each['name']}=={each['version']}" for each in missing]:
        pip.must_install("--no-deps", "--upgrade", "--target", folder, *pins)


def serve(reader: IO[bytes], writer: IO[bytes], step: str, request: dict, size: int) -> None:
    """Runs a function above, for `Far.start`. An archive with pip and any wheels follows."""

    def reply(**message: object) -> None:
        writer.write(json.dumps(message).encode() + b"\n")
        writer.flush()

    os.umask(0o077)
    try:
        with tempfile.TemporaryDirectory() as scratch, open(__file__, "r+") as lock:
            zipfile.ZipFile(io.BytesIO(reader.read(size))).extractall(scratch)
            with suppress(OSError):  # a connect whose link dropped may still be at work
                fcntl.flock(lock, fcntl.LOCK_EX)
            pip = Pip(Path(scratch), lambda text: reply(progress=text))
            reply(value=globals()[step](pip, **request))
    except (OSError, OptionError) as error:
        reply(error=str(error), errno=getattr(error, "errno", None))
