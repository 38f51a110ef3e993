"""Has Apprise check URLs and send messages, in a process of its own: see `sender`."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from ..debug import note_command, suppress
from ..errors import OptionError
from .outbox import Delivery, Outbox

ANSWER_SECONDS = 15  # more, for a service that has been reached
_START_SECONDS = 30  # for Python and Apprise to load, from a busy file server


def refused_among(urls: Sequence[str]) -> list[int]:
    """The places of the URLs that Apprise cannot use. Nothing is sent."""
    try:
        return json.loads(_run(sys.executable, {"check": list(urls)}, 2 * _START_SECONDS))
    except (OSError, subprocess.SubprocessError):
        raise OptionError(
            "--notify: Apprise did not start. See whether `python -c 'import apprise'` works."
        ) from None


def send(
    outbox: Outbox, deliveries: Sequence[Delivery], seconds: float, python: str = sys.executable
) -> bool:
    """Try each once, all together, and give up on a service not reached within `seconds`.

    What came of it is in the outbox. Returns False if the sender itself failed.
    """
    ready = [each for each in deliveries if not (each.is_in_flight or each.is_given_up)]
    request = {"folder": str(outbox.folder.path), "deliveries": ready, "seconds": seconds}
    with suppress(OSError, subprocess.SubprocessError):
        if ready:
            _run(python, request, _START_SECONDS + seconds + ANSWER_SECONDS)
        return True
    return False


def _run(python: str, request: dict[str, Any], timeout: float) -> bytes:
    """Its errors are dropped, since a library's may quote the URL."""
    argv = [python, "-P", "-m", f"{__package__}.sender"]
    note_command(argv)
    return subprocess.run(
        argv,
        input=json.dumps(request).encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        timeout=timeout,
        check=True,
    ).stdout
