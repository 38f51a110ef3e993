"""What a report is made from, whichever scheduler it comes from."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Holding(NamedTuple):
    """What one run of a job held. A requeued job has several, and so has one that was resized."""

    job: str
    user: str
    account: str
    start: float
    end: float | None  # None while it runs
    cpus: int
    gpus: dict[str, int]  # by type, which is "" where it was not recorded
    shards: int = 0
    suspended: float = 0  # seconds


class Scope(NamedTuple):
    """Whose jobs. With nothing set, they are one's own."""

    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    everyone: bool = False

    def is_only(self, user: str) -> bool:
        return set(self.users) == {user} if self.users else not (self.accounts or self.everyone)


@dataclass
class Found:
    """The holdings may reach outside the time that was asked for."""

    holdings: list[Holding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # on what is missing or uncertain
