"""The far end of `Far.start` and `Far.call`: runs the function that the first line names."""

import json
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from ..debug import suppress
from ..errors import GpulabError


def _find(target: str) -> Callable[..., Any]:
    module, _, name = target.partition(":")
    return getattr(import_module(module), name)


def answer(reader: IO[bytes], writer: IO[bytes], target: str, *arguments: object) -> None:
    """Serves one `Far.call`."""
    try:
        reply = {"value": _find(target)(*arguments)}
    except (GpulabError, OSError) as error:
        kinds = [kind.__name__ for kind in type(error).__mro__]
        reply = {"error": str(error), "kinds": kinds}
    writer.write(json.dumps(reply).encode() + b"\n")


def _mark_as_used() -> None:
    """Code that has long been unused is deleted."""
    with suppress(OSError):
        os.utime(Path(__file__).parents[3])


def main() -> None:
    _mark_as_used()
    for descriptor in (3, 4):
        os.set_inheritable(descriptor, False)  # or a job would hold the session open
    with open(3, "rb") as reader, open(4, "wb") as writer:
        line = reader.readline()
        if not line.endswith(b"\n"):
            sys.exit("The link was lost.")
        target, *arguments = json.loads(line)
        _find(target)(reader, writer, *arguments)


if __name__ == "__main__":
    main()
