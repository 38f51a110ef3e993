"""Sets a host up. It is sent as text, so it needs only the standard library of Python 3.6."""

import errno
import io
import json
import os
import shlex
import shutil
import sys
import tarfile
import tempfile
from typing import IO, Any

_LAUNCHER = """\
#!/bin/sh
export PYTHONPATH={packages}${{PYTHONPATH:+:$PYTHONPATH}} PATH={programs}:$PATH
exec {python} "$@"
"""


def _reply(**message: Any) -> None:
    with open(4, "wb", closefd=False) as pipe:
        pipe.write(json.dumps(message).encode() + b"\n")


def _unpack(data: bytes, folder: str) -> None:
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        archive.extractall(folder)


def install_code(data: bytes, folder: str, python: str) -> None:
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    draft = tempfile.mkdtemp(prefix=".draft-", dir=os.path.dirname(folder))
    try:
        _unpack(data, os.path.join(draft, "site-packages"))
        with open(os.path.join(draft, "python"), "w") as launcher:
            packages, programs = os.path.join(folder, "site-packages"), os.path.dirname(python)
            words = {"packages": packages, "programs": programs, "python": python}
            launcher.write(_LAUNCHER.format(**{k: shlex.quote(v) for k, v in words.items()}))
        os.chmod(launcher.name, 0o700)
        if not os.path.exists(os.path.join(folder, "python")):
            shutil.rmtree(folder, ignore_errors=True)
            os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def main(pipe: IO[bytes]) -> None:
    os.umask(0o077)
    function, request, size = json.loads(pipe.readline().decode())
    data = pipe.read(size)
    if len(data) < size:
        sys.exit("The link was lost.")
    try:
        _reply(value=globals()[function](data, **request))
    except OSError as error:
        _reply(error=str(error), is_full=error.errno in (errno.ENOSPC, errno.EDQUOT))
