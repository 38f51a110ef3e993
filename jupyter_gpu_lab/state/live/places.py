"""Where an exchange's data lies, in the workers' job folder."""

import shutil
from typing import NamedTuple, TypedDict

from ...store.blobs import Blobs
from ...store.files import make_folder
from ...store.folder import Attempt
from .table import Runs

STORED = "stored"  # the name of a `Stored` record, and with a rank's number of each other's
WHOLE, CHANGES = "whole", "changes"  # the two results that go with it


class Stored(TypedDict):
    """What the workers held when they ended."""

    names: list[str]
    changed: list[str]  # those that were newer than the notebook's
    origins: dict[str, str | None]  # digests of the values that the notebook had sent
    kernel: str  # CHANGES is for this kernel's table, and is there only if this is not empty
    shared: list[Runs]  # the numbers that it may refer to


class Exchange(NamedTuple):
    """It has blobs of its own, so that removing it frees its room."""

    attempt: Attempt
    name: str

    @property
    def records(self) -> Attempt:
        """The ranks' results have the names here that they have in an attempt's folder."""
        return Attempt(self.attempt.path / f"variables-{self.name}", self.attempt.pack)

    def blobs(self) -> Blobs:
        return Blobs(self.records.path / "blobs", self.records.path / "refs")

    def make(self) -> None:
        make_folder(self.records.path / "refs")

    def remove(self) -> None:
        shutil.rmtree(self.records.path, ignore_errors=True)
