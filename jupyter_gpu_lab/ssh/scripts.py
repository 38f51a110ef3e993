"""Talks to the parts that set a host up, which run there before this package can."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import OptionError, StoreError
from ..store.files import NO_ROOM
from .errors import ProgramMissing
from .link import Link
from .session import Session

_SOURCE = Path(__file__).with_name("bootstrap.py")
# The home folder leaves the path, since it may hold a random.py. Old Pythons have no -P.
_LOADER = """\
import sys
sys.path = list(filter(None, sys.path))
pipe = open(3, 'rb')
exec(pipe.read(int(pipe.readline())))
main(pipe)
"""


def run_script(
    link: Link,
    python: str,
    function: str,
    request: dict[str, Any],
    data: bytes = b"",
    seconds: float = 600,
    announce: Callable[[str], None] = print,
) -> Any:
    """Gives what that function of `bootstrap` returns there."""
    try:
        session = link.start([python, "-c", _LOADER])
    except ProgramMissing:
        raise ProgramMissing(
            f"{link.host} has no {python}. Type `gpulab connect {link.host}` in a terminal, "
            "with --python PATH to name a Python there."
        ) from None
    with session, session.within(seconds):
        source = _SOURCE.read_bytes()
        session.write(b"%d\n%s" % (len(source), source))
        session.send([function, request, len(data)])
        session.write(data)
        return outcome(session, announce)


def outcome(session: Session, announce: Callable[[str], None]) -> Any:
    """Passes on the far side's progress until it gives a value or an error."""
    while "progress" in (reply := session.receive()):
        announce(reply["progress"])
    if "error" not in reply:
        return reply["value"]
    host, words = session.host, reply["error"]
    elsewhere = "export GPULAB_HOME in your profile there, as a folder on scratch or project space"
    again = f"Then type `gpulab connect {host}`."
    if reply["errno"] in NO_ROOM:
        raise StoreError(
            f"Your quota or disk on {host} is full ({words}). Make room, or {elsewhere}. {again}"
        )
    if reply["errno"]:
        raise StoreError(f"Cannot write on {host} ({words}). Fix that, or {elsewhere}. {again}")
    raise OptionError(f"On {host}, {words}")
