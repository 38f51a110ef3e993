"""How a job that was submitted from a hub session's container gets back into one.

Its supervisor runs on the host, so it needs the host's Python and variables; its worker needs the
kernel's. Both are written down in a folder that outlives the session.
"""

import json
import os
import shlex
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..store.blobs import digest_of
from ..store.files import read_json, write_file, write_json
from .runtime import build_once
from .variables import INSIDE, split_environment

if TYPE_CHECKING:  # a worker imports this file in an image that has no Jupyter
    from ..config import HubSession

# The relay has already made this exchange, except for a job in an allocation or a later rerun.
_HOST_PYTHON = """\
#!/bin/sh
if [ -n "${marker}" ]; then
  unset {inside}
  export {host}
fi
exec {python} "$@"
"""


@dataclass
class Launch:
    runtime: str | None = None  # our code, for an image other than the session's
    python: str | None = None  # the kernel's, in the session's image
    binds: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)


def read_launch(folder: str) -> Launch:
    """A spec's `runtime` is such a folder, or else a plain copy of our code."""
    saved = read_json(Path(folder, "launch.json"))
    return Launch(**saved) if saved else Launch(runtime=folder)


def launch_folder(
    session: "HubSession", runtime: Path | None, environment: dict[str, str], home: Path
) -> Path:
    """Holds `launch.json`, and `python`, which starts the host's."""
    _, inside = split_environment(environment)
    launch = Launch(runtime=str(runtime) if runtime else None, binds=session.binds)
    if runtime is None:
        ours = (INSIDE, "APPTAINER_", "SINGULARITY_")
        path = [p for p in inside.get("PATH", "").split(":") if not p.startswith(session.folder)]
        launch.python = sys.executable
        launch.variables = {k: v for k, v in inside.items() if not k.startswith(ours)}
        launch.variables["PATH"] = os.pathsep.join(path)
    host = session.host_variables
    script = _HOST_PYTHON.format(
        marker=INSIDE,
        inside=" ".join(sorted(filter(_is_name, {INSIDE, *inside}))),
        host=shlex.join(f"{name}={host[name]}" for name in sorted(filter(_is_name, host))),
        python=shlex.quote(session.host_python),
    )

    def build(draft: Path) -> None:
        write_json(draft / "launch.json", asdict(launch))
        write_file(draft / "python", [os.fsencode(script)])
        (draft / "python").chmod(0o700)

    key = digest_of([json.dumps([asdict(launch), script], sort_keys=True).encode()])[:16]
    return build_once(home / "runtimes" / f"launch-{key}", build)


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier()
