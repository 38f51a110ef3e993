"""Requests to a running job. Each is a file in its attempt's folder.

Every supervisor lists that folder for the leader's marks anyway, so listening costs a job nothing.
It acts once on each file that it finds.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Literal

from ..debug import suppress
from .folder import Attempt

Kind = Literal["interrupt", "keep", "peek", "stack"]

GRACE_SECONDS = 20  # after an interrupt, until a rank that does not answer is ended
_FILE = re.compile(r"(request-\w+-[\w-]+)\.json")


def _new_token() -> str:
    return os.urandom(6).hex()


@dataclass(frozen=True)
class Request:
    kind: Kind
    token: str = field(default_factory=_new_token)  # names its answer. The same on every rank
    names: list[str] = field(default_factory=list)  # to peek at
    reason: str = ""  # of an interrupt that no user asked for. A cell cannot go on after that one
    patience: float = 10  # seconds to wait for a good place in the code

    @property
    def name(self) -> str:
        return f"request-{self.kind}-{self.token}"


def send(attempt: Attempt, request: Request) -> None:
    """From any host. A second request of the same kind and token has no further effect."""
    attempt.write(request.name, asdict(request))


def withdraw(attempt: Attempt, request: Request) -> None:
    """For whoever has had the answer, or has given up on it."""
    with suppress(OSError):
        (attempt.path / f"{request.name}.json").unlink()


def names_among(files: Iterable[str], kind: str = "") -> list[str]:
    """Those of the requests in a listing of an attempt's folder."""
    names = (match[1] for match in map(_FILE.fullmatch, files) if match)
    return sorted(name for name in names if name.startswith(f"request-{kind}"))


def read(attempt: Attempt, name: str) -> Request | None:
    """None if it has been withdrawn."""
    fields = attempt.read(name)
    return Request(**fields) if fields else None
