"""Sets a host up. It is sent as text, so it needs only the standard library of Python 3.6."""

import errno
import glob
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from typing import IO, Any

_UNUSED_SECONDS = 90 * 86400  # after which old code goes: no job waits in a queue so long
_LAUNCHER = """\
#!/bin/sh
export PYTHONPATH={packages}${{PYTHONPATH:+:$PYTHONPATH}}
case :$PATH: in *:{programs}:*) ;; *) export PATH={programs}:$PATH ;; esac
exec {python} "$@"
"""
_DESCRIBE = """\
import sys
sys.path = list(filter(None, sys.path))
import json
packages = {}
if sys.version_info >= (3, 8):
    from importlib import metadata
    for each in list(metadata.distributions())[::-1]:
        packages[each.metadata.get('Name', '')] = each.metadata.get('Version', '')
print('\\n' + json.dumps([sys.executable, '%d.%d' % sys.version_info[:2], packages]))
"""


class Refusal(Exception):
    """Its words are for the user."""


def _reply(**message: Any) -> None:
    with open(4, "wb", closefd=False) as pipe:
        pipe.write(json.dumps(message).encode() + b"\n")


def _run(argv: "list[str]", seconds: int = 60, **variables: str) -> str:
    try:
        done = subprocess.run(  # noqa: UP022
            argv,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            timeout=seconds,
            env=dict(os.environ, **variables),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Refusal(getattr(error, "strerror", f"no answer in {seconds} s")) from None
    said = done.stderr.decode(errors="replace").strip()
    if done.returncode and re.search("No space left|quota exceeded", said):
        raise OSError(errno.EDQUOT, said.splitlines()[-1][-300:])
    if done.returncode:
        raise Refusal(said.splitlines()[-1][-300:] if said else f"status {done.returncode}")
    return done.stdout.decode(errors="replace")


def _output(*argv: str) -> str:
    try:
        return _run(list(argv))
    except Refusal:
        return ""


def _describe(python: str) -> "dict[str, Any] | None":
    try:
        path, version, packages = json.loads(_output(python, "-c", _DESCRIBE).splitlines()[-1])
    except (IndexError, ValueError, TypeError):
        return None
    return {"python": path, "version": version, "packages": packages}


def _named(text: str) -> "dict[str, Any]":
    """A Python, an environment's folder, or a name on PATH."""
    path = os.path.expanduser(os.path.expandvars(text))
    if os.path.isdir(path):
        path = os.path.join(path, "bin", "python")
    program = shutil.which(path)
    found = program and _describe(os.path.abspath(program))
    if not found:
        raise Refusal(
            f"{path} is not a Python that runs. Give --python a path as that host sees it, or "
            "`--python auto` to have an environment built."
        )
    return found


def _candidates(version: str, software: str) -> "list[str]":
    names = ("python" + version, "python3", "python")
    paths = [os.path.join(folder, name) for folder in os.get_exec_path() for name in names]
    listing = os.path.expanduser("~/.conda/environments.txt")
    if os.path.isfile(listing):
        with open(listing, errors="replace") as lines:
            paths += [os.path.join(line.strip(), "bin", names[0]) for line in lines]
    paths += _fetched(version, software)
    by_folder: dict[str, str] = {}
    for path in filter(shutil.which, paths):
        by_folder.setdefault(os.path.realpath(os.path.dirname(path)), path)
    return list(by_folder.values())


def _fetched(version: str, software: str) -> "list[str]":
    return sorted(glob.glob(f"{glob.escape(software)}/pythons/*/bin/python{version}"))


def _gpus() -> "dict[str, str]":
    """Their maker, and the newest CUDA of their driver if that is on this machine."""
    driver = re.search(r"CUDA Version: *([\d.]+)", _output("nvidia-smi"))
    on_nodes = _output("sinfo", "--noheader", "--format=%G").lower()
    kinds = re.findall(r"gpu:([\w.-]+)", on_nodes)
    if driver or any(not re.match(r"amd|mi\d", kind) for kind in kinds):
        return {"maker": "nvidia", "cuda": driver.group(1) if driver else ""}
    return {"maker": "amd" if kinds or os.path.exists("/dev/kfd") else "", "cuda": ""}


def survey(data: bytes, version: str, named: str) -> "dict[str, Any]":
    """The host's folders, GPUs and Pythons: only the one that is `named`, if any."""
    jobs = os.path.expandvars(os.environ.get("GPULAB_HOME", "").strip() or "~/.gpulab")
    software = os.path.join(os.path.abspath(os.path.expanduser(jobs)), "ssh")
    found = [_named(named)] if named else map(_describe, _candidates(version, software))
    pythons = list(filter(None, found))
    return {"home": os.getcwd(), "software": software, "pythons": pythons, "gpus": _gpus()}


def fetch_python(data: bytes, version: str, software: str) -> str:
    """With the host's conda, or else with uv."""
    _reply(progress=f"Fetching Python {version}.")
    folder = os.path.join(software, "pythons")
    os.makedirs(folder, exist_ok=True)
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    try:
        if conda:
            prefix = os.path.join(folder, "conda-" + version)
            shutil.rmtree(prefix, ignore_errors=True)
            words = ["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
            _run([conda, *words, "--prefix", prefix, "python=" + version], 1800)
        else:
            _fetch_with_uv(version, folder)
    except Refusal as error:
        raise Refusal(
            f"there is no Python {version}, and it could not be fetched ({error}). Load one in "
            "your profile there (`module load`), or name one with --python."
        ) from None
    return _fetched(version, software)[0]


def _fetch_with_uv(version: str, folder: str) -> None:
    with tempfile.TemporaryDirectory(dir=folder, prefix=".uv") as scratch:
        uv = shutil.which("uv")
        if not uv:
            pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:"]
            _run([*pip, "--target", scratch, "uv"], 600)
            uv = os.path.join(scratch, "bin", "uv")
        places = {"UV_PYTHON_INSTALL_DIR": folder, "UV_PYTHON_BIN_DIR": scratch}
        _run([uv, "python", "install", "--no-cache", version], 1800, **places)


def environments(data: bytes, first: str) -> "list[str]":
    """Those that work, of the folder `first` and its later copies. The newest is last."""
    folders = sorted(glob.glob(glob.escape(first) + "*"))
    return [each for each in folders if _output(each + "/bin/python", "-c", "print(1)")]


def copy_environment(data: bytes, source: str, folder: str) -> None:
    """With hard links, which take no room. pip replaces a file, and never writes into one."""
    draft = os.path.join(os.path.dirname(folder), ".draft-" + os.path.basename(folder))
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(source, draft, symlinks=True, copy_function=_link_or_copy)
    for path in glob.glob(glob.escape(draft) + "/bin/*"):
        if os.path.isfile(path) and not os.path.islink(path):
            _repoint_script(path, source, folder)
    shutil.rmtree(folder, ignore_errors=True)
    os.rename(draft, folder)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # AFS and BeeGFS link only inside one folder
        shutil.copy2(source, target)


def _repoint_script(path: str, old: str, new: str) -> None:
    """One such as `torchrun` or `activate` names its environment."""
    with open(path, "rb") as file:
        text = file.read()
    if os.fsencode(old) in text and b"\0" not in text:
        mode = os.stat(path).st_mode
        os.unlink(path)
        _add_file(path, text.replace(os.fsencode(old), os.fsencode(new)), mode)


def make_environment(data: bytes, base: str, folder: str) -> None:
    """Without pip, which Debian's Python cannot add by itself."""
    try:
        _run([base, "-P", "-m", "venv", "--clear", "--without-pip", folder])
    except Refusal as error:
        raise Refusal(f"cannot make {folder} ({error}). Name one with --python.") from None


def install_code(data: bytes, folder: str, python: str, extras: str) -> None:
    """Adds the files that the folder lacks, the launcher last. Sites purge file by file."""
    software, packages = os.path.dirname(folder), os.path.join(folder, "site-packages")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in archive.namelist():
            _add_file(os.path.join(packages, name), archive.read(name), 0o600)
    words = {"packages": f"{packages}:{extras}", "programs": os.path.dirname(python)}
    quoted = {name: shlex.quote(text) for name, text in dict(words, python=python).items()}
    _add_file(os.path.join(folder, "python"), os.fsencode(_LAUNCHER.format(**quoted)), 0o700)
    os.utime(folder)
    for other in glob.glob(f"{glob.escape(software)}/code-*"):
        if os.stat(other).st_mtime < time.time() - _UNUSED_SECONDS:
            shutil.rmtree(other, ignore_errors=True)


def _add_file(path: str, content: bytes, mode: int) -> None:
    if os.path.exists(path):
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=".draft", dir=os.path.dirname(path))
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.chmod(draft, mode)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def main(pipe: IO[bytes]) -> None:
    os.umask(0o077)
    function, request, size = json.loads(pipe.readline().decode())
    data = pipe.read(size)
    if len(data) < size:
        sys.exit("The link was lost.")
    try:
        _reply(value=globals()[function](data, **request))
    except (OSError, Refusal) as error:
        _reply(error=str(error), errno=getattr(error, "errno", None))
