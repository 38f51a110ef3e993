"""A copy of this package and its libraries, so that an image needs only Python."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from ..debug import suppress
from ..store.blobs import digest_of
from ..store.files import make_folder
from ..store.manifest import is_whole, write_manifest

_PACKAGE = Path(__file__).parent.parent
_NEEDED = ("cloudpickle", "ipython", "jupyter-core", "xxhash")
# To run one, and its magics.
_FOR_NOTEBOOKS = ("ipykernel", "nbclient", "nvidia-ml-py", "psutil", "rich")

# When Slurm signals a job, the process that serves the image's files must outlive the warning:
# without it, the worker dies of a bus error before it can save a checkpoint.
_SHIM = """\
#!/bin/sh
trap '' TERM USR2
exec {program} "$@"
"""


def build_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Fill a folder under another name, so that it is never seen half made.

    It is made again if it has lost files: sites purge scratch space file by file.
    """
    with suppress(FileNotFoundError):
        os.utime(folder)  # the collector spares what has been used of late
        if is_whole(folder):
            return folder
    draft, old = _hidden_name_for(folder), _hidden_name_for(folder)
    make_folder(draft)
    try:
        build(draft)
        write_manifest(draft)
        with suppress(OSError):  # another submit got there first
            if folder.exists() and not is_whole(folder):
                folder.rename(old)
            draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)
    return folder


def _hidden_name_for(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.{os.urandom(4).hex()}")


def _libraries(for_notebook: bool = False) -> list[metadata.Distribution]:
    """Those that a worker needs, and all that they need."""
    found: dict[str, metadata.Distribution] = {}
    todo = [*_NEEDED, *(_FOR_NOTEBOOKS if for_notebook else ())]
    while todo:
        name = re.sub(r"[-_.]+", "-", todo.pop().lower())
        with suppress(metadata.PackageNotFoundError):  # needed only on another platform
            if name not in found:
                found[name] = library = metadata.distribution(name)
                needs = [each for each in library.requires or () if "extra ==" not in each]
                todo += [re.split(r"[^\w.-]", each)[0] for each in needs]
    return [found[name] for name in sorted(found)]


def _mounters() -> list[str]:
    return list(filter(None, map(shutil.which, ("squashfuse", "squashfuse_ll"))))


def _write_shims(folder: Path) -> None:
    for program in _mounters():
        shim = folder / os.path.basename(program)
        shim.write_text(_SHIM.format(program=shlex.quote(program)))
        shim.chmod(0o700)


def shims_folder(home: Path) -> Path:
    """To go first on the PATH of whatever runs Apptainer."""
    key = digest_of([repr(_mounters()).encode()])[:16]
    return build_once(home / "runtimes" / f"shims-{key}", _write_shims)


def runtime_folder(home: Path, for_notebook: bool = False) -> Path:
    """It is named for what it holds, so a job keeps its copy when the package is upgraded."""
    libraries = _libraries(for_notebook)
    ours = sorted((str(path), path.stat().st_mtime_ns) for path in _PACKAGE.rglob("*.py"))
    shims = _mounters()
    versions = [(each.name, each.version) for each in libraries]
    key = digest_of([repr((sys.version, versions, ours, shims)).encode()])[:16]

    def build(draft: Path) -> None:
        shutil.copytree(_PACKAGE, draft / "ours" / _PACKAGE.name)
        for library in libraries:
            for file in library.files or ():
                source, target = Path(str(file.locate())), draft / "site-packages" / file
                if ".." not in file.parts and file.suffix != ".pyi" and source.is_file():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(source, target)
        (draft / "shims").mkdir()
        _write_shims(draft / "shims")

    return build_once(home / "runtimes" / key, build)
