"""`--pip`: packages in a cached folder, laid over the job's Python and never installed into it."""

import json
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from ..config import hub_session
from ..errors import OptionError
from ..store.blobs import digest_of
from .apptainer import exec_in, passed_in
from .probe import identity_of
from .runtime import build_once
from .tools import run_tool

_SECONDS = 3600
_MAX_FILE_BYTES = 2**20
_REQUIREMENT = re.compile(r"(?:\[[^\]]*\]|[^,\s])+(?:\s*,?\s*[<>=!~;@][^,\s]*(?:\s+\d[^,\s]*)?)*")


def requirement_lines(texts: list[str]) -> list[str]:
    """From names with commas or spaces between them, paths, and requirements files."""
    lines = []
    for text in texts:
        path = Path(text.removeprefix("-r").strip()).expanduser()
        if path.suffix.lower() in (".txt", ".in"):
            lines += _read_requirements(path)
        elif "/" in text and os.path.exists(path):
            lines.append(path.absolute().as_uri())
        elif text.lstrip().startswith("-") or "\n" in text:
            raise OptionError(
                f"--pip takes requirements, not {text!r}. Put pip's options in a file."
            )
        else:
            lines += [text] if re.search("[;@]", text) else _REQUIREMENT.findall(text)
    return lines


def _read_requirements(path: Path) -> list[str]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise OptionError(f"{path} is over 1 MiB, too large for a requirements file.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except (OSError, UnicodeError) as error:
        raise OptionError(f"Cannot read the requirements in {path}: {error}") from None
    lines = []
    for line in text.replace("\r\n", "\n").replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if nested := re.match(r"(?:-r|--requirement)[\s=]*(.+)", line):
            if (inner := path.parent / nested[1]).resolve() == path.resolve():
                raise OptionError(f"{path} includes itself.")
            lines += _read_requirements(inner)
        elif line:
            lines.append(line)
    return lines


def _stamp(line: str) -> object:
    """A local wheel that is rebuilt under the same name is another requirement."""
    from urllib.parse import unquote

    path = Path(unquote(line.removeprefix("file://")))
    return path.stat().st_mtime_ns if line.startswith("file://") and path.is_file() else None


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
    wanted = sorted({(line.lower().replace(" ", ""), _stamp(line)) for line in lines})
    key = digest_of([repr((base, wanted)).encode()])[:16]

    def build(draft: Path) -> None:
        announce(f"Installing {', '.join(lines)} for this and later jobs.")
        python, environment = [sys.executable], dict(os.environ)
        if image:
            argv = exec_in(str(image), [home, os.getcwd()])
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
