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
    base = (
        identity_of(image)
        if image
        else (sys.prefix, os.stat(sysconfig.get_path("purelib")).st_mtime, _own_image())
    )
    key = digest_of([repr((base, fingerprint(lines))).encode()])[:16]

    def build(draft: Path) -> None:
        announce(f"Installing {', '.join(lines)} for this and later jobs.")
        python, environment = [sys.executable], dict(os.environ)
        if image:
            argv = exec_in(str(image), [home, os.getcwd()], cwd=os.getcwd())
            python = [*argv, "python3", "-s"]
            network = [n for n in os.environ if re.match(r"PIP_|(HTTPS?|NO)_PROXY", n, re.I)]
            environment |= passed_in({name: os.environ[name] for name in network})
        pip = [*python, "-m", "pip", "install", "--quiet", "--no-input", "--no-user"]
        environment["PIP_BREAK_SYSTEM_PACKAGES"] = "1"  # nothing goes into the system
        environment["APPTAINERENV_PIP_BREAK_SYSTEM_PACKAGES"] = "1"
        failure = f"pip could not install {', '.join(lines)}"
        (listing := draft / "requirements.txt").write_text("\n".join(lines), "utf-8")
        # --target alone would install again all that is there already, torch included.
        plan = [*pip, "--dry-run", "--report", str(report := draft / "report.json")]
        run_tool([*plan, "-r", str(listing)], failure, _SECONDS, environment)
        if missing := json.loads(report.read_bytes())["install"]:
            options = [line for line in lines if re.match(r"-(?!e|-editable)", line)]
            listing.write_text("\n".join(options + list(map(_pinned, missing))), "utf-8")
            install = [*pip, "--no-deps", "--target", str(draft), "-r", str(listing)]
            run_tool(install, failure, _SECONDS, environment)

    return build_once(home / "site-packages" / key, build)


def _pinned(item: dict) -> str:
    name, source = item["metadata"]["name"], item["download_info"]
    if not item["is_direct"]:
        return f"{name}=={item['metadata']['version']}"
    url = source["url"]
    if vcs := source.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f"{name} @ {url}" + (
        f"#subdirectory={sub}" if (sub := source.get("subdirectory")) else ""
    )
