"""The settings, random generators and environment variables around a cell's run.

A job is given them as they are at the submit, with the cell's effects and all later ones. The cell
must start from where it did in the notebook: then it draws the same numbers, and adds no second
handler to the root logger. Afterwards the later state returns.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial

from ..importing import after_import
from ..settings import transfer
from ..settings.transfer import Encoded
from .records import SentSettings

ENVIRONMENT = "<environment>"
Key = tuple[str, str]


def read(travels: Callable[[str], bool]) -> Encoded:
    return transfer.read_all() | _environment(travels)


def _environment(travels: Callable[[str], bool]) -> Encoded:
    return {ENVIRONMENT: {n: os.fsencode(v) for n, v in os.environ.items() if travels(n)}}


def _write(group: str, values: dict[str, bytes | None]) -> None:
    """None unsets an environment variable."""
    if group == ENVIRONMENT:
        transfer.set_environment({n: v if v is None else os.fsdecode(v) for n, v in values.items()})
    else:
        transfer.write(group, {key: data for key, data in values.items() if data is not None})


def _can_rewind(group: str, key: str) -> bool:
    if (group, key) == ("process", "path"):  # an image has other folders
        return False
    prefix = transfer.GROUPS[group].forward_only if group in transfer.GROUPS else ""
    return not (prefix and key.startswith(prefix))


def _differing(one: Encoded, other: Encoded) -> Iterator[Key]:
    for group in one.keys() & other.keys():
        for key in one[group].keys() | other[group].keys():
            if one[group].get(key) != other[group].get(key):
                yield group, key


class Before:
    """In the kernel: how they stand before a cell, or when the cell imports their library."""

    def __init__(self, travels: Callable[[str], bool]) -> None:
        self.values, self._travels, self._is_running = read(travels), travels, True
        for name, group in transfer.GROUPS.items():
            if name not in self.values:
                after_import(group.module, partial(self._note, name))

    def _note(self, name: str, module: object) -> None:
        if self._is_running:
            self.values |= transfer.read_all([name])

    def finish(self) -> Encoded:
        """Returns how they stand after the cell."""
        self._is_running = False
        return read(self._travels)


def to_send(before: Encoded, after: Encoded, now: Encoded, seeds: bool) -> SentSettings:
    to_rewind, changed_since = sorted(_differing(before, now)), sorted(_differing(after, now))
    return SentSettings(before, after, to_rewind, changed_since, seeds)


class Rewinding:
    """In a job: make it just before a cell runs, and `finish` it just after.

    `are_set` says that the job has been given the notebook's settings. Until then, all count as
    differing, and only the environment needs putting back.
    """

    def __init__(self, sent: SentSettings, are_set: bool, travels: Callable[[str], bool]) -> None:
        self._sent, self._are_set, self._travels = sent, are_set, travels
        self._is_running = True
        self._saved: Encoded = {}
        self._rewound: Encoded = {}
        self._rewind(ENVIRONMENT, None)
        for name, group in transfer.GROUPS.items():
            after_import(group.module, partial(self._rewind, name))

    def _read(self, group: str) -> Encoded:
        return _environment(self._travels) if group == ENVIRONMENT else transfer.read_all([group])

    def _rewind(self, group: str, module: object) -> None:
        if not self._is_running:
            return
        before = self._sent.before.get(group, {})
        keys = {key for name, key in self._sent.to_rewind if name == group}
        if not self._are_set and group != ENVIRONMENT:
            keys = set(before)
        self._saved |= self._read(group)
        if keys := {key for key in keys if _can_rewind(group, key)}:
            _write(group, {key: before.get(key) for key in keys})
        self._rewound |= self._read(group)

    def finish(self, rank: int, is_swept: bool) -> "Kept":
        """`is_swept` says that the cell read one of its task's parameters."""
        self._is_running = False
        now = read(self._travels)
        kept = Kept()
        for group, key in _differing(self._rewound, now):
            if self._is_jobs_own(group, key, now[group].get(key), rank, is_swept):
                kept.values.setdefault(group, {})[key] = now[group].get(key)
        later: dict[str, dict[str, bytes | None]] = {}
        for group, key in _differing(self._saved, now):
            if (self._are_set or group == ENVIRONMENT) and key not in kept.values.get(group, ()):
                later.setdefault(group, {})[key] = self._saved[group].get(key)
        for group in (ENVIRONMENT, *transfer.GROUPS):
            if group in later:
                _write(group, later[group])
        return kept

    def _is_jobs_own(
        self, group: str, key: str, data: bytes | None, rank: int, swept: bool
    ) -> bool:
        """Whether the cell's own value holds: one that differs from the notebook's, as by rank."""
        is_other = data != self._sent.after.get(group, {}).get(key)
        is_overruled = (group, key) in self._sent.changed_since
        if group not in transfer.GENERATORS:
            return is_other and not is_overruled
        # The notebook's later draws were rank 0's, and no task's.
        return self._sent.seeds and (swept or (is_other and (rank > 0 or not is_overruled)))


class Kept:
    """What a cell has set for this rank alone."""

    def __init__(self) -> None:
        self.values: dict[str, dict[str, bytes | None]] = {}

    def write(self) -> None:
        for group, values in self.values.items():
            _write(group, values)
