"""What `--pip` asks for, and whether that is still what an earlier submit installed."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ..errors import OptionError
from ..text import read_text

# A name with its extras, then its conditions: the comma in `b>=1,<2` does not end it.
_REQUIREMENT = re.compile(r"(?:\[[^\]]*\]|[^,\s])+(?:\s*,?\s*[<>=!~;@][^,\s]*(?:\s+\d[^,\s]*)?)*")
_OTHER_FILE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(.+)")
# The path or address in a line, after any option or `name @`, and before any extras or marker.
_SOURCE = re.compile(r"(?:(?:-[ecf]|--editable|--find-links)[\s=]*|[^@/]+@\s*(?=file:))?([^\[;]*)")
_LOOKS_LOCAL = re.compile(r"^\.|/|\.(whl|zip|tar\.gz)$")
# Building a package writes some of these into its folder, and saving a notebook the rest.
_NOT_SOURCE = re.compile(r"\..*|build|dist|__pycache__|.*\.(egg-info|ipynb)")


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
        elif ";" in text or "@" in text:  # a marker or an address may hold commas and spaces
            lines.append(text)
        else:
            lines += _REQUIREMENT.findall(text)
    return lines


def _read_requirements(path: Path, including: tuple[str, ...] = ()) -> list[str]:
    real = os.path.realpath(path)
    if real in including:
        raise OptionError(f"{path} includes itself. Remove that -r line.")
    lines = []
    for line in read_text(path, lenient=True).replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if not line:
            continue
        other = _OTHER_FILE.match(line)
        if not other or "://" in line:
            lines.append(line)
        elif other[1] in ("-r", "--requirement"):
            lines += _read_requirements(path.parent / other[2], (*including, real))
        else:  # pip would look beside our copy of the lines
            lines.append(f"-c {Path(os.path.abspath(path.parent / other[2])).as_uri()}")
    return lines


def fingerprint(lines: list[str]) -> str:
    """The same for the same packages. A local one that has been edited is another package."""
    return repr(sorted({(line.lower().replace(" ", ""), _local_state(line)) for line in lines}))


def _local_state(line: str) -> str:
    """The sizes and times of the files that a line installs from, if they are on this machine."""
    match = _SOURCE.match(line)
    source = (match[1] if match else line).strip().strip("'\"")
    if source.startswith("file:"):
        source = unquote(urlsplit(source).path)
    if not (_LOOKS_LOCAL.search(source) and os.path.exists(source)):
        return ""
    root = os.path.abspath(source)
    paths = [root] if os.path.isfile(root) else []
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not _NOT_SOURCE.fullmatch(name)]
        paths += [os.path.join(folder, name) for name in names if not _NOT_SOURCE.fullmatch(name)]
    states = [(path, os.stat(path)) for path in sorted(paths) if os.path.exists(path)]
    return repr([root, *((path, state.st_size, state.st_mtime_ns) for path, state in states)])
