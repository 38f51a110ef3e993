"""`--pip`: packages in a cached folder, laid over the job's Python and never installed into it."""

import json
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from ..config import hub_session
from ..store.blobs import digest_of
from .apptainer import exec_in, passed_in
from .probe import identity_of
from .requirements import fingerprint
from .runtime import build_once
from .tools import run_tool

_SECONDS = 3600


def _own_image() -> str | None:
    session = hub_session()
    return session.image if session else None


def packages_folder(
    lines: list[str], image: Path | None, home: Path, announce: Callable[[str], None]
) -> Path:
    """The folder with these requirements, for the image's Python or else this one's."""
    key = digest_of([repr((_identity_of_python(image), fingerprint(lines))).encode()])[:16]

    def build(draft: Path) -> None:
        announce(f"Installing {', '.join(lines)} for this and later jobs.")
        _install(lines, draft, image, home)

    return build_once(home / "site-packages" / key, build)


def _identity_of_python(image: Path | None) -> object:
    """It changes when anything is installed there, and so changes what is missing."""
    if image:
        return identity_of(image)
    return sys.prefix, os.stat(sysconfig.get_path("purelib")).st_mtime, _own_image()


def _install(lines: list[str], target: Path, image: Path | None, home: Path) -> None:
    """`pip install --target` ignores what is installed, and would fetch it all again, torch too.
    So a dry run first works out what is missing, and then just that is installed, pinned."""
    pip, environment = _pip_command(image, home)
    failure = f"pip could not install {', '.join(lines)}"
    listing, report = target / "requirements.txt", target / "report.json"
    listing.write_text("\n".join(lines), "utf-8")
    plan = [*pip, "--dry-run", "--report", str(report), "-r", str(listing)]
    run_tool(plan, failure, _SECONDS, environment)
    if missing := json.loads(report.read_bytes())["install"]:
        options = [line for line in lines if re.match(r"-(?!e|-editable)", line)]
        listing.write_text("\n".join(options + list(map(_pinned, missing))), "utf-8")
        install = [*pip, "--no-deps", "--target", str(target), "-r", str(listing)]
        run_tool(install, failure, _SECONDS, environment)


def _pip_command(image: Path | None, home: Path) -> tuple[list[str], dict[str, str]]:
    python, environment = [sys.executable], dict(os.environ)
    if image:
        python = [*exec_in(str(image), [home, os.getcwd()], cwd=os.getcwd()), "python3", "-s"]
        network = [name for name in os.environ if re.match(r"PIP_|(HTTPS?|NO)_PROXY", name, re.I)]
        environment |= passed_in({name: os.environ[name] for name in network})
    environment["PIP_BREAK_SYSTEM_PACKAGES"] = "1"  # nothing goes into the system
    environment["APPTAINERENV_PIP_BREAK_SYSTEM_PACKAGES"] = "1"
    return [*python, "-m", "pip", "install", "--quiet", "--no-input", "--no-user"], environment


def _pinned(item: dict) -> str:
    """The requirement for exactly this item of pip's report."""
    name, source = item["metadata"]["name"], item["download_info"]
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    url = source["url"]
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := source.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return f"{name} @ {url}"
