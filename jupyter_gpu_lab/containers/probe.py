"""Asks an image what its Python has, to refuse before the queue what could not load in it."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from ..errors import OptionError
from ..store.blobs import digest_of
from ..store.files import make_folder, read_cache, write_json
from .apptainer import exec_in, python_in
from .tools import run_tool

_SECONDS = 180
_VERSION = "import sys; print('%d.%d' % sys.version_info[:2])"
_CONTENTS = """\
import json, pkgutil, os, jupyter_gpu_lab.runner.cell
from importlib import metadata
folders = [name for path in sys.path if os.path.isdir(path) for name in os.listdir(path)]
modules = folders + [each.name for each in pkgutil.iter_modules()]
versions = {(d.metadata['Name'] or '').lower(): d.version for d in metadata.distributions()}
print(json.dumps({'modules': modules, 'versions': versions}))
"""
# Their stored objects load only in the same major version.
_BY_MAJOR_VERSION = ("numpy", "pandas", "torch")


class ImageContents(TypedDict):
    """What an image's Python has."""

    modules: list[str]
    versions: dict[str, str]  # by the distribution's name, in lower case


def identity_of(image: Path) -> str:
    status = image.stat()
    return digest_of([repr((str(image), status.st_size, status.st_mtime_ns)).encode()])[:16]


def probe(image: Path, runtime: Path, home: Path) -> ImageContents:
    """Cached for an image file, but not for a sandbox folder, which can change unseen."""
    cached = home / "cache" / f"image-{identity_of(image)}-{runtime.name}.json"
    if image.is_file() and (found := read_cache(cached)):
        return found
    failure = f"Cannot run python3 in the image {image}"
    printed = run_tool([*exec_in(str(image), []), "python3", "-c", _VERSION], failure, _SECONDS)
    theirs = printed.split()[-1]  # the image's start-up scripts may print too
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    if theirs != ours:
        raise OptionError(
            f"The image {image.name} has Python {theirs}, which cannot load the objects of this "
            f"Python {ours}. Use an image with Python {ours}, or a kernel with Python {theirs}."
        )
    argv, environment = python_in(str(image), str(runtime), _CONTENTS, [home])
    found = json.loads(run_tool(argv, failure, _SECONDS, environment).splitlines()[-1])
    make_folder(cached.parent)
    write_json(cached, found)
    return found


def check_packages(
    image: Path, found: ImageContents, needed: Iterable[str], extra: Iterable[str]
) -> None:
    """`needed` are the top-level packages that the inputs come from; `extra` those from --pip."""
    extra = set(extra)
    available = {*found["modules"], *extra, *sys.stdlib_module_names, "__main__"}
    if missing := sorted(set(needed) - available):
        raise OptionError(
            f"The image {image.name} has no {', '.join(missing)}, which the cell's inputs need. "
            "Use another image, or add it with --pip."
        )
    for name in set(_BY_MAJOR_VERSION) & set(needed) - extra:
        ours, theirs = sys.modules[name].__version__, found["versions"].get(name)
        if theirs and theirs.partition(".")[0] != ours.partition(".")[0]:
            raise OptionError(
                f"The image {image.name} has {name} {theirs}, which cannot load the objects of "
                f"{name} {ours}. Use another image, or add --pip {name}=={ours.partition('+')[0]}."
            )
