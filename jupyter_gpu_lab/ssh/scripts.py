"""Runs a function of `bootstrap` on a host that does not have this package yet."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import OptionError, StoreError
from .errors import ProgramMissing
from .link import Link

_SOURCE = Path(__file__).with_name("bootstrap.py")
_LOADER = "import os; pipe = os.fdopen(3, 'rb'); exec(pipe.read(int(pipe.readline()))); main(pipe)"


def run_script(
    link: Link,
    python: str,
    function: str,
    request: dict[str, Any],
    data: bytes = b"",
    seconds: float = 300,
    announce: Callable[[str], None] = print,
) -> Any:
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
        while "progress" in (reply := session.receive()):
            announce(reply["progress"])
    if "error" in reply:
        raise (StoreError if reply["is_full"] else OptionError)(f"On {link.host}: {reply['error']}")
    return reply["value"]
