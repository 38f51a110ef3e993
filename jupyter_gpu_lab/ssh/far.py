"""Runs this package's functions on a connected host."""

from pathlib import Path
from typing import Any

from .. import errors
from . import code
from .connections import Connection, load_connection
from .errors import ProgramMissing, said_by
from .link import Link
from .session import Session

_ENTRY = "jupyter_gpu_lab.ssh.entry"


class Far:
    """A host that `gpulab connect` has set up. A target is written `package.module:function`."""

    def __init__(self, host: str | Connection, home: Path | None = None) -> None:
        self.connection = load_connection(host, home) if isinstance(host, str) else host
        self.host = self.connection.host
        self.link = Link(self.host)

    @property
    def python(self) -> str:
        """The host's Python with this very code of ours, for a job's script. `start` makes it."""
        return f"{code.folder_for(self.connection)}/python"

    def start(self, target: str, *arguments: object) -> Session:
        """Runs `target(reader, writer, *arguments)` there, in the user's home folder.

        The arguments go as JSON. A start costs a login shell and a Python, so keep the session.
        """
        argv = [self.python, "-P", "-m", _ENTRY]
        try:
            session = self.link.start(argv)
        except ProgramMissing:
            code.install(self.link, self.connection)
            session = self.link.start(argv)
        session.send([target, *arguments])
        return session

    def call(self, target: str, *arguments: object, timeout: float = 120) -> Any:
        """Gives `target(*arguments)`, through JSON. An error of ours is raised here too."""
        with self.start(f"{_ENTRY}:answer", target, *arguments) as session, session.within(timeout):
            reply = session.receive()
        if "error" not in reply:
            return reply["value"]
        public = [getattr(errors, name) for name in reply["kinds"] if hasattr(errors, name)]
        raise (public[0] if public else errors.StoreError)(said_by(self.host, reply["error"]))
